"""The layer that `--pool` asks for."""

import torch
from torch import Tensor, nn

from gatewise.nn import Pool

SEVERAL = ("last", "mean", "max")


class _SideBySide(nn.ModuleList):
    def forward(self, outputs: Tensor, lengths: Tensor) -> Tensor:
        return torch.cat([pool(outputs, lengths) for pool in self], dim=-1)


def pooling(kind: str, size: int, bidirectional: bool) -> tuple[nn.Module, int]:
    """The layer, batch first, and the width of its output."""
    if kind != "several":
        return Pool(kind, size, bidirectional, batch_first=True), size
    pools = [Pool(each, size, bidirectional, batch_first=True) for each in SEVERAL]
    return _SideBySide(pools), size * len(pools)
