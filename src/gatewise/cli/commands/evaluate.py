from typing import Any

import typer

from gatewise.cli.flags import checked_for, task_options, with_flags
from gatewise.cli.options import Cell, DataFile, Json, ModelFile
from gatewise.cli.output import json_text
from gatewise.settings.reading import ReadSettings


@with_flags(*task_options("evaluate").values(), ReadSettings)
def command(
    model: ModelFile, data: DataFile, as_json: Json = False, cell: Cell = None, **options: Any
) -> None:
    """Score a model on data, beside trivial baselines."""
    from gatewise.estimator.saving import load

    estimator = load(model, cell)
    report = estimator.evaluate(data, **checked_for(estimator.task, "evaluate", options))
    typer.echo(json_text(report.to_dict()) if as_json else report)
