from typing import Any

import typer

from gatewise.cli.flags import task_options, with_flags
from gatewise.cli.models import open_for_table
from gatewise.cli.options import Cell, DataFile, ModelFile, Output, Plot
from gatewise.cli.output import say_saved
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
    opened, options = open_for_table(
        "predict", context, model, data, output=output, plot=plot, cell=cell, options=options
    )
    if plot:
        table, _ = opened.pipeline.predict_and_plot(data, opened.network, plot, **options)
    else:
        table = opened.predict(data, **options)
    opened.pipeline.write(table, output)
    say_saved(output, plot)
