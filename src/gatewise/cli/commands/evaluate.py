from typing import Any

import typer

from gatewise.cli.flags import checked_for, task_options, with_flags
from gatewise.cli.options import Cell, DataFile, Json, ModelFile, PageOutput
from gatewise.cli.output import claim_output, json_text, say_saved
from gatewise.settings.model import file_of_cell
from gatewise.settings.reading import ReadSettings


@with_flags(*task_options("evaluate").values(), ReadSettings)
def command(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    output: PageOutput = None,
    as_json: Json = False,
    cell: Cell = None,
    **options: Any,
) -> None:
    """Score a model on data, beside trivial baselines."""
    from gatewise.data.outputs import PAGE

    claim_output(context, output, model, data, file_of_cell(cell), kind=PAGE)

    from gatewise.estimator.saving import load

    estimator = load(model, cell)
    options = checked_for(estimator.task, "evaluate", options)
    evaluation = estimator.watch(data, title=f"{model.name} on {data.name}", **options)
    typer.echo(json_text(evaluation.to_dict()) if as_json else evaluation)
    if output:
        evaluation.save(output)
        say_saved(output)
