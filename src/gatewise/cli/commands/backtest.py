from pathlib import Path
from typing import Annotated, Any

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
from gatewise.cli.output import check_output
from gatewise.errors import GatewiseError
from gatewise.settings.fields import flag
from gatewise.settings.forecast import BacktestSettings


def _option(name: str) -> Any:
    declared = BacktestSettings.__dataclass_fields__[name].metadata
    return typer.Option(flag(name), metavar=declared["metavar"] or "N", help=declared["help"])


def command(
    model: ModelFile,
    data: DataFile,
    output: Output = None,
    last: Annotated[int | None, _option("last")] = None,
    stride: Annotated[int | None, _option("stride")] = None,
    origin_at: Annotated[str | None, _option("origin_at")] = None,
    refit_every: Annotated[int | None, _option("refit_every")] = None,
    include_seen: Annotated[bool, _option("include_seen")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the last forecasts against what happened."),
    ] = None,
    cell: Cell = None,
    encoding: Encoding = None,
    missing: Missing = None,
    time_format: TimeFormat = None,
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
    reading = given(encoding=encoding, missing=missing, time_format=time_format)
    source = forecaster.pipeline.source.table(data, **reading)
    backtest = forecaster.replay(
        source,
        last=last,
        stride=stride,
        origin_at=origin_at,
        refit_every=refit_every,
        include_seen=include_seen,
    )
    table = backtest.table()
    forecaster.write(table, output)
    if plot:
        forecaster.plot(source, table, plot)
    typer.echo(backtest.report(tables=False).summary(), err=output is None)
