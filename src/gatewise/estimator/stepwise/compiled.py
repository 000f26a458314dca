"""One step of a network that carries a memory, as one call of a kernel."""

from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.errors import CompileError
from gatewise.estimator.memory import WithMemory
from gatewise.estimator.stepwise.carried import Carried, FunctionCell
from gatewise.estimator.stepwise.stepper import one_step
from gatewise.interface.pipeline import Arrays
from gatewise.nn import GRU, LSTM, RNN, Recurrent
from gatewise.nn.layer import copy_of
from gatewise.scan import intercept
from gatewise.scan.stream import Stream


class CompiledCarry:
    """`WithMemory.carry`. For one step of one row, torch's calls would take nearly all the time.

    `probe` is an input of that size. What does not compile, or asks for the loop, stays in torch.
    """

    def __init__(self, network: nn.Module, probe: Arrays) -> None:
        self._in_torch, self._probe = WithMemory(network, probe), probe
        layers = (m for m in network.modules() if isinstance(m, Recurrent | LSTM | GRU | RNN))
        self._may_compile = all(layer.backend != "eager" for layer in layers)
        self._blank = np.zeros((1, 1 + self._in_torch.layout.width), np.float32)
        self._kernel: Stream | None = None
        self._lock = Lock()  # streams in several threads share the kernel's buffers

    def __call__(
        self, inputs: Arrays, memory: NDArray[Any] | None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        fits = all(inputs[name].shape == each.shape for name, each in self._probe.items())
        if self._may_compile and fits:
            parts = [
                *(inputs[name] for name in self._probe),
                self._blank if memory is None else memory,
            ]
            row = np.concatenate(parts, axis=None, dtype=np.float32)
            try:
                with self._lock:
                    self._kernel = self._kernel or self._compiled()
                    result = self._kernel.step(row)
            except CompileError:
                self._may_compile = False
            else:
                split = len(result) - self._blank.size
                return result[:split].reshape(self._output_shape), result[None, split:]
        return self._in_torch.carry(inputs, memory)

    def _compiled(self) -> Stream:
        network = copy_of(self._in_torch).cpu().eval().requires_grad_(False)
        examples = {**self._probe, "memory": self._blank}
        self._output_shape = network.carry(self._probe, None)[0].shape

        def step(row: Tensor, carried: Carried) -> Tensor:
            carried.take("unused", 1)  # a cell needs a state
            parts = row.split([each.size for each in examples.values()], dim=1)
            inputs = {n: _like(x, examples[n]) for n, x in zip(examples, parts, strict=True)}
            with intercept(one_step):
                output, memory = network(**inputs)
            return torch.cat([output.reshape(1, -1), memory], dim=1)

        cell = FunctionCell(step, sum(each.size for each in examples.values()))
        return Recurrent(cell, backend="fused").stream()


def _like(values: Tensor, example: NDArray[Any]) -> Tensor:
    """Integers are the lengths, which are the same at every single step."""
    if example.dtype.kind == "i":
        return torch.tensor(example)
    values = values.reshape(example.shape)
    return values > 0 if example.dtype.kind == "b" else values
