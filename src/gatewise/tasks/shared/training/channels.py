"""The learned half of numeric preparation: a scale and shift, and embeddings of categories."""

from collections.abc import Sequence
from itertools import chain, repeat

import torch
from torch import Tensor, nn

WIDEST_EMBEDDING = 8


class Channels(nn.Module):
    """Turns what `Preparation.transform` gives, numbers and then codes, into features.

    Code 0, a missing or new category, is always the zero vector. The last `derived` channels,
    which follow the codes, pass unchanged. The codes that were `added` to each category after
    training do not widen its embedding.
    """

    def __init__(
        self,
        numbers: int,
        category_sizes: Sequence[int] = (),
        affine: bool = False,
        derived: int = 0,
        added: Sequence[int] = (),
    ):
        super().__init__()
        self.numbers, self.derived = numbers, derived
        self.affine = affine and numbers > 0
        if self.affine:
            self.scale = nn.Parameter(torch.ones(numbers))
            self.shift = nn.Parameter(torch.zeros(numbers))
        sizes = zip(category_sizes, chain(added, repeat(0)), strict=False)
        widths = [min(WIDEST_EMBEDDING, (size - more + 1) // 2) for size, more in sizes]
        self.embeddings = nn.ModuleList(
            nn.Embedding(size, width, padding_idx=0)
            for size, width in zip(category_sizes, widths, strict=True)
        )
        # A rare category then starts close to "unknown", not as loud noise.
        for weight in self.embeddings.parameters():
            weight.data.mul_(0.1)
        self.output_size = numbers + sum(widths) + derived

    def forward(self, prepared: Tensor) -> Tensor:
        """(..., numbers + categories + derived) to (..., output_size)."""
        numbers = prepared[..., : self.numbers]
        if self.affine:
            numbers = numbers * self.scale + self.shift
        parts = [numbers] if self.numbers or not self.embeddings else []
        for position, embedding in enumerate(self.embeddings, self.numbers):
            parts.append(embedding(prepared[..., position].long()))
        if self.derived:
            parts.append(prepared[..., -self.derived :])
        return torch.cat(parts, dim=-1)
