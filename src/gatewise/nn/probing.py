"""Learn what state a cell takes, from what it declares or by trying a step."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.scan.state import State, describe, flatten, is_shaped, map_state

StateSizes = int | Sequence[Any] | None
# What a cell raises on a state of the wrong kind.
MISFITS = (TypeError, AttributeError, ValueError, RuntimeError, IndexError)
MOST_GUESSED_STATES = 6


def declared_sizes(cell: Any) -> StateSizes:
    if type(cell) is nn.LSTMCell:
        return cell.hidden_size, cell.hidden_size
    if type(cell) in (nn.GRUCell, nn.RNNCell):
        return cell.hidden_size
    return getattr(cell, "state_sizes", None)


def defaults_to_none(cell: nn.Module) -> bool:
    if isinstance(cell, torch.jit.ScriptModule):
        return False
    parameters = list(inspect.signature(cell.forward).parameters.values())
    return len(parameters) > 1 and parameters[1].default is None


def discover_state(cell: nn.Module, x: Tensor, extra: Sequence[Tensor]) -> State:
    """The state after a step from `None`."""
    with undisturbed(cell):
        try:
            result = cell(x, None, *extra)
        except (TypeError, AttributeError) as error:
            raise GatewiseError(
                f"{type(cell).__name__} failed on state=None ({error}). If it needs a state, pass "
                "state_sizes: its width, or a tuple of widths such as (64, 64)."
            ) from error
        if not all(isinstance(each, Tensor) for each in flatten(result)):
            raise GatewiseError(f"A cell must return tensors, and this gave {describe(result)}.")
        if isinstance(result, Tensor) or len(result) != 2:
            return result
        # (h, c) and (output, h) look alike, but only a state can be passed back.
        with suppress(*MISFITS):
            if is_shaped(cell(x, result, *extra), result):
                return result
        return result[1]


def guess_state_sizes(cell: nn.Module, input_size: int, width: int) -> StateSizes:
    """For a cell that is named by its class alone: how many states of `width` does it take?

    None if the cell says so itself, or makes its own state.
    """
    if declared_sizes(cell) or defaults_to_none(cell):
        return None
    # More rows than states, so that a cell cannot unpack one tensor as if it were a tuple.
    x = torch.ones(MOST_GUESSED_STATES + 1, input_size)
    parameters = list(inspect.signature(cell.forward).parameters.values())[2:]
    required = [each for each in parameters if each.default is each.empty]
    extra = [torch.ones(len(x), getattr(cell, "event_size", 1)) for _ in required[:1]]
    failure: Exception | None = None
    with undisturbed(cell):
        for sizes in (None, width, *((width,) * n for n in range(2, MOST_GUESSED_STATES + 1))):
            state = sizes and map_state(lambda n: torch.zeros(len(x), n), sizes)
            try:
                result = cell(x, state, *extra)
            except MISFITS as error:
                failure = error if sizes == (width, width) else failure
                continue
            if sizes is None or is_shaped(result, sizes) or is_shaped(result, (None, sizes)):
                return sizes
    raise GatewiseError(
        f"{type(cell).__name__} does not run on states of width {width} ({failure}). If they have "
        "other widths, give it an attribute such as `self.state_sizes = (64, 16)`."
    )


@contextmanager
def undisturbed(module: nn.Module) -> Iterator[None]:
    """Calls within leave no gradient, running statistic or random draw behind."""
    modes = {each: each.training for each in module.modules()}
    try:
        for each in modes:
            each.training = False
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for each, training in modes.items():
            each.training = training
