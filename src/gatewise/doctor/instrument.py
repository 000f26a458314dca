"""Make torch's recurrent layers and cells run as scans, so that their gates can be seen.

A layer keeps its class and its `forward`. Only the op that torch calls in the end is replaced.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from gatewise import scan
from gatewise.doctor.probe import INSIDE_A_SCAN
from gatewise.nn.layer import Layer
from gatewise.nn.sequences import PackedLayout, Sequences
from gatewise.nn.stock_scans import run_stock
from gatewise.scan.state import State, flatten, map_state, unflatten
from gatewise.scan.stock import StockCell


def instrument(model: nn.Module) -> None:
    for module in model.modules():
        is_torch_layer = isinstance(module, nn.RNNBase) and not isinstance(module, Layer)
        if is_torch_layer or cell_mode(module):
            module.forward = _forward_with_scans(module)


def cell_mode(module: nn.Module) -> str | None:
    """For one of torch's cells, the `mode` of the layer that has the same equations."""
    if isinstance(module, nn.RNNCell):
        return f"RNN_{module.nonlinearity.upper()}"
    if isinstance(module, nn.GRUCell):
        return "GRU"
    return "LSTM" if isinstance(module, nn.LSTMCell) else None


def _forward_with_scans(module: nn.Module) -> Callable[..., Any]:
    forward = module.forward

    @wraps(forward)
    def with_scans(*args: Any, **kwargs: Any) -> Any:
        packed = [each for each in (*args, *kwargs.values()) if isinstance(each, PackedSequence)]
        with _OpsAsScans(module, packed):
            return forward(*args, **kwargs)

    return with_scans


class _OpsAsScans(TorchFunctionMode):
    """For one call of a module. `packed` are its arguments that know the order of their rows."""

    def __init__(self, module: nn.Module, packed: list[PackedSequence]) -> None:
        super().__init__()
        self.module, self.packed = module, packed

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        module, name = self.module, getattr(func, "__name__", "")
        if (mode := cell_mode(module)) and name == f"{mode.lower()}_cell" and not kwargs:
            x, state, *weights = args
            return _run_cell(module, StockCell(mode, tuple(weights)), x, state)
        # A subclass may call the op itself, with other weights than the layer's.
        if isinstance(module, nn.RNNBase) and name == module.mode.lower() and not kwargs:
            if args[2] is module._flat_weights:
                return _run_padded(module, args[0], args[1], batch_first=args[-1])
            if args[3] is module._flat_weights:
                given = next((each for each in self.packed if each.batch_sizes is args[1]), None)
                order = given[2:] if given else ()
                return _run_packed(module, PackedSequence(*args[:2], *order), args[2])
        return func(*args, **(kwargs or {}))


def _run_cell(module: nn.Module, cell: StockCell, x: Tensor, state: State) -> State:
    """A call from a hand-written loop becomes a scan of one step."""
    if INSIDE_A_SCAN.get():
        return cell(x, state)
    step = scan.Scan(module, "", cell, (x[None],), flatten(state), state)
    return unflatten(scan.run(step, "eager")[1], state)


def _run_padded(layer: nn.RNNBase, x: Tensor, state: State, batch_first: bool) -> State:
    sequences = Sequences.check(x, None, None, (), batch_first)
    outputs, final = run_stock(layer, sequences, state, "eager")
    return sequences.as_given(outputs), *flatten(final)


def _run_packed(layer: nn.RNNBase, x: PackedSequence, state: State) -> State:
    """The op's states are sorted by length. The scan has the rows in the user's order."""

    def reordered(state: State, rows: Tensor | None) -> State:
        return state if rows is None else map_state(lambda each: each[:, rows], state)

    packing = PackedLayout(x)
    sequences = Sequences((packing.pad(x.data),), packing.lengths, None, False)
    start = reordered(state, x.unsorted_indices)
    outputs, final = run_stock(layer, sequences, start, "eager", packing=packing)
    return packing.pack(outputs).data, *flatten(reordered(final, x.sorted_indices))
