"""The layer that runs any cell over time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.nn.layer import Layer, check_backend, copy_of, outside_torch_compile
from gatewise.nn.pooling import check_merge, merge_directions
from gatewise.nn.probing import StateSizes, declared_sizes, defaults_to_none, discover_state
from gatewise.nn.sequences import Lengths, Sequences
from gatewise.scan import run
from gatewise.scan.state import State, describe, flatten, is_shaped, map_state, unflatten


class Recurrent(Layer):
    """Runs a cell over time, on a kernel generated from the cell's equations.

    Args:
        cell: A module whose `forward(x, state, *extra)` takes one step on (batch, features). It
            returns the new state, whose first tensor is the output, or `(output, state)`.
        state_sizes: The state's width, or a tuple of widths for a tuple of tensors. Leave it out
            if the cell accepts `state=None`, or has an attribute `state_sizes`.
        backend: "fused" is the CPU kernel and "triton" the GPU's; both raise if they cannot run.
            "eager" is the Python loop. "auto" takes the CPU kernel or cuDNN, or else warns once
            and loops.
        batch_first: Sequences, `resets` and `extra` are (batch, time, ...).
        bidirectional: A copy of the cell, `reverse_cell`, reads each row from its end. The state
            is then a pair: forward, reverse.
        merge: How the two directions' outputs join: "concat", "sum" or "mean".
        checkpoint: Keep only a few states for the backward pass, and recompute between them.

    Example:
        >>> layer = Recurrent(torch.nn.GRUCell(16, 64))
        >>> outputs, h = layer(torch.randn(100, 8, 16))
        >>> outputs.shape, h.shape
        (torch.Size([100, 8, 64]), torch.Size([8, 64]))
    """

    def __init__(
        self,
        cell: nn.Module,
        state_sizes: StateSizes = None,
        backend: str = "auto",
        batch_first: bool = False,
        bidirectional: bool = False,
        merge: str = "concat",
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(cell, nn.Module):
            raise TypeError(f"The cell must be an instance of torch.nn.Module, not {cell!r}.")
        self.cell = cell
        self.reverse_cell = copy_of(cell) if bidirectional else None
        self.backend, self.merge = check_backend(backend), check_merge(merge)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.checkpoint = checkpoint
        declared = declared_sizes(cell)
        self.state_sizes = declared if state_sizes is None else state_sizes
        self.has_own_start = self.state_sizes is None or (not declared and defaults_to_none(cell))

    @outside_torch_compile
    def forward(
        self,
        x: Tensor,
        state: State = None,
        lengths: Lengths = None,
        resets: Tensor | None = None,
        extra: Sequence[Tensor] = (),
    ) -> tuple[Tensor, State]:
        """The output at every step, and the state after each row's last.

        Args:
            x: (time, batch, features).
            state: Where to start. By default, the cell's own initial state, or else zeros.
            lengths: (batch,). Past a row's end its state is held, its output is zero, and its
                input is never read. A length may be 0.
            resets: (time, batch). Where true, the row returns to the initial state before that
                step. Nothing crosses a reset, in either direction.
            extra: Further (time, batch, n) inputs, which the cell gets after the state.
        """
        sequences = Sequences.check(x, lengths, resets, extra, self.batch_first)
        if self.reverse_cell is None:
            outputs, state = self._scan(self.cell, sequences, state, reverse=False)
            return sequences.as_given(outputs), state
        if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
            raise GatewiseError("A bidirectional layer's state is a pair: forward, reverse.")
        first, second = (None, None) if state is None else state
        ahead, first = self._scan(self.cell, sequences, first, reverse=False)
        back, second = self._scan(self.reverse_cell, sequences, second, reverse=True)
        both = torch.cat([sequences.as_given(ahead), sequences.as_given(back)], dim=2)
        return merge_directions(both, self.merge, dim=2), (first, second)

    def _scan(
        self, cell: nn.Module, sequences: Sequences, state: State, reverse: bool
    ) -> tuple[Tensor, State]:
        x, starts_afresh = sequences.inputs[0], state is None and self.has_own_start
        if state is None:
            state = map_state(lambda size: _zeros(x, size), self._sizes(cell, sequences))
        else:
            self._check_state(state, x)
        scan = sequences.scan(
            reverse,
            starts_afresh,
            layer=self,
            suffix="_reverse" if reverse else "",
            cell=cell,
            state=flatten(state),
            nesting=state,
            has_own_start=self.has_own_start,
            checkpoint=self.checkpoint,
        )
        outputs, final = run(scan, self.backend)
        return outputs, unflatten(final, state)

    def _sizes(self, cell: nn.Module, sequences: Sequences) -> State:
        if self.state_sizes is not None:
            return self.state_sizes
        x, *extra = (each.new_ones(each.shape[1:]) for each in sequences.inputs)
        # A matrix state takes its shape from the input's, so it is asked for again if that changes.
        if getattr(self, "_probed", (None,))[0] != x.shape[1:]:
            self._probed = x.shape[1:], map_state(_Shape, discover_state(cell, x, extra))
        return self._probed[1]

    def _check_state(self, state: State, x: Tensor) -> None:
        sizes = state if self.state_sizes is None else self.state_sizes
        fits = is_shaped(state, sizes) and all(
            each.shape[:1] == x.shape[1:2] and (each is size or each.shape[1:] == (size,))
            for each, size in zip(flatten(state), flatten(sizes), strict=True)
        )
        if not fits:
            widths = "" if self.state_sizes is None else f", for n in {self.state_sizes}"
            raise GatewiseError(
                f"The state must be tensors of ({x.shape[1]}, n){widths}, and is {describe(state)}."
            )
        check_state_type(flatten(state), x)

    def extra_repr(self) -> str:
        return f"state_sizes={self.state_sizes}, backend={self.backend!r}"


class _Shape:
    """A discovered state's shape without the batch. A tuple would be taken for nesting."""

    def __init__(self, tensor: Tensor) -> None:
        self.sizes = tensor.shape[1:]


def _zeros(x: Tensor, size: int | _Shape) -> Tensor:
    return x.new_zeros(x.shape[1], *(size.sizes if isinstance(size, _Shape) else (size,)))


def check_state_type(state: Sequence[Tensor], x: Tensor) -> None:
    for each in state:
        mixed = each.dtype != x.dtype and not torch.is_autocast_enabled(x.device.type)
        if each.device != x.device or (mixed and x.is_floating_point()):
            raise GatewiseError(
                f"The state is {each.dtype} on {each.device}, but x is {x.dtype} on {x.device}."
            )
