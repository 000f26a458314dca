"""Train a model on a data file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.options import DataFile
from gatewise.cli.output import claim_output, speaks
from gatewise.registry import estimator_of

EXAMPLE_OUTPUT = "-o model.gw"


def task_command(
    task: str,
    settings: dict[str, Any],
    data: DataFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    context: typer.Context,
) -> None:
    from gatewise.data.outputs import MODEL

    claim_output(context, output, data, context.params["config"], kind=MODEL)

    from gatewise.train import ProgressBar

    estimator = estimator_of(task)(**settings)
    estimator.fit(data, output=output, callbacks=[ProgressBar()] if speaks() else [])
    if speaks():
        if estimator.report:
            typer.echo(estimator.report.summary())
        typer.echo(f"Saved {output}")
