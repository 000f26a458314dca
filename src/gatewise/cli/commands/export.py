from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.flags import checked_for, files_among, task_options, with_flags
from gatewise.cli.options import Cell, ModelFile
from gatewise.cli.output import claim_output
from gatewise.settings.export import ExportSettings
from gatewise.settings.fields import split_keywords
from gatewise.settings.reading import ReadSettings


@with_flags(ExportSettings, *task_options("export").values(), ReadSettings)
def command(
    context: typer.Context,
    model: ModelFile,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="NAME.onnx, or NAME.c."),
    ],
    check: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Judge fp16 or int8 by the task's metric on this file."),
    ] = None,
    cell: Cell = None,
    **flags: Any,
) -> None:
    """Write a model as an ONNX file or as C, and check the result against the original."""
    settings, options = split_keywords(ExportSettings, flags)
    ExportSettings(**settings)  # a slip is refused before torch loads
    claim_output(context, output, model, check, *files_among("export", options))

    from gatewise.estimator.saving import load
    from gatewise.exporting import export

    estimator = load(model, cell)
    options = checked_for(estimator.task, "export", options)
    typer.echo(export(estimator, output, check=check, check_options=options, **settings))
