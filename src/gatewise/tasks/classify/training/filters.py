"""Fixed convolutions at many scales, which describe a sequence beside the recurrent layers.

As in MiniRocket (Dempster, Schmidt and Webb, 2021), nothing in them is trained. A feature is the
share of the time that a filter's response is above one of its thresholds.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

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
        left = (lengths[:, None] * self.segment - 1) - torch.arange(x.shape[2], device=x.device)
        features = []
        for scale, dilation in enumerate(self.dilations):
            # Where a filter reaches past the end, one position stands for each `dilation`. A
            # device can then answer at every step, from a few more responses.
            spaced = torch.where(left % dilation == 0, float(dilation), 0.0)
            weights = torch.where(left < SIDE * dilation, spaced, 1.0) * real
            weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1)
            responses = self._responses(x, scale)
            for slope, offset in zip(self.slopes[scale], self.offsets[scale], strict=True):
                above = torch.addcmul(offset[:, None], responses, slope[:, None]).clamp(-1, 1)
                features.append((above @ weights[..., None])[..., 0])
        return torch.cat(features, dim=1)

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


class _FilterCell(nn.Module):
    """Takes a segment, and gives the bank's features of the sequence so far."""

    def __init__(self, bank: FilterBank) -> None:
        super().__init__()
        self.bank, self.kept = bank, (TAPS - 1) * max(bank.dilations)
        self.state_sizes = (self.kept * (bank.channels + 1), bank.size, SCALES)
        # The same tensors at every position, so that an export holds each once.
        self.kernels = bank.kernels.transpose(2, 3).flatten(2).unbind()
        self.slopes, self.offsets = (x.flatten(1).unbind() for x in (bank.slopes, bank.offsets))

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        bank, (history, sums, counts) = self.bank, state
        x = x.view(len(x), bank.segment, bank.channels)
        x = torch.cat([x, torch.ones_like(x[..., :1])], dim=2)
        samples = torch.cat([history.view(len(x), self.kept, -1), x], dim=1)
        features, new_sums, new_counts = [], [], []
        for scale, dilation in enumerate(bank.dilations):
            # Filters that now lie wholly in the past are summed for good. The rest are redone.
            total, count = sums.chunk(SCALES, dim=1)[scale], counts[:, scale, None]
            for behind in range(SIDE * dilation, SIDE * dilation + bank.segment):
                above, real = self._at(samples, scale, behind)
                total, count = total + above * real, count + real
            new_sums.append(total)
            new_counts.append(count)
            for behind in range(0, SIDE * dilation, dilation):
                above, real = self._at(samples, scale, behind)
                total, count = total + above * (dilation * real), count + dilation * real
            features.append(total / count)
        history = samples[:, bank.segment :].flatten(1)
        return torch.cat(features, 1), (history, torch.cat(new_sums, 1), torch.cat(new_counts, 1))

    def _at(self, samples: Tensor, scale: int, behind: int) -> tuple[Tensor, Tensor]:
        """One scale's features at `behind` samples before the last, and whether that one exists."""
        bank, centre = self.bank, samples.shape[1] - 1 - behind
        reach = SIDE * bank.dilations[scale]
        taps = samples[:, centre - reach : centre + reach + 1 : bank.dilations[scale]].flatten(1)
        taps = functional.pad(taps, (0, TAPS * samples.shape[2] - taps.shape[1]))
        responses = functional.linear(taps, self.kernels[scale])
        above = responses.repeat(1, THRESHOLDS) * self.slopes[scale] + self.offsets[scale]
        return above.clamp(-1, 1), samples[:, centre, -1:]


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
