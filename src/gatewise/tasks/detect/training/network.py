"""The detector's network: recent changes, two forecasts from them, and a monitor of the errors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gatewise.estimator.layers import MakeStack
from gatewise.nn import Recurrent
from gatewise.tasks.detect.training.cells import (
    BRIEF_STATISTICS,
    DECAYS,
    SMOOTHING,
    STATISTICS,
    ChangeCell,
    MonitorCell,
)

WIDEST_LOG_SPREAD = 1.5


class Tracked(NamedTuple):
    """The readings and what the change cell makes of them.

    Attributes:
        x: The readings. A meter's start from 0, and stand still through gaps.
        change, forecast: The change since the last reading, and its linear forecast. Both are over
            the root of the readings that were due, as the error of a random walk grows.
        plain: The change's surprise with no forecast.
        weight: How far the forecast can be trusted.
        lateness: The share of the readings due since the last one that did not come.
        kept: How much of a channel's history still holds, from 1 to 0 after a long gap.
        upset: From 1 to 2 after a gap, and then falling to 0.
        stuck: For how many readings the channel has been still.
        sums: Those before this step, with a block for each decay.
    """

    x: Tensor
    present: Tensor
    absent: Tensor
    change: Tensor
    forecast: Tensor
    plain: Tensor
    weight: Tensor
    lateness: Tensor
    kept: Tensor
    upset: Tensor
    stuck: Tensor
    sums: Tensor


class Corrector(nn.Module):
    """The part that is trained. It forecasts the errors of each channel's linear forecasts."""

    def __init__(self, channels: int, stack: MakeStack) -> None:
        super().__init__()
        self.recurrent = stack((len(DECAYS) + 2) * channels)
        self.head = nn.Linear(self.recurrent.output_size, 3 * channels)
        self.head.weight.data.mul_(0.1)
        nn.init.zeros_(self.head.bias)

    def forward(
        self, x: Tensor, lengths: Tensor, resets: Tensor, state: Any = None
    ) -> tuple[Tensor, Any]:
        """For each channel: the change's error, the level's, and the log spread of the first."""
        x, state = self.recurrent(x, state, lengths, resets)
        change, level, spread = self.head(x).chunk(3, dim=-1)
        spread = WIDEST_LOG_SPREAD * torch.tanh(spread / WIDEST_LOG_SPREAD)
        return torch.cat([change, level, spread], dim=-1), state


class DetectNetwork(nn.Module):
    """It forecasts each channel's next change, and where its rhythm puts it about its level.

    The forecasts read only changes. They cannot follow a level that has shifted, so the shift
    stays in their errors.

    Attributes:
        sum_scale: The deviation of each of the change cell's sums.
        linear: The linear forecast of the level, from a channel's own sums.
        error_scale: The usual size of the linear forecasts' errors, for the change and the level.
        surprises, relations: Each takes a value for every channel to what remains of it, in
            deviations, given the others.
        centre: The mean of each of the monitor's levels.
        fragility: How much higher each statistic may be after a gap in its channel. A jump that the
            gap hides misleads the forecasts of the next jumps.
        reliance: The same for a gap in any other channel.
        threshold: The highest statistic that is no alarm. It gets a score of 1.
    """

    sum_scale: Tensor
    linear: Tensor
    error_scale: Tensor
    surprises: Tensor
    relations: Tensor
    centre: Tensor
    fragility: Tensor
    reliance: Tensor
    threshold: Tensor

    def __init__(self, channels: int, stack: MakeStack) -> None:
        super().__init__()
        self.channels = channels
        self.changes = Recurrent(ChangeCell(channels), batch_first=True)
        self.corrector = Corrector(channels, stack)
        self.monitor = Recurrent(MonitorCell(channels), batch_first=True)
        self.register_buffer("sum_scale", torch.ones(len(DECAYS) * channels))
        self.register_buffer("linear", torch.zeros(len(DECAYS) * channels))
        self.register_buffer("error_scale", torch.ones(2, channels))
        self.register_buffer("surprises", torch.eye(channels))
        self.register_buffer("relations", torch.eye(channels))
        self.register_buffer("centre", torch.zeros(2 * channels))
        self.register_buffer("fragility", torch.zeros(len(STATISTICS) * channels))
        self.register_buffer("reliance", torch.zeros(len(STATISTICS) * channels))
        self.register_buffer("threshold", torch.ones(1))

    def forward(
        self, x: Tensor, lengths: Tensor, resets: Tensor | None = None, state: Any = None
    ) -> tuple[Tensor, Any]:
        """x is (batch, steps, 1, n): the readings, their gap flags, and a count of absent steps.

        `resets` marks downtime.
        """
        first, second, third = (None, None, None) if state is None else state
        tracked, first = self.track(x, lengths, resets, first)
        features, restarts = self.features(tracked)
        corrections, second = self.corrector(features, lengths, restarts, second)
        error, surprise, level = self.unexplained(tracked, corrections)
        inputs = self.monitor_inputs(tracked, surprise, level)
        watched, third = self.monitor(inputs[0], third, lengths, extra=inputs[1:])
        counts = (BRIEF_STATISTICS, len(STATISTICS) - BRIEF_STATISTICS, 1)
        *statistics, blame = watched.split([count * self.channels for count in counts], dim=-1)
        brief, lasting = (part.amax(dim=-1, keepdim=True) / self.threshold for part in statistics)
        # Below the threshold, one step's statistics are mostly noise, and would hide a faint fault.
        score = torch.maximum(brief * brief.clamp(max=1) ** 2, lasting)
        error = (error.abs() * tracked.weight).mean(dim=-1, keepdim=True)
        return torch.cat([score, error, blame], dim=-1), (first, second, third)

    def track(
        self, x: Tensor, lengths: Tensor, resets: Tensor | None = None, state: Any = None
    ) -> tuple[Tracked, Any]:
        x, gaps, absent = x.flatten(2).split([self.channels, self.channels, 1], dim=-1)
        present = 1 - gaps if resets is None else torch.where(resets[..., None], 0.0, 1 - gaps)
        output, state = self.changes(x, state, lengths, extra=(present, absent))
        widths = [self.channels] * 9 + [len(DECAYS) * self.channels]
        unseen, *fields = output.split(widths, dim=-1)
        return Tracked(x - unseen, present, absent, *fields), state

    def features(self, tracked: Tracked) -> tuple[Tensor, Tensor]:
        """The corrector's inputs, and its resets: it starts afresh after any long outage."""
        x = torch.cat([tracked.sums / self.sum_scale, 1 - tracked.weight, tracked.lateness], dim=-1)
        return x, tracked.kept.amax(dim=-1) <= 0

    def linear_errors(self, tracked: Tracked) -> tuple[Tensor, Tensor]:
        """Of the change and the level. The second still holds the level itself."""
        level = sum((tracked.sums * self.linear).chunk(len(DECAYS), dim=-1))
        return tracked.change - tracked.forecast, tracked.x - level

    def unexplained(self, tracked: Tracked, corrections: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The change's error, that error in spreads, and the reading without its rhythm."""
        error, level = self.linear_errors(tracked)
        change_part, level_part, log_spread = corrections.chunk(3, dim=-1)
        error = error - change_part * self.error_scale[0]
        surprise = error / (self.error_scale[0] * log_spread.exp())
        return error, surprise, level - level_part * self.error_scale[1]

    def monitor_inputs(self, tracked: Tracked, surprise: Tensor, level: Tensor) -> list[Tensor]:
        judged = torch.sign(tracked.weight)
        weight = tracked.weight * _discount(judged, self.surprises)
        levels = torch.cat([level, tracked.x @ self.relations], dim=-1) - self.centre
        relation_weight = tracked.present * _discount(tracked.present, self.relations)
        level_weight = torch.cat([tracked.weight**2, relation_weight], dim=-1)
        # A mean waits for a channel's next reading. It fades only if that is long overdue.
        rate = SMOOTHING * torch.maximum(tracked.present, 1 - tracked.kept)
        own, others = upsets(tracked)
        return [
            (surprise * judged) @ self.surprises,
            weight,
            tracked.plain,
            tracked.stuck,
            levels,
            level_weight,
            rate,
            1 + own * self.fragility + others * self.reliance,
            tracked.absent,
        ]


def upsets(tracked: Tracked) -> tuple[Tensor, Tensor]:
    """For each statistic: how much gaps upset its channel, and how much more they upset another."""
    own = torch.cat([tracked.upset] * len(STATISTICS), dim=-1)
    return own, own.amax(dim=-1, keepdim=True) - own


def _discount(known: Tensor, given_others: Tensor) -> Tensor:
    """What remains of a channel given the others says less when some of those are unknown."""
    return 1 / (1 + (1 - known) @ given_others**2)
