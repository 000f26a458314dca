"""Feed a layer one step at a time, from NumPy, with no torch call on the way."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from gatewise.backends.cpu import target
from gatewise.backends.cpu.program import Launch, compile_step
from gatewise.errors import CompileError, GatewiseError
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.dispatch import intercept, obstacle, run
from gatewise.scan.fused import buffer_of, buffers_of, torch_pool
from gatewise.scan.state import State, map_state
from gatewise.scan.trace import trace


class Stream:
    """A layer's state, carried from one observation to the next. Made by `layer.stream()`.

    It owns a copy of the layer, in eval mode. One thread at a time may use it.
    """

    def __init__(self, layer: nn.Module, batch: int) -> None:
        self._layer, self.batch = layer, batch
        self._stages: list[_Stage] = []
        self._shapes: list[tuple[int, ...]] = []
        self._waiting_state: State = None

    def step(self, x: ArrayLike, *extra: ArrayLike) -> NDArray[Any]:
        """The output for `x`, which is (batch, features), or (features,) for a batch of one.

        An observation of the wrong shape, or one that is not finite, is refused and leaves the
        state as it was.
        """
        given = [np.asarray(x), *map(np.asarray, extra)]
        if [each.shape for each in given] != self._shapes:
            self._prepare_for(given)
        for buffer, each in zip(self._inputs, given, strict=False):
            buffer[...] = each
            if 0 in np.isfinite(buffer).tobytes():
                row, *column = np.argwhere(~np.isfinite(buffer))[0]
                raise GatewiseError(
                    f"Row {row}, feature {column[0]} of the observation is not finite. "
                    "The stream's state is unchanged."
                )
        for advance in self._advances:
            advance()
        return self._output.copy()

    def reset(self, rows: Sequence[int] | NDArray[Any] | None = None) -> None:
        """Return to the initial state: in every row, or in those given by number or by mask."""
        self._waiting_state = None
        for stage in self._stages:
            stage.reset(slice(None) if rows is None else np.asarray(rows))

    @property
    def state(self) -> State:
        """A copy of the state, nested as the layer has it, as arrays. Assign it to restore it.

        It is None before the first step, and whenever a cell has yet to make its own.
        """
        if not self._stages:
            return self._waiting_state
        if all(stage.is_unstarted() for stage in self._stages):
            return None
        stages = iter(self._stages)
        state = self._call(lambda _: next(stages).outcome())
        return map_state(lambda each: each.numpy().copy(), state)

    @state.setter
    def state(self, state: State) -> None:
        if state is None:
            self.reset()
            return
        state = map_state(np.array, state)
        map_state(_require_finite, state)
        if not self._stages:
            self._waiting_state = state
            return
        scans: list[Scan] = []

        def collect(scan: Scan) -> Outcome:
            scans.append(scan)
            return self._stages[len(scans) - 1].outcome()

        self._call(collect, state)
        for stage, scan in zip(self._stages, scans, strict=True):
            stage.restore(scan.state)

    def _prepare_for(self, given: list[NDArray[Any]]) -> None:
        """Widths are known from the first observation, as they are for the layer itself."""
        unbatched = self.batch == 1 and given[0].ndim == 1
        shapes = [
            (1, *each.shape) if self.batch == each.ndim == 1 else each.shape for each in given
        ]
        expected = [(self.batch, *shape[1:]) for shape in shapes]
        if self._stages:
            expected = [buffer.shape for buffer in self._inputs]
        if shapes != expected or min(map(len, shapes)) < 2:
            raise GatewiseError(
                f"This stream takes (batch, features) = {', '.join(map(str, expected))}, "
                f"and got {', '.join(str(each.shape) for each in given)}."
            )
        if not self._stages:
            self._build(shapes)
        output = self._stages[-1].output.numpy()[0]
        self._output = output[0] if unbatched else output
        self._shapes = [each.shape for each in given]

    def _build(self, shapes: list[tuple[int, ...]]) -> None:
        self._dtype = next((each.dtype for each in self._layer.parameters()), torch.float32)
        self._sequences = [torch.zeros(1, *shape, dtype=self._dtype) for shape in shapes]
        stages: list[_Stage] = []

        def add_stage(scan: Scan) -> Outcome:
            x = stages[-1].output if stages else self._sequences[0]
            stages.append(_Stage(replace(scan, inputs=(x, *self._sequences[1:]))))
            return stages[-1].outcome()

        self._call(add_stage, self._waiting_state)
        self._stages, self._advances = stages, [stage.advance for stage in stages]
        self._inputs = [each.numpy()[0] for each in self._sequences]

    def _call(self, handler: Callable[[Scan], Outcome], state: State = None) -> State:
        """The layer's own forward pass knows how its state is checked, split and joined."""
        first: Any = self._layer.batch_first
        x, *extra = (each.transpose(0, 1) if first else each for each in self._sequences)
        if state is not None:
            state = map_state(lambda each: torch.tensor(each, dtype=self._dtype), state)
        with torch.no_grad(), intercept(handler):
            return self._layer(x, state, **({"extra": extra} if extra else {}))[1]


def _require_finite(values: NDArray[Any]) -> None:
    if not np.isfinite(values).all():
        raise GatewiseError("The state is not finite. The stream's state is unchanged.")


class _Stage:
    """One cell of the layer, with buffers that stay where they are."""

    def __init__(self, scan: Scan) -> None:
        x, *extra = (each[0] for each in scan.inputs)
        self.state = [each.clone(memory_format=torch.contiguous_format) for each in scan.state]
        self.output = torch.zeros_like(scan.step(x, scan.state, *extra)[0]).contiguous()[None]
        # Rows whose next step is their first, for a cell that makes its own initial state.
        self.starting = torch.full((1, len(x), 1), float(scan.resets is not None))
        resets = self.starting[..., 0].bool() if scan.has_own_start else None
        self.scan = replace(scan, state=tuple(self.state), resets=resets, batch_first=False)
        self.backend = str(scan.layer.backend)
        try:
            self.advance = self._compile()
        except CompileError:
            self.advance = self._advance_through_torch

    def _compile(self) -> Callable[[], None]:
        if self.backend == "eager" or obstacle(self.scan.inputs[0]):
            raise CompileError
        traced, pool = trace(self.scan), torch_pool()
        if traced.draws:
            raise CompileError
        flags = [self.starting] if self.scan.has_own_start else []
        self.operands = [each.detach().contiguous() for each in traced.operands]
        tensors = [*self.scan.inputs, *flags, *self.state, *self.operands]
        buffers = buffers_of(traced.step.leaves, tensors) | {"output0": buffer_of(self.output)}
        program = compile_step(traced.step, None, target.host())
        batch = program.batch(self.output.shape[1], 1, None, False, pool)
        self.launch = Launch(program.forward, batch, buffers, pool)
        advance, starting = self.launch.bound(), self.starting.numpy()

        def advance_and_settle() -> None:
            advance()
            starting.fill(0)

        return advance_and_settle if flags else advance

    def _advance_through_torch(self) -> None:
        resets = self.starting[..., 0].bool() if self.scan.has_own_start else None
        with torch.inference_mode():
            output, state = run(replace(self.scan, resets=resets), self.backend)
            self.output.copy_(output)
            self.restore([each.clone() for each in state])

    def outcome(self) -> Outcome:
        return self.output, tuple(self.state)

    def is_unstarted(self) -> bool:
        return self.scan.has_own_start and bool(self.starting.all())

    def reset(self, rows: slice | NDArray[Any]) -> None:
        self.starting.numpy()[0, rows] = 1
        for each in self.state:
            each.numpy()[rows] = 0

    def restore(self, state: Sequence[Tensor]) -> None:
        self.starting.numpy().fill(0)
        for own, given in zip(self.state, state, strict=True):
            own.numpy()[...] = given.numpy()
