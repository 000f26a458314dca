"""Feed a layer its steps as they come, from NumPy, with no torch call on the way."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from gatewise.errors import GatewiseError
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.dispatch import intercept
from gatewise.scan.stage import Stage, make_stage
from gatewise.scan.state import State, map_state


class Stream:
    """A layer's state, carried from one observation to the next. Made by `layer.stream()`.

    It owns a copy of the layer, in eval mode. One thread at a time may use it.
    """

    def __init__(self, layer: nn.Module, batch: int, context: Sequence[torch.Tensor] = ()) -> None:
        self._layer, self.batch, self._context = layer, batch, context
        self._stages: list[Stage] = []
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
            _require_finite(buffer, "observation")
        for advance in self._advances:
            advance()
        return self._output.copy()

    def run(self, x: ArrayLike, *extra: ArrayLike) -> NDArray[Any]:
        """What `step` gives for each of `x` in turn, in one call. Time comes first."""
        given = [np.asarray(x), *map(np.asarray, extra)]
        steps = {each.shape[:1] for each in given}
        if len(steps) > 1 or steps & {(), (0,)}:
            raise GatewiseError("The inputs must have the same number of steps, and at least one.")
        if [each.shape[1:] for each in given] != self._shapes:
            self._prepare_for([each[0] for each in given])
        outputs, *extras = (
            np.require(each, buffer.dtype, ["C", "A"]).reshape(-1, *buffer.shape)
            for each, buffer in zip(given, self._inputs, strict=True)
        )
        for each in (outputs, *extras):
            _require_finite(each, "sequence")
        for stage in self._stages:
            outputs = stage.run([outputs, *extras])
        return outputs.reshape(-1, *self._output.shape)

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
            self._build(shapes, given)
        output = self._stages[-1].output.numpy()[0]
        self._output = output[0] if unbatched else output
        self._shapes = [each.shape for each in given]

    def _build(self, shapes: list[tuple[int, ...]], given: list[NDArray[Any]]) -> None:
        real = (each.dtype.to_real() for each in self._layer.parameters())
        self._dtype = next(real, torch.float32)
        blanks = (np.zeros((1, *s), each.dtype) for s, each in zip(shapes, given, strict=True))
        self._sequences = list(map(self._as_tensor, blanks))
        stages: list[Stage] = []

        def add_stage(scan: Scan) -> Outcome:
            x = stages[-1].output if stages else self._sequences[0]
            stages.append(make_stage(replace(scan, inputs=(x, *self._sequences[1:]))))
            return stages[-1].outcome()

        self._call(add_stage, self._waiting_state)
        self._stages, self._advances = stages, [stage.advance for stage in stages]
        self._inputs = [each.numpy()[0] for each in self._sequences]

    def _call(self, handler: Callable[[Scan], Outcome], state: State = None) -> State:
        """The layer's own forward pass knows how its state is checked, split and joined."""
        first: Any = self._layer.batch_first
        x, *extra = (each.transpose(0, 1) if first else each for each in self._sequences)
        if state is not None:
            state = map_state(self._as_tensor, state)
        given = {"extra": extra, "context": self._context}
        with torch.no_grad(), torch.device("cpu"), intercept(handler):
            return self._layer(x, state, **{name: v for name, v in given.items() if v})[1]

    def _as_tensor(self, values: NDArray[Any]) -> torch.Tensor:
        dtype = self._dtype.to_complex() if np.iscomplexobj(values) else self._dtype
        return torch.tensor(values, dtype=dtype, device="cpu")


def _require_finite(values: NDArray[Any], name: str = "state") -> None:
    if 0 in np.isfinite(values).tobytes():  # several times as quick as `all` on a few numbers
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise GatewiseError(f"The {name} is not finite at {place}. The stream is unchanged.")
