"""From a layer's outputs to one vector a sequence. Padding never takes part."""

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.nn.sequences import Lengths, check_lengths

MERGES = ("concat", "sum", "mean")
POOLS = ("last", "mean", "max", "attention")


def check_merge(merge: str) -> str:
    if merge not in MERGES:
        raise GatewiseError(f"merge must be one of {', '.join(MERGES)}, not {merge!r}.")
    return merge


def merge_directions(outputs: Tensor, merge: str = "concat", dim: int = -1) -> Tensor:
    """Join the two halves of a bidirectional layer's outputs by "concat", "sum" or "mean"."""
    if check_merge(merge) == "concat":
        return outputs
    ahead, back = outputs.chunk(2, dim)
    return ahead + back if merge == "sum" else (ahead + back) / 2


def final_output(
    outputs: Tensor, lengths: Lengths = None, bidirectional: bool = False, batch_first: bool = False
) -> Tensor:
    """Each row's output after all its steps, as (batch, n); zeros for a row of length 0.

    `outputs[-1]` is not that: it is padding for a short row, and the reverse direction has then
    read just one step. With `bidirectional`, the directions must be concatenated.
    """
    outputs = outputs if batch_first else outputs.transpose(0, 1)
    ends = check_lengths(lengths, outputs.shape[1], outputs.shape[0])
    if ends is None:
        last = outputs[:, -1]
    else:
        ends = ends.to(outputs.device)[:, None]
        index = (ends - 1).clamp(min=0)[..., None].expand(-1, 1, outputs.shape[2])
        last = outputs.gather(1, index)[:, 0]
    if bidirectional:
        last = torch.cat([last.chunk(2, dim=1)[0], outputs[:, 0].chunk(2, dim=1)[1]], dim=1)
    return last if ends is None else torch.where(ends > 0, last, 0)


class Pool(nn.Module):
    """Pools (time, batch, size) to (batch, size). A row of length 0 gives zeros.

    Args:
        kind: "last" (see `final_output`), "mean", "max", or "attention": a mean whose weights
            are a softmax over a learned score for each step.
        size: The width of the outputs.
        bidirectional: The outputs are two directions, concatenated.
        batch_first: The outputs are (batch, time, size).
    """

    def __init__(
        self, kind: str, size: int, bidirectional: bool = False, batch_first: bool = False
    ) -> None:
        super().__init__()
        if kind not in POOLS:
            raise GatewiseError(f"Pooling must be one of {', '.join(POOLS)}, not {kind!r}.")
        self.kind, self.bidirectional, self.batch_first = kind, bidirectional, batch_first
        self.size = size
        if kind == "attention":
            self.score = nn.Linear(size, 1, bias=False)

    def forward(self, outputs: Tensor, lengths: Lengths = None) -> Tensor:
        if self.kind == "last":
            return final_output(outputs, lengths, self.bidirectional, self.batch_first)
        outputs = outputs if self.batch_first else outputs.transpose(0, 1)
        ends = check_lengths(lengths, outputs.shape[1], outputs.shape[0])
        if ends is None:
            return self._pool(outputs)
        ends = ends.to(outputs.device)[:, None]
        present = (torch.arange(outputs.shape[1], device=outputs.device) < ends)[..., None]
        lowest = torch.finfo(outputs.dtype).min
        outputs = torch.where(present, outputs, lowest if self.kind == "max" else 0)
        if self.kind == "mean":
            return outputs.sum(1) / ends.clamp(min=1)
        if self.kind == "max":
            return torch.where(ends > 0, self._pool(outputs), 0)
        return (torch.where(present, self.score(outputs), lowest).softmax(1) * outputs).sum(1)

    def _pool(self, outputs: Tensor) -> Tensor:
        if self.kind == "attention":
            return (self.score(outputs).softmax(1) * outputs).sum(1)
        # Unlike amax, max sends the gradient back by index, with no pass over every step.
        return outputs.mean(1) if self.kind == "mean" else outputs.max(1).values

    def extra_repr(self) -> str:
        return repr(self.kind)
