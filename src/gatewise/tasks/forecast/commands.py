"""The commands that only a forecaster has."""

from typing import Any

import typer

from gatewise.cli.flags import with_flags
from gatewise.cli.options import Cell, DataFile, ModelFile, Output, Plot
from gatewise.cli.output import claim_table_and_plot
from gatewise.errors import GatewiseError
from gatewise.settings.fields import split_keywords
from gatewise.settings.model import file_of_cell
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.forecast.settings import BacktestSettings


@with_flags(BacktestSettings, ReadSettings)
def backtest(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    output: Output = None,
    plot: Plot = None,
    cell: Cell = None,
    **options: Any,
) -> None:
    """Replay the forecasts that a model would have made, beside what happened."""
    claim_table_and_plot(context, output, plot, model, data, file_of_cell(cell))

    from gatewise.estimator.saving import load
    from gatewise.tasks.forecast.training.estimator import Forecaster

    forecaster = load(model, cell)
    if not isinstance(forecaster, Forecaster):
        raise GatewiseError(f"{model} is a {forecaster.task} model. Use gatewise evaluate on it.")
    forecaster.pipeline.check_output(output)
    reading, options = split_keywords(ReadSettings, options)
    source = forecaster.pipeline.source.table(data, **reading)
    replayed = forecaster.replay(source, **options)
    table = replayed.table()
    forecaster.write(table, output)
    if plot:
        forecaster.plot(source, table, plot)
    typer.echo(replayed.report(tables=False).summary(), err=output is None)
