from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.groups import with_flags
from gatewise.cli.options import Cell, DataFile, ModelFile, Output
from gatewise.cli.output import check_output
from gatewise.errors import GatewiseError
from gatewise.settings.fields import hints
from gatewise.settings.forecast import BacktestSettings
from gatewise.settings.reading import ReadSettings


@with_flags(BacktestSettings, ReadSettings)
def command(
    model: ModelFile,
    data: DataFile,
    output: Output = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the last forecasts against what happened."),
    ] = None,
    cell: Cell = None,
    **options: Any,
) -> None:
    """Replay the forecasts that a model would have made, beside what happened."""
    inputs = (model, data, cell and cell.rpartition(":")[0])
    check_output(output, *inputs)
    check_output(plot, output, *inputs)

    from gatewise.tasks import load
    from gatewise.tasks.forecast import Forecaster

    forecaster = load(model, cell)
    if not isinstance(forecaster, Forecaster):
        raise GatewiseError(f"{model} is a {forecaster.task} model. Use gatewise evaluate on it.")
    reading = {name: options.pop(name) for name in hints(ReadSettings) if name in options}
    source = forecaster.pipeline.source.table(data, **reading)
    backtest = forecaster.replay(source, **options)
    table = backtest.table()
    forecaster.write(table, output)
    if plot:
        forecaster.plot(source, table, plot)
    typer.echo(backtest.report(tables=False).summary(), err=output is None)
