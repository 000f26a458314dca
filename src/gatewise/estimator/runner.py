"""A torch network as a pipeline sees it: NumPy in, NumPy out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from gatewise.interface.pipeline import Arrays
from gatewise.train.batches import as_tensor
from gatewise.train.objective import device_of

# Loose enough for another processor's rounding, and far below the effect of a changed equation.
PROBE_TOLERANCE = 2e-4
_CUDNN_FLAGS = RLock()  # all threads share them


def predicting(device: torch.device) -> AbstractContextManager[None]:
    """No gradients, and no TF32, with which cuDNN's answer would depend on the rest of a batch."""
    return _without_tf32() if device.type == "cuda" else torch.no_grad()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Torch has one flag and two newer ones, and refuses to read the first if they disagree."""
    cudnn: Any = torch.backends.cudnn
    with _CUDNN_FLAGS, torch.no_grad():
        before = cudnn.rnn.fp32_precision, cudnn.conv.fp32_precision
        try:
            cudnn.allow_tf32 = False
            yield
        finally:
            cudnn.allow_tf32 = before == ("tf32", "tf32")
            cudnn.rnn.fp32_precision, cudnn.conv.fp32_precision = before


@dataclass(frozen=True)
class TorchRunner:
    network: nn.Module

    def __call__(self, inputs: Arrays) -> NDArray[Any]:
        device = device_of(self.network)
        if self.network.training:
            self.network.eval()
        with predicting(device):
            result = self.network(**{name: as_tensor(x, device) for name, x in inputs.items()})
        return (result[0] if isinstance(result, tuple) else result).cpu().numpy()

    def reproduces(self, inputs: Arrays, expected: NDArray[Any]) -> bool:
        output = self(inputs)
        largest = np.abs(expected).max(initial=1e-3, where=np.isfinite(expected))
        return output.shape == expected.shape and np.allclose(
            output, expected, rtol=0, atol=PROBE_TOLERANCE * largest, equal_nan=True
        )
