"""Train several models or settings on the same splits, and say which is better."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gatewise.cli.options import DataFile, Json, Metric, varied
from gatewise.cli.output import claim_output, json_text

EXAMPLE_OUTPUT = "--models lstm,gru,linear"


def task_command(
    task: str,
    settings: dict[str, Any],
    data: DataFile,
    context: typer.Context,
    models: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="Cells or FILE.py:CLASS; linear, transformer or mamba; or all. "
            "Without this or --vary: your cell, gru and those three.",
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B,...",
            help="Values to try for a setting or a cell's option, such as hidden=64,128. Repeat "
            "it to try every combination.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each variant.")] = 3,
    metric: Metric = None,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="PAGE.html",
            help="The page to write. Finished runs are kept beside it, and never repeated.",
        ),
    ] = Path("comparison.html"),
    as_json: Json = False,
) -> None:
    claim_output(context, output, data, context.params["config"])
    values = varied(vary)

    from gatewise.studies import compare

    names = ",".join(models or ())
    comparison = compare(
        task, data, models=names, vary=values, seeds=seeds, metric=metric, output=output, **settings
    )
    typer.echo(json_text(comparison.to_dict()) if as_json else comparison)
    typer.echo(f"Saved {output}", err=as_json)
