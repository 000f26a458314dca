from pathlib import Path
from typing import Annotated

import typer

from gatewise.cli.options import (
    Cell,
    DataFile,
    Encoding,
    Missing,
    ModelFile,
    Output,
    TimeFormat,
    given,
)
from gatewise.cli.output import check_output, only_for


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
    cell: Cell = None,
    encoding: Encoding = None,
    missing: Missing = None,
    time_format: TimeFormat = None,
) -> None:
    """Predict from new data with a trained model."""
    inputs = (model, data, future, cell and cell.rpartition(":")[0])
    check_output(output, *inputs)
    check_output(plot, output, *inputs)

    from gatewise.tasks import load

    estimator = load(model, cell)
    only_for("forecast", estimator.task, future=future, plot=plot)
    options = given(future=future, encoding=encoding, missing=missing, time_format=time_format)
    table = estimator.predict_table(data, **options)
    estimator.write(table, output)
    if plot:
        estimator.plot(data, table, plot, **options)
