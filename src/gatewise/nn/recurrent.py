"""The layer that runs any cell over time."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gatewise.errors import GatewiseError
from gatewise.nn import probing
from gatewise.nn.layer import Layer, check_backend, copy_of, may_break_graph, runs_while_compiling
from gatewise.nn.pooling import check_merge, merge_directions
from gatewise.nn.probing import StateSizes
from gatewise.nn.sequences import Lengths, Sequences, check_context
from gatewise.scan import run
from gatewise.scan.arguments import CellCaller, caller_for
from gatewise.scan.attributes import direct_call
from gatewise.scan.dispatch import is_intercepted, is_short
from gatewise.scan.loop import Tensors
from gatewise.scan.modes import is_observed, unobserved
from gatewise.scan.own_start import initial_state
from gatewise.scan.state import NESTS, State, describe, flatten, is_shaped, shapes_of, unflatten


class Recurrent(Layer):
    """Runs a cell over time, on a kernel generated from the cell's equations.

    Args:
        cell: A module whose `forward(x, state, *extra, *context)` takes one step on
            (batch, features). It returns the new state, whose first tensor is the output, or
            `(output, state)`.
        state_sizes: The state's width, or a tuple with a width or a shape for each of its
            tensors. Leave it out if the cell accepts `state=None`, or has an attribute
            `state_sizes`.
        backend: "fused" is the CPU kernel and "triton" the GPU's; both raise if they cannot run.
            "eager" is the Python loop. "auto" takes either kernel or cuDNN, or else warns once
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

    # The shapes and modes of the last call that passed the checks and was too short for a kernel.
    _short_call: Any = None
    _short_caller: CellCaller | None = None
    # What the last probe was for, and the layout of the state that it found.
    _probed: tuple[Any, State] = (None, None)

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
        declared = probing.declared_sizes(cell)
        self.state_sizes = declared if state_sizes is None else state_sizes
        self.has_own_start = self.state_sizes is None or (
            not declared and probing.defaults_to_none(cell)
        )

    def forward(
        self,
        x: Tensor,
        state: State = None,
        lengths: Lengths = None,
        resets: Tensor | None = None,
        extra: Sequence[Tensor] = (),
        context: Sequence[Tensor] = (),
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
            context: (batch, ...) tensors that hold for all steps, such as an encoder's outputs.
                The cell gets them after `extra`.
        """
        call = None
        if is_dynamo_compiling():
            if may_break_graph():
                forward = torch.compiler.disable(Recurrent.forward)
                return forward(self, x, state, lengths, resets, extra, context)
        elif lengths is None and resets is None and type(x) is Tensor and not is_observed():
            others = None if extra == () == context else shapes_of((extra, context))
            modes = torch.is_grad_enabled(), torch._C._is_any_autocast_enabled()
            call = x.shape, shapes_of(state), others, self.backend, modes
            if call == self._short_call and not is_intercepted():
                return self._few_steps(x, state, extra, context)
        sequences = Sequences.check(x, lengths, resets, extra, self.batch_first)
        held = check_context(context, sequences.rows)
        if self.reverse_cell is None:
            outputs, final = self._scan(self.cell, sequences, state, held, reverse=False)
            if call and self._loops_plainly(sequences, state, extra, context):
                self._short_call, self._short_caller = call, caller_for(self.cell)
            return sequences.as_given(outputs).contiguous(), final
        if state is not None and not (isinstance(state, NESTS) and len(state) == 2):
            raise GatewiseError("A bidirectional layer's state is a pair: forward, reverse.")
        first, second = (None, None) if state is None else state
        ahead, first = self._scan(self.cell, sequences, first, held, reverse=False)
        back, second = self._scan(self.reverse_cell, sequences, second, held, reverse=True)
        both = torch.cat([sequences.as_given(ahead), sequences.as_given(back)], dim=2)
        return merge_directions(both, self.merge, dim=2), (first, second)

    def _loops_plainly(self, sequences: Sequences, state: State, *others: Any) -> bool:
        """Whether `_few_steps` would do what the scan of this call did."""
        x = sequences.inputs[0]
        if self.backend != "auto" or self.checkpoint or not x.numel():
            return False
        if torch._C._is_any_autocast_enabled():  # the scan gives its results in float32
            return False
        is_flat = isinstance(state, Tensor) or is_shaped(state, flatten(state))
        are_nests = all(isinstance(each, NESTS) for each in others)
        return is_flat and are_nests and is_short(self.cell, x)

    def _few_steps(
        self, x: Tensor, state: State, extra: Sequence[Tensor], context: Sequence[Tensor]
    ) -> tuple[Tensor, State]:
        """Call the cell and little else: the checks would cost as much as a step."""
        step, axis = direct_call(self._modules["cell"]), 1 if self.batch_first else 0
        # The last call's caller knows whether the context can go without a copy.
        caller = (context and self._short_caller) or caller_for(self._modules["cell"])
        outputs: list[Tensor] = []
        # `unbind` is slow for one step, and indexing is a little quicker than `select`.
        for now in x.unbind(axis) if x.shape[axis] > 1 else (x.select(1, 0) if axis else x[0],):
            others = [each.select(axis, len(outputs)) for each in extra] if extra else ()
            if caller:
                result = caller(step, (now, state, *others), tuple(context))
            else:
                result = step(now, state, *others, *context)
            if not isinstance(result, NESTS):
                output = state = result
            elif isinstance(result[-1], NESTS) or not isinstance(state, NESTS):
                output, state = result
            else:
                output, state = result[0], result
            outputs.append(output)
        return torch.stack(outputs, axis), state

    def _scan(
        self, cell: nn.Module, sequences: Sequences, state: State, context: Tensors, reverse: bool
    ) -> tuple[Tensor, State]:
        starts_afresh = state is None and self.has_own_start
        if state is None:
            state = self._start(cell, sequences, context)
        else:
            self._check_state(state, sequences.inputs[0])
        suffix = "_reverse" if reverse else ""
        scan = sequences.scan(self, suffix, cell, flatten(state), state, reverse, starts_afresh)
        scan.has_own_start, scan.context = self.has_own_start, context
        scan.batch_first, scan.checkpoint = self.batch_first, self.checkpoint
        outputs, final = run(scan, self.backend)
        return outputs, unflatten(final, state)

    def _start(self, cell: nn.Module, sequences: Sequences, context: Tensors) -> State:
        """Zeros, unless a row may take no step and so must keep the cell's own initial state."""
        x, lengths, rows = sequences.inputs[0], sequences.lengths, sequences.rows
        layouts = [] if self.state_sizes is None else probing.layouts_of(self.state_sizes)
        if len(layouts) != 1:
            _probe(self, cell, *_trial_inputs(sequences, 1), *context)
        zeros = probing.zero_state(layouts[0] if len(layouts) == 1 else self._probed[1], x, rows)
        if not self.has_own_start or (lengths is None and x.shape[0]):
            return zeros
        if lengths is not None and is_dynamo_compiling():
            message = "In one whole graph, a cell that makes its own state needs lengths above 0."
            torch._assert_async(lengths.all(), message)
            return zeros
        if lengths is not None and not is_observed() and lengths.all():
            return zeros
        return initial_state(cell, zeros, *_trial_inputs(sequences, 0), *context)

    def _check_state(self, state: State, x: Tensor) -> None:
        rows, sizes = x.shape[1], self.state_sizes
        if sizes is None:
            fits = is_shaped(state, state) and all(t.shape[:1] == (rows,) for t in flatten(state))
        else:
            fits = any(probing.fits(state, each, rows) for each in probing.layouts_of(sizes))
        if not fits:
            wanted = "" if sizes is None else f", for n in {sizes}"
            raise GatewiseError(
                f"The state must be tensors of ({rows}, n){wanted}, and is {describe(state)}."
            )
        for each in flatten(state):
            if each.device != x.device:
                raise GatewiseError(f"The state is on {each.device}, but x is on {x.device}.")

    def __prepare_scriptable__(self) -> None:
        raise GatewiseError(
            "torch.jit.script cannot compile a loop over a cell of unknown types. "
            "Use torch.export, torch.jit.trace or gatewise.export."
        )

    def extra_repr(self) -> str:
        return f"state_sizes={self.state_sizes}, backend={self.backend!r}"


def _trial_inputs(sequences: Sequences, value: int) -> list[Tensor]:
    return [each.new_full(each.shape[1:], value) for each in sequences.inputs]


@runs_while_compiling
def _probe(layer: Recurrent, cell: nn.Module, *arguments: Tensor) -> None:
    """A state may take its shape and type from the input's, so a change in those probes again."""
    with unobserved(arguments[0]) if is_observed() else nullcontext():
        key = [layer.state_sizes, *((each.shape[1:], each.dtype) for each in arguments)]
        if layer._probed[0] != key:
            layer._probed = key, probing.probe_layout(cell, layer.state_sizes, *arguments)
