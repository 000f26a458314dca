"""Search for the best settings within a time budget, and save that model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.options import DataFile, Metric, varied

EXAMPLE_OUTPUT = "--budget 10m -o best.gw"


def task_command(
    task: str,
    settings: dict[str, Any],
    data: DataFile,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="MODEL", help="The model to write. Its TOML goes beside it."
        ),
    ],
    context: typer.Context,
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="How long to search: 90s, 10m, 2h.")
    ] = "10m",
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Stop after N trials, even with time left.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B|LOW..HIGH", help="Search this setting or cell option too, like so."
        ),
    ] = None,
    metric: Metric = None,
    storage: Annotated[
        str | None,
        typer.Option(
            metavar="URL|FILE",
            envvar="GATEWISE_STORAGE",
            help="The study's database, which machines may share; by default, SQLite beside MODEL.",
        ),
    ] = None,
) -> None:
    values = varied(vary)

    from gatewise.data import check_output
    from gatewise.studies.tuning import files_of, tune

    config = files_of(output)[0]
    check_output(config, [context.params["config"]])
    tuning = tune(
        task,
        data,
        budget=budget,
        trials=trials,
        vary=values,
        metric=metric,
        output=output,
        storage=storage,
        **settings,
    )
    typer.echo(tuning)
    typer.echo(f"Saved {output} and {config}")
