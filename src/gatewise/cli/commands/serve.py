from typing import Annotated, Any

import typer

from gatewise.cli.flags import with_flags
from gatewise.cli.models import open_model
from gatewise.cli.options import Cell, ModelFile
from gatewise.settings.export import ServeSettings


@with_flags(ServeSettings)
def command(
    model: ModelFile,
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            envvar="GATEWISE_TOKEN",
            metavar="TEXT",
            help="What clients must send as a bearer token. The variable keeps it out of `ps`.",
        ),
    ] = None,
    cell: Cell = None,
    **settings: Any,
) -> None:
    """Serve a model or an ONNX file over HTTP, by the Open Inference Protocol."""
    from gatewise.runtime.server import serve

    serve(open_model(model, cell), model.stem, token, **settings)
