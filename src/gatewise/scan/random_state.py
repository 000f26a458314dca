"""Tell whether a call drew random numbers, on whichever device, and undo the draw."""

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
