from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.groups import with_flags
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
    cell: Cell = None,
    **reading: Any,
) -> None:
    """Predict from new data with a trained model."""
    inputs = (model, data, future, cell and cell.rpartition(":")[0])
    check_output(output, *inputs)
    check_output(plot, output, *inputs)

    from gatewise.tasks import load

    estimator = load(model, cell)
    only_for("forecast", estimator.task, future=future, plot=plot)
    options = given(future=future, **reading)
    table = estimator.predict_table(data, **options)
    estimator.write(table, output)
    if plot:
        estimator.plot(data, table, plot, **options)
