"""ONNX has no complex arithmetic, so torch's exporter is shown only real and imaginary parts."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from gatewise.scan.complex_rules import Pair
from gatewise.scan.complex_values import ComplexValues, is_complex_call
from gatewise.scan.state import flatten
from gatewise.scan.tracer import DESCRIBES, identify
from gatewise.scan.values import Unsupported

FILLS = ("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones")


class InRealNumbers(TorchFunctionMode):
    """Complex ops still run, but no real result comes from one, so the exporter drops them."""

    def __init__(self) -> None:
        super().__init__()
        self.values = ComplexValues()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        (name, _), options = identify(func), kwargs or {}
        arguments = flatten((args, list(options.values())))
        if name == "data" and len(args) == 1 and not args[0].requires_grad:
            return args[0]  # or the exporter would miss what is written through it
        if name in ("shape", "size"):
            return func(self._real_part(args[0]), *args[1:], **options)
        if name in DESCRIBES or not is_complex_call(name, arguments):
            return func(*args, **options)
        if name in FILLS:
            real = func(*map(self._real_part, args), **options | {"dtype": torch.float32})
            return self.values.bind(func(*args, **options), Pair(real))
        for weight in (x for x in arguments if isinstance(x, Parameter) and x.is_complex()):
            numbers = weight.numpy(force=True)
            self.values.bind(weight, Pair(torch.tensor(numbers.real), torch.tensor(numbers.imag)))
        try:
            return self.values.translate(nullcontext(), func, name, args, options)
        except Unsupported:
            return func(*args, **options)  # which the exporter refuses, if an output needs it

    def _real_part(self, value: Any) -> Any:
        return self.values.parts(value).filled().re if id(value) in self.values.pairs else value
