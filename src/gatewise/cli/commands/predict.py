from typing import Any

import typer

from gatewise.cli.flags import checked_for, files_among, task_options, with_flags
from gatewise.cli.models import open_model
from gatewise.cli.options import Cell, DataFile, ModelFile, Output, Plot
from gatewise.cli.output import claim_table_and_plot
from gatewise.settings.model import file_of_cell
from gatewise.settings.reading import ReadSettings


@with_flags(*task_options("predict").values(), ReadSettings)
def command(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    output: Output = None,
    plot: Plot = None,
    cell: Cell = None,
    **options: Any,
) -> None:
    """Predict from new data with a trained model, or with its ONNX file."""
    named = files_among("predict", options)
    claim_table_and_plot(context, output, plot, model, data, file_of_cell(cell), *named)
    opened = open_model(model, cell)
    opened.pipeline.check_output(output)
    options = checked_for(opened.task, "predict", options)
    if plot:
        table, _ = opened.pipeline.predict_and_plot(data, opened.network, plot, **options)
    else:
        table = opened.predict(data, **options)
    opened.pipeline.write(table, output)
