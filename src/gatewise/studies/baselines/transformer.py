"""A Transformer encoder that takes the place of a stack of recurrent layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.estimator.linear import last_steps, real_steps

# Attention is several times slower with heads narrower than a processor's vectors.
MOST_HEADS, NARROWEST_HEAD = 4, 16
# Rotary positions turn each head's features in pairs.
WIDTH_STEP = 2 * MOST_HEADS
# One block cannot relate a step to what stood beside another, so each recurrent layer becomes two.
BLOCKS_FOR_A_LAYER = 2
SLOWEST_TURN = 10_000.0

# Which earlier steps are real, (batch, steps); then each block's output at them.
Memory = tuple[Tensor, ...]


class Transformer(nn.Module):
    """Pre-norm blocks with rotary positions, about as large as the LSTM stack that they replace.

    It is called as `Stack` is, batch first. Its state is what it has read, which the next call
    attends to: that is how a forecast's decoder sees the history.

    Args:
        hidden: The widths of the LSTM stack.
        bidirectional: Attend to later steps too. Without it, attention is causal.
        span: Attend this many steps back at most, and keep the state at that length.
    """

    def __init__(
        self,
        input_size: int,
        hidden: Sequence[int],
        bidirectional: bool = False,
        dropout: float = 0.0,
        span: int | None = None,
    ) -> None:
        super().__init__()
        self.bidirectional, self.span = bidirectional, span
        self.output_size = hidden[-1] * (1 + bidirectional)
        depth, ends = BLOCKS_FOR_A_LAYER * len(hidden), input_size + self.output_size
        budget = _lstm_parameters(input_size, hidden, 1 + bidirectional)
        width, inner = _widths(budget - self.output_size, depth, ends)
        self.enter = nn.Linear(input_size, width)
        self.blocks = nn.ModuleList(_Block(width, inner, dropout) for _ in range(depth))
        self.leave = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.output_size))

    def forward(
        self,
        x: Tensor,
        state: Memory | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
        extra: Sequence[Tensor] = (),
    ) -> tuple[Tensor, Memory]:
        real = real_steps(x, lengths)
        x = self.enter(torch.where(real[..., None], torch.cat([x, *extra], dim=-1), 0))
        before, *memories = state or (x[:, :0, 0], *[x[:, :0]] * len(self.blocks))
        present = torch.cat([before > 0, real], dim=1)
        # Plain causal attention needs no mask, as padding comes last, and is then much faster.
        causal = not (self.bidirectional or self.span or state) and resets is None
        allowed = None if causal else self._allowed(present, x.shape[1], resets)[:, None]
        if resets is not None:
            episode = _episodes(resets, present)
            present = present & (episode == episode[:, -1:])
        kept = [present.to(x.dtype)]
        for block, memory in zip(self.blocks, memories, strict=True):
            x = block(x, memory, allowed)
            kept.append(torch.cat([memory, x], dim=1))
        if self.span:
            kept = [last_steps(each, self.span) for each in kept]
        return self.leave(x) * real[..., None], tuple(kept)

    def _allowed(self, present: Tensor, steps: int, resets: Tensor | None) -> Tensor:
        """(batch, new steps or 1, all steps): what each new step may attend to."""
        allowed = present[:, None]
        if resets is not None:
            episode = _episodes(resets, present)
            allowed = allowed & (episode[:, None] == episode[:, -steps:, None])
        if self.bidirectional:
            return allowed
        places = torch.arange(present.shape[1], device=present.device)
        back = places[-steps:, None] - places
        return allowed & (back >= 0) & (back <= (self.span or len(places)))


class _Block(nn.Module):
    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.heads = MOST_HEADS if width >= MOST_HEADS * NARROWEST_HEAD else 2
        self.norm = nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.merge, self.dropout = nn.Linear(width, width), nn.Dropout(dropout)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width)
        )

    def forward(self, x: Tensor, memory: Tensor, allowed: Tensor | None) -> Tensor:
        read, first = self.norm(torch.cat([memory, x], dim=1)), memory.shape[1]
        query, key, value = (
            each.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in (self.query(read[:, first:]), *self.key_value(read).chunk(2, dim=-1))
        )
        attended = functional.scaled_dot_product_attention(
            _rotated(query, first),
            _rotated(key, 0),
            value,
            attn_mask=allowed,
            is_causal=allowed is None,
        )
        x = x + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed(x))


def _episodes(resets: Tensor, present: Tensor) -> Tensor:
    """How many resets there have been by each step. Those of the memory have had none."""
    return last_steps(resets.cumsum(dim=1), present.shape[1])


def _rotated(x: Tensor, first: int) -> Tensor:
    """x: (batch, heads, steps, features), whose steps are numbered from `first`."""
    pairs = x.shape[3] // 2
    speeds = SLOWEST_TURN ** -(torch.arange(pairs, device=x.device) / pairs)
    angles = torch.arange(first, first + x.shape[2], device=x.device)[:, None] * speeds
    turns = torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(torch.view_as_complex(x.unflatten(3, (pairs, 2))) * turns).flatten(3)


def _lstm_parameters(input_size: int, hidden: Sequence[int], directions: int = 1) -> int:
    """The number of weights in a stack of LSTM layers of these widths."""
    inputs = (input_size, *(directions * width for width in hidden[:-1]))
    return sum(
        directions * 4 * width * (size + width + 1)
        for size, width in zip(inputs, hidden, strict=True)
    )


def _widths(budget: int, depth: int, ends: int) -> tuple[int, int]:
    """The widest blocks that `budget` affords, and the feed-forward width that spends the rest."""

    def inner(width: int) -> int:
        in_a_block = (budget - (ends + 3) * width) // depth
        return (in_a_block - 4 * width**2 - 9 * width) // (2 * width + 1)

    width = WIDTH_STEP
    while inner(width + WIDTH_STEP) >= 2 * (width + WIDTH_STEP):
        width += WIDTH_STEP
    return width, max(inner(width), width)
