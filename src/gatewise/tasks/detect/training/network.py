"""The detector's network: recent changes, two forecasts from them, and a monitor of the errors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gatewise.estimator.layers import MakeStack
from gatewise.nn import Recurrent
from gatewise.tasks.detect.training.cells import (
    BRIEF_STATISTICS,
    DECAYS,
    STATISTICS,
    ChangeCell,
    MonitorCell,
)

WIDEST_LOG_SPREAD = 1.5


class Tracked(NamedTuple):
    """The readings and what the change cell makes of them. `sums` has a block for each decay."""

    x: Tensor
    present: Tensor
    absent: Tensor
    change: Tensor
    plain: Tensor
    weight: Tensor
    upset: Tensor
    stuck: Tensor
    sums: Tensor


class Corrector(nn.Module):
    """The part that is trained. It forecasts the errors of each channel's linear forecasts."""

    def __init__(self, channels: int, stack: MakeStack) -> None:
        super().__init__()
        self.recurrent = stack((len(DECAYS) + 1) * channels)
        self.head = nn.Linear(self.recurrent.output_size, 3 * channels)
        self.head.weight.data.mul_(0.1)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor, lengths: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """For each channel: the change's error, the level's, and the log spread of the first."""
        x, state = self.recurrent(x, state, lengths)
        change, level, spread = self.head(x).chunk(3, dim=-1)
        spread = WIDEST_LOG_SPREAD * torch.tanh(spread / WIDEST_LOG_SPREAD)
        return torch.cat([change, level, spread], dim=-1), state


class DetectNetwork(nn.Module):
    """It forecasts each channel's next change, and where its rhythm puts it about its level.

    The forecasts read only changes. They cannot follow a level that has shifted, so the shift
    stays in their errors.

    Attributes:
        sum_scale: The deviation of each of the change cell's sums.
        linear: The linear forecasts of the change and the level, from a channel's own sums.
        error_scale: The usual size of their errors.
        surprises, relations: Each takes a value for every channel to what remains of it, in
            deviations, given the others.
        centre: The mean of each of the monitor's levels.
        fragility: How much more a channel's forecasts may err after a gap in it. A jump that the
            gap hides misleads them about the next jumps.
        reliance: The same for gaps in the others, with a column for each channel. A column sums to
            0, so those count only as far as they exceed the channel's own.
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
        self.register_buffer("linear", torch.zeros(2, len(DECAYS) * channels))
        self.register_buffer("error_scale", torch.ones(2, channels))
        self.register_buffer("surprises", torch.eye(channels))
        self.register_buffer("relations", torch.eye(channels))
        self.register_buffer("centre", torch.zeros(2 * channels))
        self.register_buffer("fragility", torch.zeros(channels))
        self.register_buffer("reliance", torch.zeros(channels, channels))
        self.register_buffer("threshold", torch.ones(1))

    def forward(
        self, x: Tensor, lengths: Tensor, resets: Tensor | None = None, state: Any = None
    ) -> tuple[Tensor, Any]:
        """x is (batch, steps, 1, n): the readings, their gap flags, and a count of absent steps.

        `resets` marks downtime.
        """
        first, second, third = (None, None, None) if state is None else state
        tracked, first = self.track(x, lengths, resets, first)
        corrections, second = self.corrector(self.features(tracked), lengths, second)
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
        widths = [self.channels] * 5 + [len(DECAYS) * self.channels]
        return Tracked(x, present, absent, *output.split(widths, dim=-1)), state

    def features(self, tracked: Tracked) -> Tensor:
        return torch.cat([tracked.sums / self.sum_scale, 1 - tracked.weight], dim=-1)

    def linear_errors(self, tracked: Tracked) -> tuple[Tensor, Tensor]:
        """Of the change and the level. The second still holds the level itself."""
        change, level = (
            sum((tracked.sums * self.linear[n]).chunk(len(DECAYS), dim=-1)) for n in range(2)
        )
        return tracked.change - change, tracked.x - level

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
        upset = tracked.upset**2
        leeway = 1 + upset * self.fragility + (upset @ self.reliance).relu()
        level_weight = torch.cat([tracked.weight**2 / leeway, relation_weight], dim=-1)
        surprise = (surprise * judged) @ self.surprises / leeway
        return [
            surprise,
            weight,
            tracked.plain,
            tracked.stuck,
            levels,
            level_weight,
            tracked.absent,
        ]


def _discount(known: Tensor, given_others: Tensor) -> Tensor:
    """What remains of a channel given the others says less when some of those are unknown."""
    return 1 / (1 + (1 - known) @ given_others**2)
