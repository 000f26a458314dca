"""Open either kind of model file, loading torch only for the kind that needs it."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from gatewise.cli.flags import checked_for, files_among
from gatewise.cli.output import claim_table_and_plot
from gatewise.errors import GatewiseError
from gatewise.settings.model import file_of_cell

if TYPE_CHECKING:
    from gatewise.runtime import Model


def open_model(path: Path, cell: str | None) -> "Model":
    from gatewise.runtime.model import is_exported, load

    if is_exported(path):
        return load(path)

    if find_spec("torch") is None:
        raise GatewiseError(
            f"{path}: without torch, only an .onnx file can be opened. `gatewise export` writes "
            "one where torch is installed."
        )

    from gatewise.estimator import saving

    return saving.load(path, cell).deployed()


def open_for_table(
    command: str,
    context: typer.Context,
    model: Path,
    data: Path,
    *,
    output: Path | None,
    plot: Path | None,
    cell: str | None,
    options: dict[str, Any],
) -> tuple["Model", dict[str, Any]]:
    """Claim a command's table and plot, open its model, and check `options` against its task."""
    inputs = model, data, file_of_cell(cell), *files_among(command, options)
    claim_table_and_plot(context, output, plot, *inputs)
    opened = open_model(model, cell)
    opened.pipeline.check_output(output)
    return opened, checked_for(opened.task, command, options)
