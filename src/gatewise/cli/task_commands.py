"""Commands such as `train`, which have a subcommand for each task with that task's flags."""

import inspect
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gatewise.cli.flags import Command, declare, flag_for, take_given
from gatewise.registry import TASKS, settings_of
from gatewise.settings import read_config
from gatewise.settings.fields import Trait

FIRST_SECTION = "For a first run"
# A line of an example ends before a flag, and never between a flag and its value.
EXAMPLE_LINE = re.compile(r"\S(?:.{,80}|.*?)(?= -|$)")
Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE.toml",
        help="Read settings from here. Flags win.",
        rich_help_panel="Run",
    ),
]


def add_task_commands(group: typer.Typer, name: str, function: Command, output: str) -> None:
    """Add a subcommand for each task. It calls `function(task, settings, ...)`.

    `settings` holds the keywords given by flags and by --config. The function's other parameters
    are its own arguments and options. `output` ends the example in the help.
    """
    for task in TASKS:
        settings = settings_of(task)
        lines = EXAMPLE_LINE.findall(f"gatewise {name} {task} {settings.example} {output}")
        # "\b" keeps the line breaks.
        text = f"{settings.__doc__}\n\n\b\nExample:\n  " + " \\\n    ".join(lines)
        group.command(task, cls=_SectionedHelp, help=text)(_task_command(task, function))


def _task_command(task: str, function: Command) -> Command:
    settings_type = settings_of(task)
    basic, hidden = map(settings_type.names_with, (Trait.BASIC, Trait.NO_FLAG))
    flags = {
        name: flag_for(name, each, None if name in basic else each.group.capitalize())
        for name, each in settings_type.declared().items()
        if name not in hidden
    }

    def command(*, config: Path | None, **arguments: Any) -> None:
        settings = read_config(config, settings_type) if config else {}
        settings |= take_given(arguments, flags)
        settings_type.from_keywords(**settings)  # a slip is refused before torch loads
        function(task, settings, **arguments)

    own = list(inspect.signature(function).parameters.values())[2:]
    declare(command, own, flags | {"config": Config})
    return command


class _SectionedHelp(TyperCommand):
    """Typer sorts flags into sections only in its boxed help, which is slow to load."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {FIRST_SECTION: []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or FIRST_SECTION
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
