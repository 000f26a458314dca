"""Torch's LSTM, GRU and RNN on generated kernels.

They are subclasses, so the arguments, weights, initialisation and `state_dict` are torch's own.
"""

from typing import Any, overload

import torch
from torch import Tensor, nn
from torch._jit_internal import _overload_method
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from gatewise.errors import GatewiseError
from gatewise.nn.direct import run_directly
from gatewise.nn.layer import Layer, check_backend, may_break_graph
from gatewise.nn.sequences import Lengths, PackedLayout, Sequences
from gatewise.nn.stock_scans import run_stock, weights_by_cell
from gatewise.nn.torch_op import TorchOpMethods
from gatewise.scan import cudnn
from gatewise.scan.dispatch import is_intercepted, unfit_for_kernel
from gatewise.scan.modes import is_observed, is_transformed
from gatewise.scan.state import State, flatten, map_state, shapes_of
from gatewise.scan.stock import MODES

HiddenAndCell = tuple[Tensor, Tensor]
# Measured costs, in the multiply-adds of one of torch's cell ops: calling such an op, launching a
# kernel, and packing each weight for it.
STEP_COST, LAUNCH_COST, PACKING_COST = 700_000, 1_750_000, 4


class _DropIn(Layer, TorchOpMethods):
    backend: str = "auto"
    checkpoint: bool = False
    forget_bias: float | None = None

    def __init__(
        self,
        *args: Any,
        backend: str = "auto",
        checkpoint: bool = False,
        forget_bias: float | None = None,
        recurrent_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if not 0 <= recurrent_dropout < 1:
            raise GatewiseError(
                f"recurrent_dropout must be at least 0 and below 1, not {recurrent_dropout}."
            )
        if forget_bias is not None and not (self.bias and self.mode in ("LSTM", "GRU")):
            raise GatewiseError("forget_bias needs an LSTM or a GRU with bias=True.")
        self.backend, self.checkpoint = check_backend(backend), checkpoint
        self.forget_bias, self.recurrent_dropout = forget_bias, float(recurrent_dropout)
        self._set_forget_bias()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._set_forget_bias()

    @torch.no_grad()
    def _set_forget_bias(self) -> None:
        """Torch has two biases, which add. An LSTM's second gate forgets; a GRU's updates."""
        if self.forget_bias is None:
            return
        gate = slice(self.hidden_size, 2 * self.hidden_size)
        for names in self._all_weights:
            from_input, from_hidden = (getattr(self, name) for name in names[2:4])
            from_input[gate], from_hidden[gate] = self.forget_bias, 0

    def extra_repr(self) -> str:
        names = ("backend", "checkpoint", "forget_bias", "recurrent_dropout")
        chosen = [name for name in names if getattr(self, name) != getattr(_DropIn, name)]
        return super().extra_repr() + "".join(f", {n}={getattr(self, n)!r}" for n in chosen)

    def _run(self, x: Any, hx: State, lengths: Lengths, resets: Any) -> tuple[Any, State]:
        """Choose between torch's ops and scans. Torch's have no resets, masks or checkpoints."""
        if is_dynamo_compiling() and may_break_graph():
            return torch.compiler.disable(_DropIn._run)(self, x, hx, lengths, resets)
        packed = isinstance(x, PackedSequence)
        if packed and not (lengths is None and resets is None):
            raise GatewiseError("A PackedSequence has its own lengths, and takes no resets.")
        if not (packed or isinstance(x, Tensor)):
            raise TypeError(f"The input must be a tensor, not {type(x).__name__}.")
        masked = resets is not None or (self.training and self.recurrent_dropout > 0)
        if self.backend != "auto" or masked or is_intercepted():
            return self._run_scans(x, hx, lengths, resets)
        if is_observed():
            return self._run_observed(x, hx, lengths)
        if lengths is None:
            if not packed and (done := run_directly(self, x, hx)):
                return done
            # Under autocast, torch's ops would give a short call another type than a long one.
            if not (packed or torch.is_autocast_enabled("cpu")) and x.is_cpu and self._is_short(x):
                return self._run_short(x, hx)
            # Where the kernel cannot run, torch's layer (cuDNN, on a GPU) is better than the loop.
            if unfit_for_kernel(x.data if packed else x) and self._torch_can_do(x, hx):
                return super().forward(x, hx)
        return self._run_scans(x, hx, lengths, None)

    def _torch_can_do(self, x: Any, hx: State) -> bool:
        """Torch's layer has no checkpoints, and on a GPU it gives no gradient in eval mode."""
        packed = isinstance(x, PackedSequence)
        values = x.data if packed else x
        if self.checkpoint or not (values.is_cuda and values.dim()):
            return not self.checkpoint
        steps = len(x.batch_sizes) if packed else x.shape[int(self.batch_first and x.dim() == 3)]
        if not self.training and torch.is_grad_enabled():
            tensors = values, *self.parameters(), *(() if hx is None else flatten(hx))
            if any(each.requires_grad for each in tensors):
                return False
        return steps <= cudnn.MOST_STEPS and not cudnn.asks_for_bfloat16(values)

    def _run_observed(self, x: Any, hx: State, lengths: Lengths) -> tuple[Any, State]:
        """A tracer gets torch's op, which suits any length. `vmap` and `jvp` lack rules for it."""
        if is_transformed() or (lengths is not None and not torch.jit.is_tracing()):
            return self._run_scans(x, hx, lengths, None)
        if lengths is None:
            return super().forward(x, hx)
        state = None if hx is None else list(flatten(hx))
        outputs, final = self._op_on_tensor(x, state, torch.as_tensor(lengths).long(), None)
        return outputs, tuple(final) if self.mode == "LSTM" else final[0]

    def _is_short(self, x: Tensor) -> bool:
        """Whether torch's ops would finish before a kernel's launch has paid for itself."""
        shape = x.shape
        if len(shape) == 3:
            steps, rows = shape[1::-1] if self.batch_first else shape[:2]
        elif len(shape) == 2:
            steps, rows = shape[0], 1
        else:
            return False
        if steps > 1 and torch.is_grad_enabled():  # autograd makes each op several times dearer
            return False
        weights = 4 * self.hidden_size * (self.hidden_size + self.input_size)
        return 0 < steps * (STEP_COST + rows * weights) <= LAUNCH_COST + PACKING_COST * weights

    def _run_short(self, x: Tensor, hx: State) -> tuple[Tensor, State]:
        """Torch's ops, without the Python that its layer puts around them."""
        shape, axis, is_lstm = x.shape, int(self.batch_first), self.mode == "LSTM"
        if len(shape) == 2:
            hx = None if hx is None else map_state(lambda each: each.unsqueeze(1), hx)
            outputs, hx = self._run_short(x.unsqueeze(1 - axis), hx)
            return outputs.squeeze(1 - axis), map_state(lambda each: each.squeeze(1), hx)
        size = (len(self._all_weights), shape[1 - axis], self.hidden_size)
        if hx is None and not self.proj_size:
            zeros = x.new_zeros(size)
            hx = (zeros, zeros) if is_lstm else zeros
        fits = shapes_of(hx) == ([size, size] if is_lstm else size) and shape[2] == self.input_size
        if self.proj_size or not fits or x.dtype is not torch.float32:
            return super().forward(x, hx)
        if not (self.bidirectional or (self.dropout and self.training)):
            return self._loop_over_cell_ops(x, hx)
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        weights = [weight for cell in weights_by_cell(self) for weight in cell]
        outputs, *final = MODES[self.mode].layer_op(x, hx, weights, *options, self.batch_first)
        return outputs, tuple(final) if is_lstm else final[0]

    def _loop_over_cell_ops(self, x: Tensor, start: State) -> tuple[Tensor, State]:
        axis, is_lstm = int(self.batch_first), self.mode == "LSTM"
        step, finals = MODES[self.mode].cell_op, []
        values = [x.select(axis, 0)] if x.shape[axis] == 1 else list(x.unbind(axis))
        for depth, weights in enumerate(weights_by_cell(self)):
            state: State = (start[0][depth], start[1][depth]) if is_lstm else start[depth]
            for time, value in enumerate(values):
                state = step(value, state, *weights)
                values[time] = state[0] if is_lstm else state
            finals.append(state)
        outputs = torch.stack(values).transpose(0, 1) if axis else torch.stack(values)
        if is_lstm:
            return outputs, tuple(map(torch.stack, zip(*finals, strict=True)))
        return outputs, torch.stack(finals)

    def _run_scans(self, x: Any, hx: State, lengths: Lengths, resets: Any) -> tuple[Any, State]:
        options = self.backend, self.checkpoint
        if isinstance(x, PackedSequence):
            packing = PackedLayout(x)
            sequences = Sequences((packing.pad(x.data),), packing.lengths, None, False)
            outputs, hx = run_stock(self, sequences, hx, *options, packing)
            return packing.pack(outputs), hx
        if x.dim() != 2:
            sequences = Sequences.check(x, lengths, resets, (), self.batch_first)
            outputs, hx = run_stock(self, sequences, hx, *options)
            return sequences.as_given(outputs), hx
        lengths = None if lengths is None else torch.as_tensor(lengths).reshape(-1)
        resets = None if resets is None else torch.as_tensor(resets)[:, None]
        sequences = Sequences.check(x[:, None], lengths, resets, (), batch_first=False)
        hx = None if hx is None else map_state(lambda each: each.unsqueeze(1), hx)
        outputs, hx = run_stock(self, sequences, hx, *options)
        return outputs[:, 0], map_state(lambda each: each[:, 0], hx)


# TorchScript needs `forward` and its overloads to be written within each class.


class LSTM(_DropIn, nn.LSTM):
    """`torch.nn.LSTM`, with four more keywords.

    Args:
        backend: As in `Recurrent`.
        checkpoint: As in `Recurrent`.
        forget_bias: The forget gate's initial bias, as the sum of torch's two.
        recurrent_dropout: While training, hide this share of `h` from the gates. A row has one
            mask for all its steps (Gal and Ghahramani, 2016).

    Example:
        >>> lstm = LSTM(16, 64, num_layers=2, bidirectional=True)
        >>> outputs, (h, c) = lstm(torch.randn(100, 3, 16), lengths=[100, 40, 0])
        >>> outputs.shape, h.shape
        (torch.Size([100, 3, 128]), torch.Size([4, 3, 64]))
    """

    @overload
    @_overload_method
    def forward(
        self,
        input: Tensor,
        hx: HiddenAndCell | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, HiddenAndCell]: ...

    @overload
    @_overload_method
    def forward(
        self,
        input: PackedSequence,
        hx: HiddenAndCell | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[PackedSequence, HiddenAndCell]: ...

    def forward(self, input: Any, hx: Any = None, lengths: Any = None, resets: Any = None) -> Any:
        """As torch's, with the `lengths` and `resets` of `Recurrent`."""
        if not torch.jit.is_scripting():
            return self._run(input, hx, lengths, resets)
        state = None if hx is None else [hx[0], hx[1]]
        if isinstance(input, PackedSequence):
            packed, final = self._op_on_packed(input, state)
            return packed, (final[0], final[1])
        outputs, final = self._op_on_tensor(input, state, lengths, resets)
        return outputs, (final[0], final[1])


class GRU(_DropIn, nn.GRU):
    """`torch.nn.GRU`, with the keywords of `LSTM`. `forget_bias` goes to the update gate."""

    @overload
    @_overload_method
    def forward(
        self,
        input: Tensor,
        hx: Tensor | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    @_overload_method
    def forward(
        self,
        input: PackedSequence,
        hx: Tensor | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[PackedSequence, Tensor]: ...

    def forward(self, input: Any, hx: Any = None, lengths: Any = None, resets: Any = None) -> Any:
        """As torch's, with the `lengths` and `resets` of `Recurrent`."""
        if not torch.jit.is_scripting():
            return self._run(input, hx, lengths, resets)
        if isinstance(input, PackedSequence):
            return self._h_on_packed(input, hx)
        return self._h_on_tensor(input, hx, lengths, resets)


class RNN(_DropIn, nn.RNN):
    """`torch.nn.RNN`, with the keywords of `LSTM` except `forget_bias`."""

    @overload
    @_overload_method
    def forward(
        self,
        input: Tensor,
        hx: Tensor | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    @_overload_method
    def forward(
        self,
        input: PackedSequence,
        hx: Tensor | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[PackedSequence, Tensor]: ...

    def forward(self, input: Any, hx: Any = None, lengths: Any = None, resets: Any = None) -> Any:
        """As torch's, with the `lengths` and `resets` of `Recurrent`."""
        if not torch.jit.is_scripting():
            return self._run(input, hx, lengths, resets)
        if isinstance(input, PackedSequence):
            return self._h_on_packed(input, hx)
        return self._h_on_tensor(input, hx, lengths, resets)
