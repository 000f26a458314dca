from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.groups import with_flags
from gatewise.cli.options import Cell, DataFile, Json, ModelFile, given
from gatewise.cli.output import only_for, show
from gatewise.settings.reading import ReadSettings


@with_flags(ReadSettings)
def command(
    model: ModelFile,
    data: DataFile,
    as_json: Json = False,
    last: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Score forecasts of the last N steps."),
    ] = None,
    stride: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Steps between forecasts; by default, the horizon."),
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A regression's true value at each unit's last step."),
    ] = None,
    cell: Cell = None,
    **reading: Any,
) -> None:
    """Score a model on data, beside trivial baselines."""
    from gatewise.tasks import load

    estimator = load(model, cell)
    only_for("forecast", estimator.task, last=last, stride=stride)
    only_for("regress", estimator.task, truth=truth)
    options = given(last=last, stride=stride, truth=truth)
    show(estimator.evaluate(data, **options, **reading), as_json)
