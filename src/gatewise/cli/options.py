"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="A data file.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Where to write; by default, the screen."),
]
Cell = Annotated[
    str | None,
    typer.Option("--cell", metavar="FILE.py:CLASS", help="Your own cell, if the model has one."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave."""
    return {name: value for name, value in options.items() if value is not None}
