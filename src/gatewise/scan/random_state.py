"""Torch's default generators, which all threads share: keep a trial step off them, or seed them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode


class PrivateDraws(TorchDispatchMode):
    """Within it, this thread draws from copies of the default generators.

    It gets the numbers that it would have got, and the default generators do not move. Rewinding
    them afterwards would instead repeat whatever another thread had drawn meanwhile.
    Under `torch.jit.trace` it does nothing.

    Attributes:
        drawn: Each op that drew, with its arguments.
    """

    def __init__(self) -> None:
        self.drawn: list[tuple[Any, list[Any], dict[str, Any]]] = []
        self._copies: dict[torch.Generator, torch.Generator] = {}

    # Torch's own versions of these two also set flags that all threads share.
    def __enter__(self) -> Self:
        # Under any dispatch mode, `torch.jit.trace` records a convolution as a constant.
        if not torch._C._is_tracing():
            _push_mode(self)
        return self

    def __exit__(self, *error: object) -> None:
        if not torch._C._is_tracing():
            _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first op would import dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A function mode, such as the tracer, must see no more calls than it would without this.
        with torch._C.DisableTorchFunction():
            return self._call(func, args, kwargs or {})

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        if (op := _taking_a_generator(func)) is None:
            with self:  # in inference mode, an op such as `dropout` arrives whole
                result = _in_parts(func, *args, **kwargs)
            return func(*args, **kwargs) if result is NotImplemented else result
        if (shared := _shared_generator(args, kwargs)) is None:
            return func(*args, **kwargs)
        if shared not in self._copies:
            self._copies[shared] = shared.clone_state()
        args = [each for each in args if not isinstance(each, torch.Generator)]
        self.drawn.append((func, args, kwargs))
        return op(*args, **kwargs | {"generator": self._copies[shared]})

    @torch.no_grad()
    def spend(self) -> None:
        """For a caller that keeps the numbers: move the default generators past them."""
        if all(torch.equal(a.get_state(), b.get_state()) for a, b in self._copies.items()):
            return  # the same numbers have been drawn again since
        for func, args, kwargs in self.drawn:
            func(*[each.clone() if isinstance(each, Tensor) else each for each in args], **kwargs)


@cache
def _taking_a_generator(op: Any) -> Any:
    """The overload of `op` that has the same arguments and a generator, or None."""

    def arguments(overload: Any) -> dict[str, str]:
        return {each.name: str(each.type) for each in overload._schema.arguments}

    wanted = arguments(op) | {"generator": "Optional[Generator]"}
    overloads = (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())
    return next((each for each in overloads if arguments(each) == wanted), None)


def _in_parts(op: Any, *args: Any, **kwargs: Any) -> Any:
    """The result of `op` through ops that take a generator, or else `NotImplemented`."""
    if op is not torch.ops.aten.native_dropout.default:
        return op.decompose(*args, **kwargs)
    x, rate, train = args
    if train is False or not 0 < rate < 1:
        return NotImplemented
    if x.is_cuda:
        result, mask = torch._fused_dropout(x, 1 - rate)
        return result, mask.bool()
    mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - rate)
    return x * mask * (1 / (1 - rate)), mask


def _shared_generator(args: Any, kwargs: dict[str, Any]) -> torch.Generator | None:
    """The default generator from which a call would draw, or None if it has one of its own."""
    given = [*args, *kwargs.values()]
    devices = (each.device for each in given if isinstance(each, Tensor))
    device = kwargs.get("device") or next(devices, torch.device("cpu"))
    default: Any = torch.default_generator
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        default = torch.cuda.default_generators[index]
    elif device.type != "cpu":
        return None
    chosen: Any = next((each for each in given if isinstance(each, torch.Generator)), default)
    return default if chosen._cdata == default._cdata else None


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Fix the random numbers of the CPU and of `device`, and then give the caller's back.

    `torch.manual_seed` will not do: it seeds every GPU, even one that is not yet in use.
    """
    others = [device] if device.type in ("cuda", "mps", "xpu") else []
    with torch.random.fork_rng(others, device_type=device.type if others else "cpu"):
        torch.default_generator.manual_seed(seed)
        for each in others:
            fresh = torch.Generator(each).manual_seed(seed)
            torch.get_device_module(each).set_rng_state(fresh.get_state(), each)
        yield
