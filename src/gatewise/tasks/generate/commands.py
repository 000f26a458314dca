"""The command that only a generator has."""

from itertools import chain
from typing import Any

import typer

from gatewise.cli.flags import with_flags
from gatewise.cli.models import open_model
from gatewise.cli.options import Cell, ModelFile
from gatewise.tasks.generate.settings import SampleSettings


@with_flags(SampleSettings)
def sample(model: ModelFile, cell: Cell = None, **options: Any) -> None:
    """Continue a prompt with a trained generator, or with its ONNX file."""
    prompt = SampleSettings(**options).prompt  # a slip is refused before torch loads
    opened = open_model(model, cell)
    tokens = opened.pipeline.sample(opened.network, **options)
    for text in chain([prompt], tokens):
        typer.echo(text, nl=False)
    typer.echo()
