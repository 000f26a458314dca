"""Fill the command reference from the program's own help, when the site is built."""

import contextlib
import io

from typer.main import get_command

from gatewise.cli import application, main

MARKER = "<!-- commands -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    if MARKER not in markdown:
        return markdown
    sections = []
    for name, command in get_command(application()).commands.items():
        for words in [[name, task] for task in getattr(command, "commands", ())] or [[name]]:
            with contextlib.redirect_stdout(io.StringIO()) as text:
                main([*words, "--help"])
            sections.append(f"## {' '.join(words)}\n\n```text\n{text.getvalue()}```\n")
    return markdown.replace(MARKER, "\n".join(sections))
