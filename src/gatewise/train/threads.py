"""How many threads a run uses.

Torch's threads meet after every operation, and spin while they wait. On small operations a second
thread gains nothing, and beside a busy process it makes a run several times slower.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from gatewise.train.batches import Batch

# Threads pay from this many multiply-adds in one product, or this many weights or inputs.
LARGE_PRODUCT, LARGE_ARRAY = 40_000_000, 1_000_000


@contextmanager
def threads_for(model: nn.Module, batch: Batch) -> Iterator[None]:
    """Use one thread for a while if the work is small. Sizes decide, so that a run repeats."""
    before = torch.get_num_threads()
    if before == 1 or _is_large(model, batch.to("cpu")):
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _is_large(model: nn.Module, batch: Batch) -> bool:
    multiplied = (each for each in model.modules() if not isinstance(each, nn.Embedding))
    widest = max((w.numel() for each in multiplied for w in each.parameters(False)), default=0)
    weights = sum(weight.numel() for weight in model.parameters())
    inputs = sum(x.numel() for x in batch.inputs.values())
    product = len(batch.target) * batch.steps * widest
    return product >= LARGE_PRODUCT or max(weights, inputs) >= LARGE_ARRAY
