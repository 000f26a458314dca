"""Save, seed and restore torch's random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class RandomState:
    """Torch's default generators, as they are now."""

    def __init__(self) -> None:
        # There are no GPU generators until CUDA is in use.
        generators = (torch.default_generator, *torch.cuda.default_generators)
        self.states = [(generator, generator.get_state()) for generator in generators]

    def changed(self) -> bool:
        return not all(torch.equal(each.get_state(), state) for each, state in self.states)

    def restore(self) -> None:
        for generator, state in self.states:
            generator.set_state(state)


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
