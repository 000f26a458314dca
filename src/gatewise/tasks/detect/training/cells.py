"""The detector's two fixed cells. Their constants are measured on normal rows, not learned."""

import torch
from torch import Tensor, nn

# Recent changes are summed with these decays. The first keeps only the latest change.
DECAYS = (0.0, 0.5, 0.8, 0.92)
# Trust in a channel's history grows by this share with each reading.
TRUST_GAINED = 1 / 20
# A gap of n readings multiplies trust by this ** n**2. After a few, a rhythm's phase is lost.
TRUST_KEPT = 0.9
# A short gap may upset the forecasts for about so many readings, and an outage for twice as many.
READINGS_UPSET = 50
# In deviations, the least that the usual peak of a change or a surprise is taken to be.
LEAST_PEAK = 3.0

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

    A channel moves on only when it has a reading. A change across a gap is shared out evenly
    among the readings that were due.

    Attributes:
        pace: The usual number of steps from one reading to the next.
        unit: The usual size of a change.
        limit: In units, the largest change that is remembered. So a jump does not disturb the
            forecasts that follow it.
        still: In units, a change so small that the sensor may be stuck.
        most_weight: The most that a forecast is trusted. Frequent gaps in training lower it.
    """

    pace: Tensor
    unit: Tensor
    limit: Tensor
    still: Tensor
    most_weight: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.state_sizes = (channels,) * (5 + len(DECAYS))
        for name in ("pace", "unit", "limit", "still", "most_weight"):
            self.register_buffer(name, torch.ones(channels))

    def forward(
        self, x: Tensor, state: tuple[Tensor, ...], present: Tensor, absent: Tensor
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Gives the change, its plain surprise, weight and upset, the readings still, and the sums.

        The plain surprise needs no forecast. The weight says how far one can be trusted. The upset
        is from 1 to 2 after a gap, and falls to 0. The sums are those before this step.
        """
        last, waited, trust, upset, stuck, *sums = state
        waited = waited + absent + 1
        # Trust is 0 only before a channel's first reading.
        compared = torch.where(trust > 0, present, 0.0)
        due = torch.floor(waited / self.pace + 0.5).clamp(min=1)
        change = compared * (x - last) / (self.unit * due)
        plain = LEAST_PEAK * change.abs() / self.limit
        weight = torch.where(due > 1, 0.0, present * torch.minimum(trust**2, self.most_weight))
        stuck = torch.lerp(stuck, torch.where(change.abs() <= self.still, stuck + 1, 0.0), compared)
        kept = TRUST_KEPT ** ((due - 1) ** 2)
        upset = torch.maximum(upset - 1 / READINGS_UPSET, torch.where(due > 1, 2 - kept, 0.0))
        # The sums of a silent channel fade, or they would mislead the forecasts of the others.
        faded = [kept * each for each in sums]
        output = torch.cat([change, plain, weight, upset, stuck * present, *faded], dim=-1)

        limited = torch.clamp(change, -self.limit, self.limit)
        sums = [
            torch.lerp(limited / (1 - decay), each, decay**due) if decay else limited
            for decay, each in zip(DECAYS, sums, strict=True)
        ]
        trust = kept * trust + TRUST_GAINED * (1 - kept * trust)
        if_read = (x, torch.zeros_like(waited), trust, upset, stuck, *sums)
        pairs = zip(if_read, (last, waited, *state[2:]), strict=True)
        return output, tuple(torch.where(present > 0, new, old) for new, old in pairs)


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
        absent: Tensor,
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Gives the statistics, then the blame. A weight is 0 where its value says nothing."""
        blame, noise, *followed = state
        size = weight * surprise.abs()
        # As far as the forecast is not trusted, a spike is judged without it.
        # In a noisy spell, a spike must stand out from that. The spell has its own statistic.
        spike = (size + (1 - weight) * plain) / (1 + noise.relu())
        excess = size.clamp(max=LARGEST_SURPRISE) - weight * self.usual_surprise
        noise = torch.lerp(noise, excess, SMOOTHING)
        distance, mean_distance, followed = self._follow(level, level_weight, absent, *followed)

        spike_peak, *_, noise_peak, stuck_peak = self.usual_peak.chunk(len(STATISTICS))
        parts = [distance, mean_distance, noise.relu() / noise_peak, stuck / stuck_peak]
        statistics = torch.cat([spike / spike_peak, *parts], dim=-1)
        # On a log scale, a statistic that two channels share cannot drown one that parts them.
        powers = statistics.clamp(max=LARGEST_EVIDENCE) ** 4
        evidence = sum(torch.log1p(powers).chunk(len(STATISTICS), dim=-1))
        in_fault = statistics.amax(dim=-1, keepdim=True) > 1
        blame = torch.where(in_fault, BLAME_KEPT_IN_FAULT * blame, BLAME_KEPT * blame) + evidence
        return torch.cat([statistics, blame], dim=-1), (blame, noise, *followed)

    def _follow(
        self,
        level: Tensor,
        weight: Tensor,
        absent: Tensor,
        baseline: Tensor,
        mean: Tensor,
        doubt: Tensor,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Each level's distance from its baseline, over its usual peak: now, and smoothed."""
        # `doubt` is the baseline's variance. It is 0 only in a fresh state.
        doubt = torch.where(doubt > 0, doubt, self.start_variance)
        doubt = doubt + (1 + absent) * self.drift_variance
        deviation = torch.sqrt(self.variance + doubt)
        mean_deviation = torch.sqrt(self.mean_variance + doubt)
        offset = weight * (level - baseline)
        # The limit lets the mean recover soon after a large fault, and ignore a spike.
        limit = torch.maximum(3 * deviation, 16 * mean_deviation)
        mean = torch.lerp(mean, torch.clamp(offset, -limit, limit), SMOOTHING)
        peaks = self.usual_peak.chunk(len(STATISTICS))
        distance = offset.abs() / (deviation * torch.cat(peaks[1:3]))
        mean_distance = mean.abs() / (mean_deviation * torch.cat(peaks[3:5]))

        near = torch.maximum(distance, mean_distance) < GATE
        gain = torch.where(near, weight * doubt / (weight**2 * doubt + self.noise_variance), 0.0)
        moved = gain * offset
        doubt = doubt * (1 - gain * weight)
        return distance, mean_distance, [baseline + moved, mean - moved * SMOOTHING, doubt]
