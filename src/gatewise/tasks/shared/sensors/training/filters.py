"""Fixed convolutions at many scales, which describe a sequence beside the recurrent layers.

As in MiniRocket (Dempster, Schmidt and Webb, 2021), nothing in them is trained. A feature is the
share of the time that a filter's response is above one of its thresholds.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.arrays import Floats, Ints, length_buckets, offsets_of
from gatewise.estimator.linear import real_steps
from gatewise.nn import Recurrent

SCALES, TAPS, THRESHOLDS = 16, 9, 4
SIDE = TAPS // 2
# The widest filter covers this share of a usual sequence.
REACH = 0.9
# The shares of the filters that respond to a shape, to its changes, and to its level too.
KINDS = (0.4, 0.4, 0.2)
MOST_CHANNELS_MIXED = 9
# The deviation of the offset at which half of the filters see a sequence, against the zeros beyond
# its ends. It lets them tell where those are, and so how long it is.
EDGE = 2.0
# A threshold is a ramp this wide, against the responses' spread, so rounding never flips a feature.
SOFTNESS = 0.1
RESPONSES_SAMPLED = 2048
# To be compared with each other, runs are described by so many filters, on their first steps.
DESCRIBING, STEPS_DESCRIBED, RUNS_SAMPLED, SAMPLES_AT_ONCE = 64, 4096, 64, 2**15


class FilterBank(nn.Module):
    """(batch, steps, segment, channels) to (batch, `size`) features, each from -1 to 1.

    Args:
        count: About how many filters there are.
        span: The usual length of a sequence, in samples.
    """

    def __init__(self, channels: int, count: int, span: int, segment: int) -> None:
        super().__init__()
        widest, each = max(1, REACH * (span - 1) / (TAPS - 1)), -(-count // SCALES)
        self.dilations: list[int] = np.geomspace(1, widest, SCALES).round().astype(int).tolist()
        self.channels, self.segment, self.size = channels, segment, SCALES * THRESHOLDS * each
        self.kernels = nn.Buffer(torch.zeros(SCALES, each, channels + 1, TAPS))
        self.slopes = nn.Buffer(torch.zeros(SCALES, THRESHOLDS, each))
        self.offsets = nn.Buffer(torch.zeros(SCALES, THRESHOLDS, each))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        x, real = self._masked(x, lengths)
        features = []
        for scale in range(SCALES):
            responses = self._responses(x, scale)
            for slope, offset in zip(self.slopes[scale], self.offsets[scale], strict=True):
                above = torch.addcmul(offset[:, None], responses, slope[:, None]).clamp(-1, 1)
                features.append((above @ real[..., None])[..., 0])
        # Most terms are whole numbers until this division, so a long sum gathers little rounding.
        return torch.cat(features, dim=1) / real.sum(dim=1, keepdim=True).clamp(min=1)

    def draw(self, x: Tensor, lengths: Tensor, rng: np.random.Generator) -> None:
        """Choose the filters at random, with thresholds spread over their responses to `x`."""
        each = self.kernels.shape[1]
        kernels = _random_kernels(SCALES * each, self.channels, rng)
        self.kernels.copy_(torch.as_tensor(kernels).view_as(self.kernels))
        x, real = self._masked(x, lengths)
        rows, steps = real.nonzero()[rng.integers(int(real.sum()), size=RESPONSES_SAMPLED)].T
        for scale in range(SCALES):
            ordered = self._responses(x, scale)[rows, :, steps].sort(dim=0).values
            levels = (np.arange(THRESHOLDS)[:, None] + rng.random((THRESHOLDS, each))) / THRESHOLDS
            places = torch.as_tensor(levels * RESPONSES_SAMPLED, device=x.device).long()
            thresholds = ordered.gather(0, places)
            spread = (ordered[:, None] - thresholds).abs().median(dim=0).values
            self.slopes[scale] = 1 / (SOFTNESS * spread + 1e-4 * (1 + ordered.std(dim=0)))
            self.offsets[scale] = -thresholds * self.slopes[scale]

    def running_form(self) -> nn.Module:
        return _RunningFilters(self)

    def _masked(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`x` and a channel of ones, with time last and zeros for padding; and the real samples."""
        x = x[..., : self.channels].flatten(1, 2)
        real = real_steps(x, lengths * self.segment)
        x = torch.where(real[..., None], functional.pad(x, (0, 1), value=1.0), 0.0)
        return x.transpose(1, 2), real.to(x.dtype)

    def _responses(self, x: Tensor, scale: int) -> Tensor:
        dilation = self.dilations[scale]
        return functional.conv1d(x, self.kernels[scale], padding=SIDE * dilation, dilation=dilation)


def described(columns: Sequence[Floats], lengths: Ints) -> Floats:
    """A small bank's features of runs that are laid end to end."""
    starts, lengths = offsets_of(lengths), lengths.clip(max=STEPS_DESCRIBED)

    def padded(runs: Ints) -> tuple[Tensor, Tensor]:
        steps = starts[runs, None] + np.arange(lengths[runs].max())
        x = np.stack([each.take(steps, mode="clip") for each in columns], -1, dtype=np.float32)
        return torch.from_numpy(x[:, :, None]), torch.from_numpy(lengths[runs])

    rng = np.random.default_rng(0)
    bank = FilterBank(len(columns), DESCRIBING, int(np.median(lengths)), segment=1)
    bank.draw(*padded(rng.permutation(len(lengths))[:RUNS_SAMPLED]), rng)
    features = np.empty((len(lengths), bank.size), np.float32)
    for runs in length_buckets(lengths, SAMPLES_AT_ONCE):
        features[runs] = bank(*padded(runs)).numpy()
    return features


class _FilterCell(nn.Module):
    """Takes a segment, and gives the bank's features of the sequence so far."""

    def __init__(self, bank: FilterBank) -> None:
        super().__init__()
        self.bank, self.kept = bank, (TAPS - 1) * max(bank.dilations)
        self.state_sizes = (self.kept * (bank.channels + 1), bank.size, 1)
        # The same tensors at every position, so that an export holds each once.
        self.kernels = bank.kernels.transpose(2, 3).flatten(2).unbind()
        self.slopes = [each.unbind() for each in bank.slopes]
        self.offsets = [each.unbind() for each in bank.offsets]

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        bank, (history, sums, count) = self.bank, state
        x = x.view(len(x), bank.segment, bank.channels)
        x = torch.cat([x, torch.ones_like(x[..., :1])], dim=2)
        samples = torch.cat([history.view(len(x), self.kept, -1), x], dim=1)
        padded = functional.pad(samples, (0, 0, 0, self.kept // 2))
        # A filter that has come to lie wholly in the past is summed for good. One that reaches
        # beyond the last sample will respond otherwise once there are more.
        settled, unsettled = [], []
        for scale, dilation in enumerate(bank.dilations):
            first = self.kept - SIDE * dilation
            settled.append(self._sum(padded, scale, first, bank.segment))
            # In pieces, which keeps a device's stack small.
            starts = range(first + bank.segment, samples.shape[1], dilation)
            unsettled.append(
                reduce(torch.add, (self._sum(padded, scale, n, dilation) for n in starts))
            )
        sums, count = sums + torch.cat(settled, dim=1), count + bank.segment
        history = samples[:, bank.segment :].flatten(1)
        return (sums + torch.cat(unsettled, dim=1)) / count, (history, sums, count)

    def _sum(self, samples: Tensor, scale: int, first: int, count: int) -> Tensor:
        """One scale's features, summed over those of `count` samples from `first` that exist."""
        starts = first + (np.arange(TAPS) - SIDE) * self.bank.dilations[scale]
        taps = torch.cat([samples[:, start : start + count] for start in starts.tolist()], dim=2)
        responses = functional.linear(taps, self.kernels[scale])
        real, sums = samples[:, first : first + count, -1:], []
        for slope, offset in zip(self.slopes[scale], self.offsets[scale], strict=True):
            sums.append(((responses * slope + offset).clamp(-1, 1) * real).sum(dim=1))
        return torch.cat(sums, dim=1)


class _RunningFilters(nn.Module):
    def __init__(self, bank: FilterBank) -> None:
        super().__init__()
        self.channels, self.running = bank.channels, Recurrent(_FilterCell(bank), batch_first=True)

    def forward(self, x: Tensor, lengths: Any = None) -> Tensor:
        return self.running(x[..., : self.channels].flatten(2))[0][:, -1]


def _random_kernels(count: int, channels: int, rng: np.random.Generator) -> Any:
    """(count, channels + 1, TAPS). Each mixes a few of the channels."""
    drawn = rng.normal(size=(count, channels, TAPS))
    shapes = drawn - drawn.mean(axis=2, keepdims=True)
    changes = np.diff(drawn[..., 1:], prepend=0, append=0)
    kernels = np.choose(rng.choice(len(KINDS), (count, 1, 1), p=KINDS), [shapes, changes, drawn])
    mixed = (min(channels, MOST_CHANNELS_MIXED) + 1) ** rng.random((count, 1, 1))
    kernels *= rng.random((count, channels, 1)).argsort(axis=1) < np.floor(mixed)
    offsets = rng.normal(0, EDGE, (count, 1, 1)) * rng.integers(2, size=(count, 1, 1))
    return np.concatenate([kernels, kernels.sum(axis=1, keepdims=True) * offsets], axis=1)
