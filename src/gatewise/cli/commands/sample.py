from typing import Any

import typer

from gatewise.cli.groups import with_flags
from gatewise.cli.models import open_model
from gatewise.cli.options import Cell, ModelFile
from gatewise.errors import GatewiseError
from gatewise.settings.generate import SampleSettings


@with_flags(SampleSettings)
def command(model: ModelFile, cell: Cell = None, **options: Any) -> None:
    """Continue a prompt with a trained generator, or with its ONNX file."""
    prompt = SampleSettings(**options).prompt  # a slip is refused before torch loads

    from gatewise.pipelines.text.generate import GeneratePipeline

    opened = open_model(model, cell)
    if not isinstance(opened.pipeline, GeneratePipeline):
        raise GatewiseError(
            f"{model} is a {opened.task} model, and only a generate model can be sampled. "
            "Use `gatewise predict`."
        )
    typer.echo(prompt, nl=False)
    for token in opened.pipeline.sample(opened.network, **options):
        typer.echo(token, nl=False)
    typer.echo()
