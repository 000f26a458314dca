"""Show torch's exporter other formulas for the ops that it lacks, or writes with lost digits.

`backends/onnx/cells.py` has the same formulas for a cell that the compiler traced.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gatewise.scan.tracer import identify


def expm1(input: Tensor) -> Tensor:
    return (input * 0.5).tanh() * (input.exp() + 1)


def log1p(input: Tensor) -> Tensor:
    total = input + 1
    return total.log() + torch.where(input.abs() < 1, (input - (total - 1)) / total, 0)


def log_sigmoid(input: Tensor) -> Tensor:
    """Torch writes the log of a sigmoid, and ONNX Runtime's sigmoid is 0 from about -18 down."""
    return -torch.nn.functional.softplus(-input)


FORMULAS = {formula.__name__: formula for formula in (expm1, log1p, log_sigmoid)}


class WithExactOps(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, in_place = identify(func)
        formula = FORMULAS.get(name.removeprefix("special_"), func)
        result = formula(*args, **kwargs or {})
        return args[0].copy_(result) if in_place and formula is not func else result
