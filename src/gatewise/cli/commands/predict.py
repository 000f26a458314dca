from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.groups import with_flags
from gatewise.cli.models import open_model
from gatewise.cli.options import Cell, DataFile, ModelFile, Output, given
from gatewise.cli.output import check_output, only_for
from gatewise.settings.reading import ReadSettings


@with_flags(ReadSettings)
def command(
    model: ModelFile,
    data: DataFile,
    output: Output = None,
    future: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A forecast's known columns, in a file of their own."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the history, the forecast and its interval."),
    ] = None,
    allow_negative: Annotated[
        bool | None,
        typer.Option(
            "--allow-negative", help="Let a forecast go below 0 where the data never did."
        ),
    ] = None,
    cell: Cell = None,
    **reading: Any,
) -> None:
    """Predict from new data with a trained model, or with its ONNX file."""
    inputs = (model, data, future, cell and cell.rpartition(":")[0])
    check_output(output, *inputs)
    check_output(plot, output, *inputs)
    opened = open_model(model, cell)
    options = given(future=future, allow_negative=allow_negative)
    only_for("forecast", opened.task, plot=plot, **options)
    pipeline: Any = opened.pipeline
    source = pipeline.source.table(data, **reading) if plot else data
    table = opened.predict(source, **options, **reading)
    pipeline.write(table, output)
    if plot:
        from gatewise.pipelines.forecast.plot import draw

        draw(pipeline, pipeline.source.read(source), table, plot)
