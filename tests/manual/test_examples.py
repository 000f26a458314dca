"""Every example in the manual runs: each page's blocks in order, in a folder of their own."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

from gatewise.cli import main

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for skipped, language, code in found if not skipped]


def run_shell(script):
    """Plain gatewise commands run in this process, which saves importing torch for each."""
    lines = [line for line in script.replace("\\\n", " ").splitlines() if line.strip()]
    commands = [shlex.split(line, comments=True) for line in lines if "<<" not in script]
    if commands and all(
        words[:1] == ["gatewise"] and not {"|", ">"} & {*words} for words in commands
    ):
        for words in commands:
            assert main(words[1:]) == 0, shlex.join(words)
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-ec", script], check=True, env=os.environ | {"PATH": path})


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    torch.manual_seed(0)
    names = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            run_shell(code)


def test_docstrings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = [path for path in ROOT.glob("src/**/*.py") if ">>> " in path.read_text("utf-8")]
    assert sources
    for path in sources:
        module = import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))
        assert not doctest.testmod(module, extraglobs={"torch": torch}).failed, path.name
