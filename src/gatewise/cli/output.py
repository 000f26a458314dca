"""Results go to standard output, and everything else to standard error."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from gatewise.errors import GatewiseError


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        typer.echo(prefix + record.getMessage(), err=True)


def speaks() -> bool:
    """Under torchrun, only the first process reports."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("RANK") == "0"


@contextmanager
def showing_log() -> Iterator[None]:
    """Show what the library logs while a command runs."""
    log, handler = logging.getLogger("gatewise"), _Lines()
    level = log.level
    log.setLevel(logging.INFO if speaks() else logging.ERROR)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def claim_output(context: typer.Context, path: Path | None, *inputs: Any, kind: Any = None) -> None:
    """Check an output before the work starts, and keep other runs from it until the end."""
    from gatewise.data import outputs

    outputs.check_output(path, inputs, kind)
    if speaks():
        context.with_resource(outputs.claimed(path))


def claim_table_and_plot(
    context: typer.Context, table: Path | None, plot: Path | None, *inputs: Any
) -> None:
    """`claim_output`, for a command that writes a table and may draw it too."""
    from gatewise.data.outputs import check_picture_output

    claim_output(context, table, *inputs)
    others = (table, *inputs)
    check_picture_output(plot, others)
    if plot and any(each and Path(each).resolve() == plot.resolve() for each in others):
        raise GatewiseError(f"{plot} is named twice. Give the plot a name of its own.")


def say_saved(*paths: Path | None) -> None:
    """Name the files that a command wrote. None and "-" are no file."""
    if names := [str(path) for path in paths if path and str(path) != "-"]:
        typer.echo(f"Saved {' and '.join(names)}", err=True)


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
