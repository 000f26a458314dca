from typing import Any

import typer

from gatewise.cli.groups import with_flags
from gatewise.cli.options import Cell, ModelFile
from gatewise.errors import GatewiseError
from gatewise.settings.generate import SampleSettings


@with_flags(SampleSettings)
def command(model: ModelFile, cell: Cell = None, **options: Any) -> None:
    """Continue a prompt with a trained generator."""
    prompt = SampleSettings(**options).prompt  # a slip is refused before torch loads

    from gatewise.tasks import load

    generator = load(model, cell)
    if generator.task != "generate":
        raise GatewiseError(
            f"{model} is a {generator.task} model, and only a generate model can be sampled. "
            "Use `gatewise predict`."
        )
    typer.echo(prompt, nl=False)
    for token in generator.pipeline.sample(generator.runner, **options):
        typer.echo(token, nl=False)
    typer.echo()
