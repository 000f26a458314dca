"""A network's state as one row of numbers, which a stream or an exported file can carry."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.nn import Recurrent
from gatewise.pipelines.base import Arrays
from gatewise.scan.state import flatten, unflatten
from gatewise.train.batches import as_tensor
from gatewise.train.objective import device_of


class Carrying(nn.Module):
    """Wraps a network that takes `state=` and gives (output, state).

    The memory's first column says whether the row has begun, so zeros are a fresh start.
    """

    def __init__(self, module: nn.Module, probe: Arrays) -> None:
        super().__init__()
        self.module = module
        with torch.no_grad():
            self.nesting = module(**self._tensors(probe))[1]
        self.shapes = [each.shape[1:] for each in flatten(self.nesting)]
        self.widths = [1, *(shape.numel() for shape in self.shapes)]
        layers = (each for each in module.modules() if isinstance(each, Recurrent))
        self.has_own_start = any(layer.has_own_start for layer in layers)

    def forward(self, memory: Tensor, **inputs: Tensor) -> tuple[Tensor, Tensor]:
        begun, *parts = memory.split(self.widths, dim=1)
        if self.has_own_start:
            steps = next(iter(inputs.values())).shape[1]
            starts = (torch.arange(steps, device=memory.device) == 0) & (begun == 0)
            inputs["resets"] = inputs["resets"] | starts if "resets" in inputs else starts
        state = [part.reshape(-1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]
        output, final = self.module(**inputs, state=unflatten(state, self.nesting))
        parts = [torch.ones_like(begun), *(each.flatten(1) for each in flatten(final))]
        return output, torch.cat(parts, dim=1)

    def carry(
        self, inputs: Arrays, memory: NDArray[Any] | None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """`forward` on arrays. No memory is a fresh start."""
        self.eval()
        if memory is None:
            memory = np.zeros((len(next(iter(inputs.values()))), sum(self.widths)), np.float32)
        with torch.no_grad():
            output, new_memory = self(**self._tensors({**inputs, "memory": memory}))
        return output.cpu().numpy(), new_memory.cpu().numpy()

    def _tensors(self, arrays: Arrays) -> dict[str, Tensor]:
        return {name: as_tensor(each, device_of(self.module)) for name, each in arrays.items()}
