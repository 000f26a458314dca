from typing import Any

from gatewise.cli.groups import with_flags
from gatewise.cli.options import Cell, DataFile, Json, ModelFile, Truth, given
from gatewise.cli.output import only_for, show
from gatewise.settings.fields import hints
from gatewise.settings.forecast import BacktestSettings
from gatewise.settings.reading import ReadSettings


@with_flags(BacktestSettings, ReadSettings)
def command(
    model: ModelFile,
    data: DataFile,
    as_json: Json = False,
    truth: Truth = None,
    cell: Cell = None,
    **options: Any,
) -> None:
    """Score a model on data, beside trivial baselines."""
    from gatewise.tasks import load

    estimator = load(model, cell)
    only_for("forecast", estimator.task, **{n: options.get(n) for n in hints(BacktestSettings)})
    only_for("regress", estimator.task, truth=truth)
    show(estimator.evaluate(data, **given(truth=truth), **options), as_json)
