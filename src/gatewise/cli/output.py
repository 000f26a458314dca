"""Results go to standard output, and everything else to standard error."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from gatewise.errors import GatewiseError

if TYPE_CHECKING:
    from gatewise.estimator.report import Report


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


def check_plot(path: Path | None, *inputs: Any) -> None:
    from gatewise.data.outputs import check_picture_output

    check_picture_output(path, inputs)
    if path is not None and any(each and Path(each).resolve() == path.resolve() for each in inputs):
        raise GatewiseError(f"{path} is named twice. Give the plot a name of its own.")


def show(report: "Report", as_json: bool = False) -> None:
    typer.echo(json.dumps(report.to_dict(), indent=2, ensure_ascii=False) if as_json else report)
