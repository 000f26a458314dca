"""Show torch's exporter other formulas for the ops that it lacks, or that it writes inexactly.

`backends/onnx/cells.py` has the same expm1, log1p and log_sigmoid for a cell that was compiled.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gatewise.scan.tracer import identify

WHOLE = (torch.int64, torch.int32, torch.uint8, torch.bool)


def expm1(input: Tensor) -> Tensor:
    return (input * 0.5).tanh() * (input.exp() + 1)


def log1p(input: Tensor) -> Tensor:
    total = input + 1
    return total.log() + torch.where(input.abs() < 1, (input - (total - 1)) / total, 0)


def log_sigmoid(input: Tensor) -> Tensor:
    """Torch writes the log of a sigmoid, and ONNX Runtime's sigmoid is 0 from about -18 down."""
    return -torch.nn.functional.softplus(-input)


def cumprod(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    places = torch.arange(input.shape[dim])
    factors = input.to(dtype or input.dtype).transpose(dim, -1).unsqueeze(-2)
    return torch.where(places <= places[:, None], factors, 1).prod(-1).transpose(dim, -1)


def linspace(start: Any, end: Any, steps: Any, **options: Any) -> Tensor:
    """Torch divides by `steps - 1`, which gives NaN for one step."""
    places = torch.arange(steps)
    offsets = (end - start) * places / places[-1:].clamp(min=1)
    return (start + offsets).to(options.get("dtype") or torch.float32)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Torch takes every size of the result for fixed, even a length that varies."""
    shape, dim = tuple(input.shape), dim % input.dim()
    return input.reshape(*shape[:dim], *sizes, *shape[dim + 1 :])


def multi_head_attention_forward(
    q: Tensor, k: Tensor, v: Tensor, *args: Any, **options: Any
) -> Any:
    """Where the keys are the values, torch would project both at once, and call `unflatten`."""
    return torch.nn.functional.multi_head_attention_forward(q, k, v.clone(), *args, **options)


FORMULAS: dict[str, Callable[..., Any]] = {
    "expm1": expm1,
    "log1p": log1p,
    "log_sigmoid": log_sigmoid,
    "cumprod": cumprod,
    "linspace": linspace,
    "unflatten": unflatten,
    "multi_head_attention_forward": multi_head_attention_forward,
    "mT": lambda x: x.transpose(-2, -1),
}


class WithExactOps(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, in_place = identify(func)
        formula = FORMULAS.get(name.removeprefix("special_"), func)
        result = formula(*args, **kwargs or {})
        takes_whole = len(args) == 1 and not kwargs and getattr(args[0], "dtype", None) in WHOLE
        gives_real = takes_whole and isinstance(result, Tensor) and result.is_floating_point()
        if gives_real and result.dim() == args[0].dim():  # unlike `zeros(n)`
            return formula(args[0].to(result.dtype))  # ONNX's `Sin` and its like take no integers
        return args[0].copy_(result) if in_place and formula is not func else result
