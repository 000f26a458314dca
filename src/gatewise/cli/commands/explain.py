from typing import Any

import typer

from gatewise.cli.flags import task_options, with_flags
from gatewise.cli.models import open_for_table
from gatewise.cli.options import Cell, DataFile, ModelFile, Output, Plot
from gatewise.cli.output import say_saved
from gatewise.settings.reading import ReadSettings


@with_flags(*task_options("explain").values(), ReadSettings)
def command(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    output: Output = None,
    plot: Plot = None,
    cell: Cell = None,
    **options: Any,
) -> None:
    """Show what each input, step or word adds to a prediction."""
    opened, options = open_for_table(
        "explain", context, model, data, output=output, plot=plot, cell=cell, options=options
    )
    table = opened.explain(data, plot, **options)
    opened.pipeline.write(table, output)
    say_saved(output, plot)
