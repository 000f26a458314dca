"""The commands that only a forecaster has."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.flags import with_flags
from gatewise.cli.options import Cell, DataFile, Json, ModelFile, Output, Plot
from gatewise.cli.output import claim_output, claim_table_and_plot, json_text, say_saved
from gatewise.errors import GatewiseError
from gatewise.settings.fields import split_keywords
from gatewise.settings.model import file_of_cell
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.forecast.settings import BacktestSettings, UpdateSettings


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
    say_saved(output, plot)


@with_flags(UpdateSettings, ReadSettings)
def update(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="NEW", help="Where to save the new model.")
    ],
    as_json: Json = False,
    cell: Cell = None,
    **options: Any,
) -> None:
    """Score a forecaster on the rows that came since it was trained, and learn from them."""
    from gatewise.data.outputs import MODEL

    claim_output(context, output, model, data, file_of_cell(cell), kind=MODEL)

    from gatewise.estimator.saving import load
    from gatewise.tasks.forecast.training.estimator import Forecaster

    forecaster = load(model, cell)
    if not isinstance(forecaster, Forecaster):
        raise GatewiseError(
            f"{model} is a {forecaster.task} model. Go on from it with train --init-from."
        )
    report = forecaster.update(data, output=output, **options).update_report
    assert report is not None
    typer.echo(json_text(report.to_dict()) if as_json else report)
    say_saved(output)
