"""Learn what state a cell takes, from what it declares or by trying a step."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.scan.arguments import copied
from gatewise.scan.python_state import undisturbed
from gatewise.scan.state import (
    NESTS,
    State,
    describe,
    flatten,
    is_shaped,
    map_state,
    nested_like,
    shapes_of,
)

StateSizes = int | Sequence[Any] | None
# What a cell raises on a state of the wrong kind.
MISFITS = (TypeError, AttributeError, ValueError, RuntimeError, IndexError)
MOST_GUESSED_STATES = 6


class _Shape:
    """One tensor of a state, without the batch. A tuple would be taken for nesting.

    It has a `dtype` only if that does not follow the input's.
    """

    def __init__(self, sizes: Sequence[int], dtype: torch.dtype | None = None) -> None:
        self.sizes, self.dtype = tuple([int(size) for size in sizes]), dtype


def zero_state(layout: State, x: Tensor, rows: int) -> State:
    usual = x.dtype if x.is_floating_point() or x.is_complex() else torch.get_default_dtype()
    return map_state(lambda s: x.new_zeros((rows, *s.sizes), dtype=s.dtype or usual), layout)


def fits(state: State, layout: State, rows: int) -> bool:
    pairs = zip(flatten(state), flatten(layout), strict=True)
    return is_shaped(state, layout) and all(t.shape == (rows, *s.sizes) for t, s in pairs)


def declared_sizes(cell: Any) -> StateSizes:
    if type(cell) is nn.LSTMCell:
        return cell.hidden_size, cell.hidden_size
    if type(cell) in (nn.GRUCell, nn.RNNCell):
        return cell.hidden_size
    return getattr(cell, "state_sizes", None)


def layouts_of(sizes: Any) -> list[State]:
    """The states that `state_sizes` may mean, the likeliest first.

    A tuple within the tuple is a shape. If it is the only one, the cell may take that tensor bare.
    It may also be the widths of a nested state, as in a cell made of two LSTM cells.
    """

    def as_shapes(size: Any, is_inner: bool = True) -> State:
        if not isinstance(size, NESTS):
            return _Shape([size])
        if (is_inner or type(size) is torch.Size) and not any(isinstance(n, NESTS) for n in size):
            return _Shape(size)
        return nested_like(size, [as_shapes(each) for each in size])

    shapes = as_shapes(sizes, is_inner=False)
    if not (isinstance(sizes, NESTS) and any(isinstance(each, NESTS) for each in sizes)):
        return [shapes]
    bare = [shapes[0]] if len(shapes) == 1 else []
    return [shapes, *bare, map_state(lambda width: _Shape([width]), sizes)]


def defaults_to_none(cell: nn.Module) -> bool:
    if isinstance(cell, torch.jit.ScriptModule):
        return False
    parameters = list(inspect.signature(cell.forward).parameters.values())
    return len(parameters) > 1 and parameters[1].default is None


def probe_layout(cell: nn.Module, sizes: StateSizes, x: Tensor, *others: Tensor) -> State:
    """The layout of the state, from a trial step on `x` and the cell's `others` arguments."""
    with torch.no_grad(), undisturbed(cell):
        others = copied(others)
        if sizes is None:
            return map_state(_shape_of, _state_from_none(cell, x, others))
        layouts, rows = layouts_of(sizes), x.shape[0]
        nearest = []  # if none fits, the cell's error should be about a size, not about nesting
        for layout in layouts:
            try:
                if _takes(cell, x, zero_state(layout, x, rows), others):
                    return layout
            except RuntimeError:
                nearest.append(layout)
            except MISFITS:
                continue
        return [*nearest, *layouts][0]


def _shape_of(tensor: Tensor) -> _Shape:
    return _Shape(tensor.shape[1:], None if tensor.is_floating_point() else tensor.dtype)


def _takes(cell: nn.Module, x: Tensor, state: State, others: Sequence[Tensor]) -> bool:
    result = shapes_of(cell(x, state, *others))
    return shapes_of(state) in (result, result[-1] if isinstance(result, list) else None)


def _state_from_none(cell: nn.Module, x: Tensor, others: Sequence[Tensor]) -> State:
    try:
        result = cell(x, None, *others)
    except (TypeError, AttributeError) as error:
        raise GatewiseError(
            f"{type(cell).__name__} failed on state=None ({error}). If it needs a state, pass "
            "state_sizes: its width, or a tuple of widths such as (64, 64)."
        ) from error
    if not all(isinstance(each, Tensor) for each in flatten(result)):
        raise GatewiseError(
            f"{type(cell).__name__} returned {describe(result)}. A state is a tensor, or tuples, "
            "named tuples or lists of tensors, each with the batch first. Use a named tuple for a "
            "dict or a dataclass, and a (batch, 1) tensor for a number."
        )
    if isinstance(result, Tensor) or len(result) != 2:
        return result
    # (h, c) and (output, h) look alike, but only a state can be passed back.
    with suppress(*MISFITS):
        if is_shaped(cell(x, result, *others), result):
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
    with torch.no_grad(), undisturbed(cell):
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
        "other sizes, give it an attribute such as `self.state_sizes = (64, 16)`."
    )
