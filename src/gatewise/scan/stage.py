"""One cell of a stream, with its weights packed once and buffers that stay where they are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gatewise.backends.cpu import target
from gatewise.backends.cpu.program import CpuLaunch, compile_step
from gatewise.backends.cpu.workspace import Lease, address
from gatewise.errors import CompileError
from gatewise.scan.arguments import on_copies
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.dispatch import obstacle, run
from gatewise.scan.forms import flat_state, restored
from gatewise.scan.fused import buffers_of, torch_threads
from gatewise.scan.own_start import initial_state
from gatewise.scan.python_state import undisturbed
from gatewise.scan.state import flatten, unflatten
from gatewise.scan.trace import trace

Array = NDArray[Any]


class Stage:
    """Runs a cell through torch. `scan` is one step, on the buffers that `advance` reads."""

    advance: Callable[[], None]

    def __init__(self, scan: Scan) -> None:
        x, *extra = (each[0] for each in scan.inputs)
        with undisturbed(scan.layer):
            output, later = replace(scan, caller=on_copies).step(x, scan.state, *extra)
        # A state that starts as real zeros may be complex after a step.
        self.state = [
            torch.zeros(new.shape, dtype=new.dtype).copy_(old)
            for old, new in zip(scan.state, later, strict=True)
        ]
        self.initial = [torch.zeros_like(each) for each in self.state]
        if scan.has_own_start and isinstance(scan.cell, torch.nn.Module):
            zeros = unflatten(self.initial, scan.nesting)
            blanks = map(torch.zeros_like, (x, *extra))
            self.initial = list(flatten(initial_state(scan.cell, zeros, *blanks, *scan.context)))
        self.output = torch.zeros(1, *output.shape, dtype=output.dtype)
        # Rows whose next step is their first, for a cell that makes its own initial state.
        self.starting = np.full((1, len(x), 1), scan.resets is not None, np.float32)
        self.scan = replace(scan, state=tuple(self.state), batch_first=False)
        self.advance = self._advance_through_torch

    def run(self, inputs: Sequence[Array]) -> Array:
        """The outputs for whole sequences, which are contiguous and of the layer's type."""
        with torch.inference_mode():
            output, state = run(self._scan_over(inputs), str(self.scan.layer.backend))
            self.restore([each.clone() for each in state])
            return output.resolve_conj().numpy()

    def _advance_through_torch(self) -> None:
        self.output.numpy()[...] = self.run([each.numpy() for each in self.scan.inputs])

    def _scan_over(self, inputs: Sequence[Array]) -> Scan:
        own = self.scan.has_own_start
        resets = torch.tensor(self._starts(len(inputs[0]))[..., 0]).bool() if own else None
        return replace(self.scan, inputs=tuple(map(torch.tensor, inputs)), resets=resets)

    def _starts(self, steps: int) -> Array:
        return np.pad(self.starting, [(0, steps - 1), (0, 0), (0, 0)])

    def outcome(self) -> Outcome:
        return self.output, tuple(self.state)

    def is_unstarted(self) -> bool:
        return self.scan.has_own_start and bool(self.starting.all())

    def reset(self, rows: slice | Array) -> None:
        self.starting[0, rows] = 1
        for each, initial in zip(self.state, self.initial, strict=True):
            each.numpy()[rows] = initial.numpy()[rows]

    def restore(self, state: Sequence[torch.Tensor]) -> None:
        self.starting.fill(0)
        for own, given in zip(self.state, state, strict=True):
            own.numpy()[...] = given.resolve_conj().numpy()


class KernelStage(Stage):
    """Calls the kernel directly."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        traced = trace(self._scan_over([each.numpy() for each in scan.inputs]))
        if traced.draws:
            raise CompileError("a cell that is random in eval mode needs torch at every step")
        if self.output.is_complex():
            raise CompileError("a complex output needs torch at every step")
        self.forms = traced.forms
        self.state = list(flat_state(self.forms, self.state))
        self.initial = list(flat_state(self.forms, self.initial))
        flags = [torch.from_numpy(self.starting)] if scan.has_own_start else []
        self.operands = [each.detach().contiguous() for each in traced.operands]
        self.fixed = buffers_of([*self.state, *self.operands])
        self.program = compile_step(traced.step, None, target.host())
        inputs = buffers_of(each.view(1, each.shape[1], -1) for each in (*scan.inputs, *flags))
        output = _buffer(self.output.numpy())
        self.one_step = self._launch(1, inputs, output, None)
        advance = self.one_step.bound()

        def advance_and_settle() -> None:
            advance()
            self.starting.fill(0)

        self.advance = advance_and_settle if flags else advance

    def run(self, inputs: Sequence[Array]) -> Array:
        steps = len(inputs[0])
        output = np.asarray(Lease(steps, *self.output.shape[1:]))
        inputs = [*inputs, self._starts(steps)] if self.scan.has_own_start else inputs
        buffers = [number for each in inputs for number in _buffer(each)]
        self._launch(steps, buffers, _buffer(output), self.one_step).run(0, steps)
        self.starting.fill(0)
        return output

    def outcome(self) -> Outcome:
        rows = self.output.view(*self.output.shape[:2], -1)
        return restored(self.forms, (rows, tuple(self.state)))

    def restore(self, state: Sequence[torch.Tensor]) -> None:
        super().restore(flat_state(self.forms, state))

    def _launch(
        self, steps: int, inputs: list[int], output: list[int], borrow: CpuLaunch | None
    ) -> CpuLaunch:
        rows = self.starting.shape[1]
        order, threads = self.program.arrange(rows, steps, None, False, torch_threads())
        return CpuLaunch(self.program.forward, order, threads, inputs + self.fixed + output, borrow)


def _buffer(sequence: Array) -> list[int]:
    rows, width = sequence.shape[1], math.prod(sequence.shape[2:])
    return [address(sequence), rows * width, width, 1]


def make_stage(scan: Scan) -> Stage:
    if scan.layer.backend == "eager" or obstacle(scan.inputs[0]):
        return Stage(scan)
    try:
        return KernelStage(scan)
    except CompileError:
        return Stage(scan)  # whose first step warns or raises, as the layer would
