from typing import Any

from gatewise.cli.flags import checked_for, task_options, with_flags
from gatewise.cli.options import Cell, DataFile, Json, ModelFile
from gatewise.cli.output import show
from gatewise.settings.reading import ReadSettings


@with_flags(*task_options("evaluate").values(), ReadSettings)
def command(
    model: ModelFile, data: DataFile, as_json: Json = False, cell: Cell = None, **options: Any
) -> None:
    """Score a model on data, beside trivial baselines."""
    from gatewise.estimator.saving import load

    estimator = load(model, cell)
    show(estimator.evaluate(data, **checked_for(estimator.task, "evaluate", options)), as_json)
