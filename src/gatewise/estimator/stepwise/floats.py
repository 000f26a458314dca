"""Let the code around a cell be traced too."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class InFloats(TorchFunctionMode):
    """A graph has neither integers nor empty tensors, which the code around a cell may use."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.long and args[0].is_floating_point():
            return args[0].sign() * args[0].abs().floor()
        if func is nn.functional.embedding:
            codes, table = args[:2]
            one_hot = codes[..., None] == torch.arange(float(len(table)))
            return nn.functional.linear(one_hot.float(), table.t())
        if func is torch.as_tensor and isinstance(args[0], Tensor):
            return args[0].to(kwargs["dtype"]) if kwargs and kwargs.get("dtype") else args[0]
        if func is Tensor.__getitem__ and _is_plain(args[1]):
            blank = torch.empty(args[0].shape)[args[1]]
            if not blank.numel():
                return blank
        if func is torch.cat:
            args = ([part for part in args[0] if part.numel()] or args[0], *args[1:])
        return func(*args, **(kwargs or {}))


def _is_plain(index: Any) -> bool:
    return not any(isinstance(x, Tensor) for x in (index if isinstance(index, tuple) else [index]))
