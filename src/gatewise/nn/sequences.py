"""Check a layer's arguments once, and put them in the form that a scan takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gatewise.errors import GatewiseError
from gatewise.scan import Scan
from gatewise.scan.modes import is_observed
from gatewise.scan.state import State

Lengths = Tensor | Sequence[int] | None


@dataclass(slots=True)
class Sequences:
    """A batch with time first, however it was given."""

    inputs: tuple[Tensor, ...]
    lengths: Tensor | None
    resets: Tensor | None
    batch_first: bool

    @classmethod
    def check(
        cls, x: Tensor, lengths: Lengths, resets: Any, extra: Sequence[Tensor], batch_first: bool
    ) -> "Sequences":
        layout = "batch, time" if batch_first else "time, batch"
        inputs = (x, extra) if isinstance(extra, Tensor) else (x, *extra)
        for each in inputs:
            if not isinstance(each, Tensor):
                raise TypeError(f"A layer's inputs are tensors, not {type(each).__name__}.")
            if each.dim() < 3 or (each is not x and each.shape[:2] != x.shape[:2]):
                sizes = "" if each is x else f" = ({x.shape[0]}, {x.shape[1]}, n)"
                name = "x" if each is x else "Each of extra"
                raise GatewiseError(
                    f"{name} must be ({layout}, features){sizes}, and is {tuple(each.shape)}."
                )
        if resets is not None:
            resets = torch.as_tensor(resets, device=x.device)
            if resets.shape != x.shape[:2]:
                raise GatewiseError(
                    f"resets must be ({layout}) = {tuple(x.shape[:2])}, "
                    f"and is {tuple(resets.shape)}."
                )
            resets = (resets.t() if batch_first else resets).bool()
        inputs = tuple([each.transpose(0, 1) for each in inputs]) if batch_first else inputs
        ends = None if lengths is None else check_lengths(lengths, *inputs[0].shape[:2])
        return cls(inputs, ends, resets, batch_first)

    @property
    def rows(self) -> int:
        return self.inputs[0].shape[1]

    def as_given(self, outputs: Tensor) -> Tensor:
        return outputs.transpose(0, 1) if self.batch_first else outputs

    def scan(
        self,
        layer: nn.Module,
        suffix: str,
        cell: Callable[..., State],
        state: tuple[Tensor, ...],
        nesting: State,
        reverse: bool,
        starts_afresh: bool = False,
    ) -> Scan:
        """With `starts_afresh`, each row is reset at its first step."""
        resets = self._resets_going_back() if reverse else self.resets
        scan = Scan(layer, suffix, cell, self.inputs, state, nesting, self.lengths, resets)
        scan.reverse = reverse
        if starts_afresh:
            times, ends = self._times_and_ends()
            starts = times == (ends - 1 if reverse else torch.zeros_like(ends))
            scan.resets = starts if resets is None else resets | starts
            scan.resets_only_first = resets is None and (self.lengths is None or not reverse)
        return scan

    def _resets_going_back(self) -> Tensor | None:
        """A reset before a step parts it from the one before, which going back comes after."""
        if self.resets is None:
            return None
        times, ends = self._times_and_ends()
        return self.resets.roll(-1, 0) & (times + 1 < ends)

    def _times_and_ends(self) -> tuple[Tensor, Tensor]:
        steps, device = self.inputs[0].shape[0], self.inputs[0].device
        ends = self.lengths
        ends = torch.full((self.rows,), steps, device=device) if ends is None else ends
        return torch.arange(steps, device=device)[:, None], ends.to(device)


def check_context(context: Sequence[Tensor], rows: int) -> tuple[Tensor, ...]:
    given = (context,) if isinstance(context, Tensor) else tuple(context)
    for each in given:
        if not isinstance(each, Tensor):
            raise TypeError(f"A layer's context is tensors, not {type(each).__name__}.")
        if each.shape[:1] != (rows,):
            raise GatewiseError(
                f"Each of context must be (batch, ...) = ({rows}, ...), and is {tuple(each.shape)}."
            )
    return given


def check_lengths(lengths: Lengths, steps: int, rows: int) -> Tensor | None:
    if lengths is None:
        return None
    given = torch.as_tensor(lengths, device="cpu")
    if given.shape != (rows,):
        raise GatewiseError(f"lengths must be (batch,) = ({rows},), and is {tuple(given.shape)}.")
    whole = given.to(torch.long, copy=True)  # the backward pass may read it again
    if is_observed():  # the values may not be known yet
        return whole
    wrong = (whole != given) | (whole < 0) | (whole > steps)
    if given.dtype is torch.bool or wrong.any():
        row = int(wrong.int().argmax())
        raise GatewiseError(
            f"lengths must be whole numbers from 0 to {steps}; row {row} has {given[row].item()}."
        )
    return whole


class PackedLayout:
    """Pads a PackedSequence and packs the outputs, with one indexing op each way."""

    def __init__(self, packed: PackedSequence) -> None:
        self.packed, sizes = packed, packed.batch_sizes
        self.shape = len(sizes), int(sizes[0])
        is_present = torch.arange(self.shape[1], device="cpu") < sizes[:, None]
        times, ranks = is_present.nonzero().unbind(1)
        rows = ranks if packed.sorted_indices is None else packed.sorted_indices.cpu()[ranks]
        self.lengths = rows.bincount(minlength=self.shape[1])
        self.positions = (times * self.shape[1] + rows).to(packed.data.device)

    def pad(self, data: Tensor) -> Tensor:
        flat = data.new_zeros(self.shape[0] * self.shape[1], *data.shape[1:])
        return flat.index_copy(0, self.positions, data).unflatten(0, self.shape)

    def pack(self, outputs: Tensor) -> PackedSequence:
        return PackedSequence(
            outputs.flatten(0, 1).index_select(0, self.positions), *self.packed[1:]
        )
