from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.groups import with_flags
from gatewise.cli.options import Cell, ModelFile, Truth, given
from gatewise.cli.output import check_output, only_for
from gatewise.settings.export import ExportSettings
from gatewise.settings.reading import ReadSettings


@with_flags(ExportSettings, ReadSettings)
def command(
    model: ModelFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="Where to write.")
    ],
    check: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Judge fp16 or int8 by the task's metric on this file."),
    ] = None,
    truth: Truth = None,
    cell: Cell = None,
    **settings: Any,
) -> None:
    """Write a model as one ONNX file that needs no torch, and check it against the original."""
    reading = {f.name: settings.pop(f.name) for f in fields(ReadSettings) if f.name in settings}
    ExportSettings(**settings)  # a slip is refused before torch loads
    check_output(output, model, check, truth)

    from gatewise.exporting import export
    from gatewise.tasks import load

    estimator, options = load(model, cell), given(truth=truth, **reading)
    only_for("regress", estimator.task, truth=truth)
    typer.echo(export(estimator, output, check=check, check_options=options, **settings))
