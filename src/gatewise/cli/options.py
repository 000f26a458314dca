"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from gatewise.errors import GatewiseError

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="A data file.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Where to write; by default, the screen."),
]
PageOutput = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE.html", help="Where to write the report."),
]
Cell = Annotated[
    str | None,
    typer.Option("--cell", metavar="FILE.py:CLASS", help="Your own cell, if the model has one."),
]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE.png", help="Draw the result beside the data.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Metric = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The score to judge by; by default, the task's first."),
]


def varied(specifications: list[str] | None) -> dict[str, str]:
    """The values, still as text, that each --vary gives to a name."""
    values: dict[str, str] = {}
    for specification in specifications or ():
        name, equals, text = specification.partition("=")
        if not equals:
            raise GatewiseError(
                f'--vary takes NAME=A,B, as in hidden=64,128, not "{specification}".'
            )
        values[name] = f"{values.get(name, '')},{text}"
    return values
