"""From model settings to recurrent layers, with a user's own cell too."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gatewise.cells import CELLS, find_cell
from gatewise.errors import GatewiseError
from gatewise.nn import Stack
from gatewise.settings import ModelSettings

# Takes the input's width, and `events`, `bidirectional` or `hidden`. A baseline imitates a Stack.
MakeStack = Callable[..., Stack]


def build_stack(
    model: ModelSettings, input_size: int, events: int | None = None, **overrides: Any
) -> Stack:
    """The layers, batch first. `events` is the width of the cell's extra input, or 0."""
    options = {} if events is None else _event_options(model.cell, events)
    arguments = {
        name: getattr(model, name) for name in ("hidden", "dropout", "checkpoint", "backend")
    }
    arguments |= {"cell_options": options | dict(model.cell_options), **overrides}
    return Stack(model.cell, input_size, batch_first=True, **arguments)


def cell_name(cell: str | type) -> str:
    """What a model file calls a cell: a built-in name, or a reminder that holds no folder."""
    if isinstance(cell, str):
        return Path(cell).name if ":" in cell else cell.lower()
    built_in = (name for name, candidate in CELLS.items() if candidate is cell)
    return next(built_in, f"{cell.__module__}:{cell.__name__}")


def _event_options(cell: str | type, events: int) -> dict[str, int]:
    """Tell a cell how many events it gets, if it asks. Refuse one that cannot take them."""
    found = find_cell(cell)
    inputs = list(inspect.signature(found.forward).parameters.values())[3:]
    needed = any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in inputs)
    if events and not inputs:
        raise GatewiseError(
            f"--events feeds a cell's extra input, and {found.__name__} has none. Use --cell "
            "event-lstm, or give those columns as ordinary inputs."
        )
    if needed and not events:
        raise GatewiseError(f"{found.__name__} takes an extra input. Name its columns in --events.")
    asks = "event_size" in inspect.signature(found).parameters
    return {"event_size": events} if events and asks else {}
