from typing import Any

import typer

from gatewise.cli.flags import with_flags
from gatewise.cli.options import Cell, DataFile, Json, ModelFile, PageOutput
from gatewise.cli.output import claim_output, json_text, say_saved
from gatewise.settings.model import file_of_cell
from gatewise.settings.reading import ReadSettings


@with_flags(ReadSettings)
def command(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    output: PageOutput = None,
    as_json: Json = False,
    cell: Cell = None,
    **reading: Any,
) -> None:
    """Find why a model fails, and what to change."""
    from gatewise.data.outputs import PAGE

    claim_output(context, output, model, data, file_of_cell(cell), kind=PAGE)

    from gatewise.estimator.saving import load

    diagnosis = load(model, cell).diagnose(data, title=f"{model.name} on {data.name}", **reading)
    typer.echo(json_text(diagnosis.to_dict()) if as_json else diagnosis)
    if output:
        diagnosis.save(output)
        say_saved(output)
