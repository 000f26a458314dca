"""Save, seed and restore torch's random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def _default_generators() -> tuple[torch.Generator, ...]:
    """There are none for a GPU until CUDA is in use."""
    return torch.default_generator, *torch.cuda.default_generators


class RandomState:
    """Torch's default generators, as they are now."""

    def __init__(self) -> None:
        self.states = [(generator, generator.get_state()) for generator in _default_generators()]

    def changed(self) -> bool:
        return not all(torch.equal(each.get_state(), state) for each, state in self.states)

    def restore(self) -> None:
        for generator, state in self.states:
            generator.set_state(state)


def draws_numbers(work: Callable[[], object]) -> bool:
    """Whether `work` uses a default generator before it ends or fails. Other threads are unseen."""
    with _DrawWatcher() as watcher, suppress(Exception):
        work()
    return bool(watcher.drew)


class _DrawWatcher(TorchDispatchMode):
    drew = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first op would import dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags:
            defaults: tuple[Any, ...] = _default_generators()
            given = kwargs.get("generator") or defaults[0]
            self.drew |= any(given._cdata == each._cdata for each in defaults)
        return func(*args, **kwargs)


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
