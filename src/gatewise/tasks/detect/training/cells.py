"""The detector's two fixed cells. Their constants are measured on normal rows, not learned."""

from typing import cast

import torch
from torch import Tensor, nn

# Recent changes are summed with these decays. The first keeps only the latest change.
DECAYS = (0.0, 0.5, 0.8, 0.92)
# Trust in a channel's history grows by this share with each reading.
TRUST_GAINED = 1 / 20
# A forecast bridges a gap of fewer readings than this. After that, a rhythm's phase is lost.
LONGEST_GAP = 8
# A short gap may upset the forecasts for about so many readings, and an outage for twice as many.
READINGS_UPSET = 80
# In deviations, the least that the usual peak of a change or a surprise is taken to be.
LEAST_PEAK = 3.0
# Where a meter's changes are this small a share of how far it has run, float32 begins to round them
# more coarsely than they can be forecast.
METER_ROUNDING = 3e-6

# The monitor's statistics. Each has a value for every channel. The first few judge one step alone.
STATISTICS = ("spike", "level", "relation", "mean level", "mean relation", "noise", "stuck")
BRIEF_STATISTICS = 3
SMOOTHING = 1 / 16
LARGEST_SURPRISE = 4.0
# A baseline stops following a level whose statistic is above this.
GATE = 0.8
# Its fourth power is still a float32. An infinite blame would never fade.
LARGEST_EVIDENCE = 1e9
BLAME_KEPT_IN_FAULT, BLAME_KEPT = 0.98, 0.7


class ChangeCell(nn.Module):
    """Describes each channel by its recent changes, which no offset or drift affects.

    A channel moves on with each reading. Where one was due and did not come, it moves on by its
    own linear forecast.

    Attributes:
        pace: The usual number of steps from one reading to the next.
        most_trust: The trust that the runs of training reached. No threshold was set for more.
        unit: The usual size of a change.
        limit: In units, the largest change that is remembered. So a jump does not disturb the
            forecasts that follow it.
        still: In units, a change so small that the sensor may be stuck. It is negative for a
            channel that usually rests.
        drift: For a meter, which went one way all through training, the most that it may move for
            each reading that is missed. Otherwise 0.
        linear: The linear forecast of the next change, from a channel's own sums.
    """

    pace: Tensor
    most_trust: Tensor
    unit: Tensor
    limit: Tensor
    still: Tensor
    drift: Tensor
    linear: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.state_sizes = (channels,) * (9 + len(DECAYS))
        for name in ("pace", "most_trust", "unit", "limit", "still"):
            self.register_buffer(name, torch.ones(channels))
        self.register_buffer("drift", torch.zeros(channels))
        self.register_buffer("linear", torch.zeros(len(DECAYS) * channels))

    def forward(
        self, x: Tensor, state: tuple[Tensor, ...], present: Tensor, absent: Tensor
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Gives `unseen`, then the fields of `Tracked` from `change` on.

        Since the last reading, forecasts have `bridged` so many, and `travelled` so far in units.
        A meter has moved by `unseen` within gaps, and before it `began` with two like readings.
        """
        last, began, unseen, waited, bridged, travelled, trust, upset, stuck, *sums = state
        waited = waited + absent + 1
        due = torch.floor(waited / self.pace + 0.5).clamp(min=1)
        missed, guess = due - 1, self._forecast(sums)
        is_behind = bridged < missed
        pairs = zip(self._advanced(sums, guess), sums, strict=True)
        sums = [torch.where(is_behind, new, old) for new, old in pairs]
        bridged = torch.where(is_behind, bridged + 1, bridged)
        travelled = torch.where(is_behind, travelled + guess, travelled)
        if_missing = (last, began, unseen, waited, bridged, travelled, trust, upset, stuck, *sums)
        # Forecasts stay behind only after absent rows that were too many to restore.
        kept = torch.where(bridged < missed, 0.0, 1 - (missed / LONGEST_GAP).clamp(max=1) ** 3)
        # The sums of a silent channel fade, or they would mislead the forecasts of the others.
        faded = [kept * each for each in sums]

        # Trust is 0 only before a channel's first reading.
        compared = torch.where(trust > 0, present, 0.0)
        change = compared * (x - last) / self.unit
        forecast = kept * travelled + self._forecast(faded)
        plain = LEAST_PEAK * change.abs() / (self.limit * due)
        is_still = change.abs() <= self.still * due
        stuck = torch.lerp(stuck, torch.where(is_still, stuck + 1, 0.0), compared)
        trust, lateness = kept * trust, missed / due
        upset = torch.maximum(upset - 1 / READINGS_UPSET, 2 * lateness)
        most = self.drift * missed
        in_gap = present * torch.clamp(x - last, -most, most)
        unseen = torch.where(began > 0, unseen + in_gap, torch.where(self.drift > 0, x, 0.0))
        # A logger's first readings may be wild.
        began = torch.where(plain <= 2 * LEAST_PEAK, torch.maximum(began, compared), began)
        weight = present * trust**2 / (1 + (METER_ROUNDING * unseen / self.unit) ** 2)
        fields = [unseen, change / due.sqrt(), forecast / due.sqrt(), plain, weight]
        output = torch.cat([*fields, lateness, kept, upset, stuck * present, *faded], dim=-1)

        zero = torch.zeros_like(x)
        trust = torch.minimum(trust + TRUST_GAINED * (1 - trust), self.most_trust)
        read = self._advanced(faded, kept * (change - travelled))
        if_read = (x, began, unseen, zero, zero, zero, trust, upset, stuck, *read)
        pairs = zip(if_read, if_missing, strict=True)
        return output, tuple(torch.where(present > 0, new, old) for new, old in pairs)

    def _forecast(self, sums: list[Tensor]) -> Tensor:
        pairs = zip(sums, self.linear.chunk(len(DECAYS)), strict=True)
        return cast(Tensor, sum(each * weight for each, weight in pairs))

    def _advanced(self, sums: list[Tensor], change: Tensor) -> list[Tensor]:
        limited = torch.clamp(change, -self.limit, self.limit)
        return [decay * each + limited for decay, each in zip(DECAYS, sums, strict=True)]


class MonitorCell(nn.Module):
    """Turns what the forecasts leave unexplained into `STATISTICS`, and blames a channel.

    Each channel has two levels: its own, and what remains of it given the other channels. A Kalman
    filter follows each level's drift, and stops while the level is far away. So a lasting fault
    keeps its score until drift could explain it.

    Attributes:
        usual_surprise: The mean size of a surprise.
        variance, mean_variance: Of a level's distance from its baseline, and of that smoothed.
        start_variance, drift_variance, noise_variance: The filter's prior, process and
            measurement noise.
        usual_peak: What each statistic is divided by.
    """

    usual_surprise: Tensor
    variance: Tensor
    mean_variance: Tensor
    start_variance: Tensor
    drift_variance: Tensor
    noise_variance: Tensor
    usual_peak: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.state_sizes = (channels, channels, 2 * channels, 2 * channels, 2 * channels)
        self.register_buffer("usual_surprise", torch.ones(channels))
        for name in ("", "mean_", "start_", "drift_", "noise_"):
            self.register_buffer(f"{name}variance", torch.ones(2 * channels))
        self.register_buffer("usual_peak", torch.ones(len(STATISTICS) * channels))

    def forward(
        self,
        surprise: Tensor,
        state: tuple[Tensor, ...],
        weight: Tensor,
        plain: Tensor,
        stuck: Tensor,
        level: Tensor,
        level_weight: Tensor,
        rate: Tensor,
        leeway: Tensor,
        absent: Tensor,
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Gives the statistics, then the blame. A weight is 0 where its value says nothing.

        `rate` is that at which each channel's means move on. `leeway` divides the statistics.
        """
        blame, noise, baseline, mean, doubt = state
        # Rows that were too many to restore have the effect of empty ones.
        fading = (1 - SMOOTHING) ** absent
        blame, noise, mean = blame * BLAME_KEPT**absent, noise * fading, mean * fading
        size = weight * surprise.abs()
        # As far as the forecast is not trusted, a spike is judged without it.
        # In a noisy spell, a spike must stand out from that. The spell has its own statistic.
        spike = (size + (1 - weight) * plain) / (1 + noise.relu())
        excess = size.clamp(max=LARGEST_SURPRISE) - weight * self.usual_surprise
        noise = torch.lerp(noise, excess, rate)
        distance, mean_distance, followed = self._follow(
            level, level_weight, rate, absent, (baseline, mean, doubt)
        )

        spike_peak, *_, noise_peak, stuck_peak = self.usual_peak.chunk(len(STATISTICS))
        parts = [distance, mean_distance, noise.relu() / noise_peak, stuck / stuck_peak]
        statistics = torch.cat([spike / spike_peak, *parts], dim=-1) / leeway
        # On a log scale, a statistic that two channels share cannot drown one that parts them.
        powers = statistics.clamp(max=LARGEST_EVIDENCE) ** 4
        evidence = sum(torch.log1p(powers).chunk(len(STATISTICS), dim=-1))
        in_fault = statistics.amax(dim=-1, keepdim=True) > 1
        blame = torch.where(in_fault, BLAME_KEPT_IN_FAULT * blame, BLAME_KEPT * blame) + evidence
        return torch.cat([statistics, blame], dim=-1), (blame, noise, *followed)

    def _follow(
        self, level: Tensor, weight: Tensor, rate: Tensor, absent: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Each level's distance from its baseline, over its usual peak: now, and smoothed."""
        baseline, mean, doubt = state
        # `doubt` is the baseline's variance. It is 0 only in a fresh state.
        doubt = torch.where(doubt > 0, doubt, self.start_variance)
        doubt = doubt + (1 + absent) * self.drift_variance
        deviation = torch.sqrt(self.variance + doubt)
        mean_deviation = torch.sqrt(self.mean_variance + doubt)
        offset = weight * (level - baseline)
        # The limit lets the mean recover soon after a large fault, and ignore a spike.
        limit = torch.maximum(3 * deviation, 16 * mean_deviation)
        mean = torch.lerp(mean, torch.clamp(offset, -limit, limit), torch.cat([rate, rate], -1))
        peaks = self.usual_peak.chunk(len(STATISTICS))
        distance = offset.abs() / (deviation * torch.cat(peaks[1:3]))
        mean_distance = mean.abs() / (mean_deviation * torch.cat(peaks[3:5]))

        near = torch.maximum(distance, mean_distance) < GATE
        gain = torch.where(near, weight * doubt / (weight**2 * doubt + self.noise_variance), 0.0)
        moved = gain * offset
        doubt = doubt * (1 - gain * weight)
        return distance, mean_distance, [baseline + moved, mean - moved * SMOOTHING, doubt]
