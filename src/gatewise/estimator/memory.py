"""A network's state as one row of numbers, which a stream or an exported file can carry."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.estimator.runner import predicting
from gatewise.interface.pipeline import Arrays
from gatewise.nn import Recurrent
from gatewise.scan.state import State, flatten, map_state, unflatten
from gatewise.train.batches import as_tensor
from gatewise.train.objective import device_of


class StateLayout:
    """Where each part of a state lies in a row. Parts may be nested, of any shape, and complex."""

    def __init__(self, sample: State) -> None:
        parts = flatten(sample)
        self.nesting = map_state(lambda _: None, sample)
        self.is_complex = [part.is_complex() for part in parts]
        self.shapes = [as_real(part).shape[1:] for part in parts]
        self.widths = [shape.numel() for shape in self.shapes]
        self.width = sum(self.widths)

    def pack(self, state: State) -> Tensor:
        """(batch, width)."""
        return torch.cat([as_real(part).flatten(1) for part in flatten(state)], dim=1)

    def unpack(self, rows: Tensor) -> State:
        pieces = zip(rows.split(self.widths, dim=1), self.shapes, strict=True)
        parts = [piece.reshape(-1, *shape) for piece, shape in pieces]
        pairs = zip(parts, self.is_complex, strict=True)
        parts = [torch.complex(*x.unbind(-1)) if is_complex else x for x, is_complex in pairs]
        return unflatten(parts, self.nesting)


def as_real(part: Tensor) -> Tensor:
    return torch.view_as_real(part) if part.is_complex() else part


def has_own_start(network: nn.Module) -> bool:
    """Whether some cell makes its own first state, which only a reset asks for."""
    return any(isinstance(each, Recurrent) and each.has_own_start for each in network.modules())


def at_first_step(rows: Tensor, steps: int) -> Tensor:
    """(batch, steps) resets, at the first step of the rows that `rows`, (batch, 1), marks."""
    return (torch.arange(steps, device=rows.device) == 0) & rows


class WithMemory(nn.Module):
    """Wraps a network that takes `state=` and gives (output, state).

    The memory's first column says whether the row has begun, so zeros are a fresh start.
    """

    def __init__(self, module: nn.Module, probe: Arrays) -> None:
        super().__init__()
        self.module = module
        with torch.no_grad():
            self.layout = StateLayout(module(**self._tensors(probe))[1])
        self.has_own_start = has_own_start(module)

    def forward(self, memory: Tensor, **inputs: Tensor) -> tuple[Tensor, Tensor]:
        begun, state = memory.split([1, self.layout.width], dim=1)
        if self.has_own_start:
            starts = at_first_step(begun == 0, next(iter(inputs.values())).shape[1])
            inputs["resets"] = inputs["resets"] | starts if "resets" in inputs else starts
        output, final = self.module(**inputs, state=self.layout.unpack(state))
        return output, torch.cat([torch.ones_like(begun), self.layout.pack(final)], dim=1)

    def carry(
        self, inputs: Arrays, memory: NDArray[Any] | None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """`forward` on arrays. No memory is a fresh start."""
        self.eval()
        if memory is None:
            memory = np.zeros((len(next(iter(inputs.values()))), 1 + self.layout.width), np.float32)
        with predicting(device_of(self.module)):
            output, new_memory = self(**self._tensors({**inputs, "memory": memory}))
        return output.cpu().numpy(), new_memory.cpu().numpy()

    def _tensors(self, arrays: Arrays) -> dict[str, Tensor]:
        return {name: as_tensor(each, device_of(self.module)) for name, each in arrays.items()}
