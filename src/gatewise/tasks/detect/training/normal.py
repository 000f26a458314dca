"""Measure what is normal, from rows among which a few faults may hide.

Arrays have a row for each step of each sequence, end to end.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.arrays import (
    Flags,
    Floats,
    Ints,
    length_buckets,
    offsets_of,
    ranges,
    run_numbers,
    run_starts,
)
from gatewise.tasks.detect.settings import DRIFT_STEPS
from gatewise.tasks.detect.training.cells import (
    DECAYS,
    LARGEST_SURPRISE,
    LEAST_PEAK,
    SMOOTHING,
    STATISTICS,
    TRUST_GAINED,
)
from gatewise.tasks.detect.training.network import DetectNetwork, Tracked, upsets
from gatewise.tasks.shared.sensors.signals import EncodedSignals
from gatewise.tasks.shared.sensors.spans import SAMPLES_IN_A_CALL
from gatewise.train.batches import Batch, as_tensor, step_rng
from gatewise.train.objective import device_of

# What happens in more than a fifth of the blocks of rows is normal, however large it is.
BLOCKS, SHORTEST_BLOCK, USUAL_SHARE = 40, 32, 0.8
# For each statistic: the least that its usual peak is taken to be, and the room left above it.
# All but a spike raise false alarms in clumps. With room they seldom do, so the rate is steady.
PEAKS = {
    "spike": (LEAST_PEAK, 1.0),
    "level": (3.3, 1.4),
    "relation": (3.3, 1.4),
    "mean level": (3.3, 1.3),
    "mean relation": (3.3, 1.3),
    "noise": (0.33, 1.6),
    "stuck": (4.0, 2.0),
}
# A row is suspect within this many steps of a statistic that is this many times its usual peak.
SUSPECT_SCORE, SUSPECT_MARGIN = 2.0, 24
# A held-out row stands out at this many times the score that most stay under.
STANDS_OUT = 1.5
ROUNDS = 3
WILD = 5.0
# A counter or a switch surprises by more than this whenever it moves. Through relations that are
# mere chance, that would raise the usual peak of every other channel.
JUMP = 50.0
TREND_STEPS = 257
# A baseline settles in so many times its memory, after the steps in which the forecasts gain trust.
MEMORIES_TO_SETTLE, STEPS_TO_TRUST = 3, 40
# Trust stops growing where it is in the last third of the training runs.
TRUST_QUANTILE = 2 / 3
# As a share of the usual change, one that counts as none.
STILL = 0.1
# A meter's ranks follow the rows' order, and the signs of its changes agree, at least so closely.
ONE_WAY = 0.9
# Within a gap, a meter may run so many times as fast as on average in training.
FASTEST_METER = 4.0
# In deviations of a channel, the least that is told from no difference at all.
RESOLUTION = 1e-3
# The network's forecast of a level is kept if it leaves less than this share of the linear error.
LEVEL_ERROR_KEPT = 0.7
WINDOW = 192
LARGEST_LOG_GAIN = 0.5
GAP_RATE, MOST_ROWS_LOST = 0.05, 0.3
# Gaps are tried on about so many steps, in windows. Each window loses a share of its steps, in
# runs of some length.
TRIAL_STEPS, TRIAL_WINDOW = 12288, 512
TRIAL_GAPS = ((0.02, 1), (0.05, 1), (0.15, 1), (0.25, 1), (0.05, 4), (0.3, 64))
# Gaps in every channel raise most alarms at about this share, so it has a trial of its own.
DENSE_GAPS = 0.15
# Rows upset less than the first cannot show the allowance needed. Those upset more than the second
# are just after a gap.
LEAST_UPSET, FRESH_UPSET = 0.2, 0.9
# Gaps raise alarms in a few clumps, so a trial shows the allowance only roughly.
GAP_ROOM = 1.5
# Noise is a mean of capped surprises. With a larger allowance, no fault could raise it enough.
MOST_NOISE_ALLOWED = 3.0


class Normal:
    """Sets a network's constants, a stage at a time, from the rows in `learned`.

    Attributes:
        given: The steps that were rows of the data, and not restored in place of absent ones.
            Callers pass and get a value for each of those, except from `track`.
    """

    def __init__(self, network: DetectNetwork, encoded: EncodedSignals, given: Ints | None) -> None:
        values, downtime, lengths = encoded.values, encoded.downtime, np.diff(encoded.offsets)
        self.network, self.lengths, self.owners = network, lengths, run_numbers(lengths)
        self.ends = encoded.offsets[1:]
        self.given = np.arange(len(values)) if given is None else given
        self.inputs: list[NDArray[Any]] = [values] if downtime is None else [values, downtime]

    @property
    def readings(self) -> Floats:
        """Standardised, with their gaps filled."""
        return self.inputs[0][self.given, : self.network.channels].astype(np.float64)

    def track(self) -> Tracked:
        return Tracked(*self._run(self._track, *self.inputs))

    @property
    def longest_memory(self) -> int:
        """The longest memory with which a baseline settles within the usual run."""
        length = int(np.median(self.lengths[self.owners]))
        return max((length - min(STEPS_TO_TRUST, length // 2)) // MEMORIES_TO_SETTLE, 2)

    def limit_trust(self, learned: Flags) -> None:
        """Statistics grow with trust, and the threshold holds only for the trust that it saw."""
        present = pd.DataFrame(_array(self.track().present))
        earlier = present.groupby(self.owners).cumsum() - present
        readings = earlier[self._by_step(learned)].quantile(TRUST_QUANTILE).clip(lower=1).to_numpy()
        _set(self.network.changes.cell, most_trust=1 - (1 - TRUST_GAINED) ** readings)

    def measure_changes(self, learned: Flags) -> None:
        cell: Any = self.network.changes.cell
        learned = self._by_step(learned)
        _set(cell, pace=self._paces(learned))
        tracked = self.track()
        changes = _where(_on_time(tracked), tracked.change * cell.unit)[learned]
        sizes = np.abs(changes)
        limit = usual_peak(sizes)
        unit = np.sqrt(_mean(np.minimum(sizes, limit) ** 2)).clip(min=RESOLUTION)
        usual = pd.DataFrame(sizes).median().fillna(0).to_numpy()
        # A status or a set point rests for as long as training lasts, so no rest is too long.
        still = np.where(limit > 0, STILL * usual / unit, -1)
        _set(cell, unit=unit, limit=(limit / unit).clip(min=LEAST_PEAK), still=still)
        meters = _meters(
            _where(tracked.present > 0, tracked.x)[learned], changes, self.owners[learned]
        )
        _set(cell, drift=meters * FASTEST_METER * np.abs(_mean(changes)))

    def fit_linear(self, learned: Flags) -> None:
        """Least squares for each channel, again without the rows that it fits worst."""
        channels, tracked, learned = self.network.channels, self.track(), self._by_step(learned)
        sums = _array(tracked.sums)[learned].reshape(-1, len(DECAYS), channels)
        weight = _array(tracked.weight * _on_time(tracked))[learned]
        swings = tamed(_array(tracked.x)) - self._trend(tracked)
        wanted = np.stack([tamed(_array(tracked.change)), swings])[:, learned]
        linear, scale = np.zeros((2, len(DECAYS), channels)), np.ones((2, channels))
        for kind, channel in np.ndindex(2, channels):
            inputs, target = sums[..., channel], wanted[kind, :, channel]
            kept = weight[:, channel]
            for _ in range(ROUNDS):
                weighted = inputs.T * kept
                gram = weighted @ inputs
                gram += np.diag(1e-4 * gram.diagonal() + 1e-6)
                fit = np.linalg.solve(gram, weighted @ target)
                errors = target - inputs @ fit
                size = np.sqrt(kept @ errors**2 / max(kept.sum(), 1)) + RESOLUTION
                kept = weight[:, channel] * np.minimum(1, 3 * size / (np.abs(errors) + 1e-12)) ** 2
            linear[kind, :, channel], scale[kind, channel] = fit, size
        deviations = sums.std(axis=0).clip(min=1).ravel()
        _set(self.network.changes.cell, linear=linear[0].ravel())
        _set(self.network, linear=linear[1].ravel(), error_scale=scale, sum_scale=deviations)

    def batches(
        self, rows: Flags, size: int, seed: int, varied: bool = False
    ) -> Callable[[int], Batch]:
        """Windows around some of `rows`, each read from a fresh state. Only `rows` are learned.

        The targets are the linear forecasts' errors, in their usual sizes. `varied` windows are
        amplified and given gaps, so that the network takes neither for a fault.
        """
        rows = self._by_step(rows)
        network, candidates = self.network, np.flatnonzero(rows)
        device, whole = device_of(network), self.track()
        readings, trend = whole.x, self._trend(whole)
        gain = LARGEST_LOG_GAIN if varied else 0

        @torch.no_grad()
        def batch(step: int) -> Batch:
            rng = step_rng(seed, step)
            starts, lengths = self._windows(rng.choice(candidates, size), WINDOW)
            steps, real = _padded(starts, lengths)
            given = [lengths, *(each[steps] for each in self.inputs)]
            if varied:
                gaps = given[1][..., network.channels : -1]
                gaps[_random_gaps(gaps.shape, rng)] = 1
            tracked = self._track(*(as_tensor(each, device) for each in given))
            # A meter counts from the start of its sequence, as its trend does.
            change, level = network.linear_errors(tracked._replace(x=readings[steps]))
            errors = torch.cat([change, level - as_tensor(trend[steps], device)], dim=-1)
            weight = tracked.weight.sign() * as_tensor(real & rows[steps], device)[..., None]
            gains = as_tensor(np.exp(rng.uniform(-gain, gain, (size, 1, 1))), device)
            errors, tracked = errors * gains, tracked._replace(sums=tracked.sums * gains)
            x, resets = network.features(tracked)
            inputs = {"x": x, "lengths": as_tensor(lengths, device), "resets": resets}
            return Batch(
                inputs, errors / network.error_scale.ravel(), weight.tile(2), per_step=True
            )

        return batch

    @torch.no_grad()
    def forget_levels(self, unlearned: Flags, drift_steps: int) -> None:
        """Leave a level to its linear forecast, unless the network does far better on new rows.

        A level that wanders has few ups and downs, and the network learns them by heart. The
        learned rows would then say nothing of how far it wanders in new ones. For a channel that
        usually rests, even the network's forecast of the change is only noise.
        """
        network, rows, errors = self.network, self._by_step(unlearned)[:, None], []
        tracked, _, level = self._unexplained
        for each in (level, network.linear_errors(tracked)[1]):
            levels = np.where(rows, _trusted(tracked.weight, each), np.nan)
            offsets = pd.DataFrame(levels - self._smoothed(levels, 1 / drift_steps))
            errors.append(offsets.abs().median().to_numpy())
        rests = _array(network.changes.cell.get_buffer("still")) < 0
        outputs = np.flatnonzero(np.append(rests, errors[0] > LEVEL_ERROR_KEPT * errors[1]))
        network.corrector.head.weight[outputs] = network.corrector.head.bias[outputs] = 0
        del self._unexplained

    def measure_monitor(self, usable: Flags, learned: Flags, drift_steps: int) -> None:
        """Each round leaves out the rows that the one before it found suspect.

        The matrices have many numbers to fit, so they see only the `learned` rows. Variances and
        peaks are few, and are steadier from all that are `usable`.
        """
        network, cell = self.network, self.network.monitor.cell
        usable, learned = self._by_step(usable), self._by_step(learned)
        tracked, surprise, _ = self._unexplained
        swings = _where(tracked.present > 0, tracked.x) - self._trend(tracked)
        surprises = _trusted(tracked.weight, surprise)
        jumps = usual_peak(np.abs(surprises[usable])) > JUMP
        surprises = surprises.clip(-LARGEST_SURPRISE, LARGEST_SURPRISE)
        least, room = np.repeat([PEAKS[name] for name in STATISTICS], network.channels, axis=0).T
        rows, peaks = usable, least * room
        # Any two meters seem related, and would part for good when one has a gap. And as a meter
        # grows, float32 rounds its changes too coarsely for a close relation to hold.
        meters = _array(network.changes.cell.get_buffer("drift")) > 0
        _set(cell, usual_peak=peaks)
        _set(network, fragility=0, reliance=0)
        for _ in range(ROUNDS):
            _set(
                network,
                surprises=given_others(surprises[without(learned, ~rows)], 0.1, jumps | meters),
                relations=given_others(swings[without(learned, ~rows)], RESOLUTION, meters),
                centre=0,
            )
            inputs = network.monitor_inputs(*self._unexplained)
            self._measure_levels(inputs, rows, drift_steps)
            statistics = self._statistics() * peaks
            peaks = np.maximum(usual_peak(statistics[rows]), least) * room
            _set(cell, usual_peak=peaks)
            rows = without(usable, self._suspects((statistics / peaks).max(axis=1)))

    def measure_fragility(self, usable: Flags, rate: float, seed: int) -> None:
        """Put gaps into normal rows, and allow each statistic enough to raise few more alarms.

        First all channels lose the same readings, and then half of them do. So the number of
        trials does not grow with the channels.
        """
        channels, rng = self.network.channels, np.random.default_rng(seed)
        rows = self._by_step(without(usable, self.judged()[1]))
        count = TRIAL_STEPS // min(TRIAL_WINDOW, self.lengths.max())
        starts, lengths = self._windows(rng.choice(np.flatnonzero(rows), count), TRIAL_WINDOW)
        steps = ranges(starts, lengths)
        share, run = np.resize(TRIAL_GAPS, (count, 2)).repeat(lengths, axis=0).T
        draws = rng.random((len(steps), 1))
        mixed = draws[(np.arange(len(steps)) // run * run).astype(np.int64)] < share[:, None]
        half = (rng.random((count, channels)) < 0.5).repeat(lengths, axis=0)

        def losing(lost: Flags) -> list[Floats]:
            values, *downtime = (each[steps] for each in self.inputs)
            values[:, channels:-1] = np.maximum(values[:, channels:-1], lost)
            encoded = EncodedSignals(values, offsets_of(lengths), None, *downtime)
            trial = Normal(self.network, encoded, None)
            found = trial._statistics(), *map(_array, upsets(trial._unexplained[0]))
            return [each[rows[steps]] for each in found]

        whole, own, _ = losing(np.zeros_like(mixed))
        threshold = max(np.quantile(whole.max(axis=1), 1 - rate), RESOLUTION)
        # Alarms that the rows' own gaps have raised are not among the usual ones.
        usual = _mean(np.where(own < FRESH_UPSET, whole > threshold, np.nan))
        allowed = usual + rate / (4 * channels)
        fragility = reliance = np.zeros(len(allowed))
        for lost in (mixed, draws < DENSE_GAPS, (draws < DENSE_GAPS) & half):
            statistics, own, others = losing(lost)
            excess = statistics / threshold - 1
            fragility = np.maximum(fragility, _allowance(excess, own * (own > others), allowed))
            reliance = np.maximum(reliance, _allowance(excess - own * fragility, others, allowed))
        most = np.where(np.repeat(STATISTICS, channels) == "noise", MOST_NOISE_ALLOWED, np.inf)
        fragility, reliance = np.minimum(GAP_ROOM * np.stack([fragility, reliance]), most)
        _set(self.network, fragility=fragility, reliance=reliance)

    def widen_levels(self, unlearned: Flags, drift_steps: int) -> None:
        """Raise the levels' variances to those of rows that the network has not learned.

        Those are few, so even a faint fault would decide them. Rows that stand out do not count.
        """
        cell, rows = self.network.monitor.cell, self._by_step(unlearned)
        scores = self._statistics().max(axis=1)
        limit = np.clip(STANDS_OUT * np.quantile(scores[rows], USUAL_SHARE), 1, SUSPECT_SCORE)
        rows &= ~self._suspects(scores, limit)
        levels = _levels(self.network.monitor_inputs(*self._unexplained), rows)
        for name, variance in self._variances(levels, drift_steps).items():
            _set(cell, **{name: np.maximum(variance, _array(cell.get_buffer(name)))})

    def judged(self) -> tuple[Floats, Flags]:
        """Each row's statistics, and whether the row is suspect."""
        statistics = self._statistics()
        return statistics[self.given], self._suspects(statistics.max(axis=1))[self.given]

    def runs(self, values: Floats, rows: Flags) -> list[Floats]:
        """The `values` of some rows, cut into their sequences."""
        return np.split(values[rows], run_starts(self.owners[self.given][rows])[1:])

    def _by_step(self, rows: Flags) -> Flags:
        steps = np.zeros(len(self.owners), bool)
        steps[self.given] = rows
        return steps

    def _windows(self, middles: Ints, width: int) -> tuple[Ints, Ints]:
        """The start and length of a window around each step, within its sequence."""
        whole, end = self.lengths[self.owners[middles]], self.ends[self.owners[middles]]
        lengths = whole.clip(max=width)
        return (middles - width // 2).clip(end - whole, end - lengths), lengths

    def _paces(self, rows: Flags) -> Floats:
        """For each channel, the median number of steps from one reading to the next."""
        tracked = self.track()
        clock = (1 + _array(tracked.absent)).cumsum(axis=0)
        steps = np.where(_array(tracked.present) > 0, clock, np.nan)
        before = pd.DataFrame(steps).groupby(self.owners).ffill().groupby(self.owners).shift()
        return (steps - before)[rows].median().fillna(1).to_numpy(copy=True)

    def _suspects(self, scores: Floats, limit: float = SUSPECT_SCORE) -> Flags:
        """The rows that seem to be in a fault, or near one."""
        groups = pd.Series(scores > limit, dtype=float).groupby(self.owners)
        window = groups.rolling(2 * SUSPECT_MARGIN + 1, center=True, min_periods=1)
        return window.max().to_numpy() > 0

    def _track(self, lengths: Tensor, x: Tensor, resets: Tensor | None = None) -> Tracked:
        return self.network.track(x[:, :, None], lengths, resets)[0]

    @cached_property
    def _unexplained(self) -> tuple[Tracked, Tensor, Tensor]:
        """Only for use after training. From then on the forecasts do not change."""
        network, tracked = self.network, self.track()
        (corrections,) = self._run(
            lambda lengths, x, resets: network.corrector(x, lengths, resets)[:1],
            *network.features(tracked),
        )
        return tracked, *network.unexplained(tracked, corrections)[1:]

    def _statistics(self) -> Floats:
        (watched,) = self._run(
            lambda lengths, x, *extra: self.network.monitor(x, None, lengths, extra=extra)[:1],
            *self.network.monitor_inputs(*self._unexplained),
        )
        return _array(watched[:, : -self.network.channels])

    def _measure_levels(self, inputs: list[Tensor], rows: Flags, drift_steps: int) -> None:
        surprise, weight, *_ = inputs
        sizes = pd.DataFrame(np.abs(_trusted(weight, surprise))[rows].clip(max=LARGEST_SURPRISE))
        # Units differ, and few are held out. So each may be as noisy as the noisiest fifth of all.
        by_unit = sizes.groupby(self.owners[rows]).transform("mean").where(sizes.notna())
        noisiest = by_unit.where(by_unit >= by_unit.quantile(USUAL_SHARE))
        levels = _levels(inputs, rows)
        variances, centre = self._variances(levels, drift_steps), _mean(levels)
        spread = _mean((self._centred_mean(levels) - centre)[rows] ** 2)
        _set(self.network, centre=centre)
        _set(
            self.network.monitor.cell,
            usual_surprise=_mean(noisiest.to_numpy()),
            # A level that has wandered may have gone much further by the time a new run starts.
            start_variance=16 * spread + variances["noise_variance"] / drift_steps,
            **variances,
        )

    def _variances(self, levels: Floats, drift_steps: int) -> dict[str, Floats]:
        """Capped at the usual peak, so a fault cannot hide in a variance that it has raised."""
        offsets = levels - self._smoothed(levels, 1 / drift_steps)
        readings = pd.DataFrame(offsets).notna().groupby(self.owners).cumsum().to_numpy()

        def variance(rate: float) -> Floats:
            # The monitor's means start from 0, and move on only with a reading.
            smoothed = self._smoothed(offsets, rate) * (1 - (1 - rate) ** readings)
            squares = np.where(np.isnan(offsets), np.nan, smoothed) ** 2
            return _mean(np.minimum(squares, usual_peak(squares))) + RESOLUTION**2

        # Offsets are correlated, so the filter needs their variance in the long run.
        long_run = min(drift_steps, DRIFT_STEPS)
        noise = 2 * long_run * variance(1 / long_run)
        return {
            "variance": variance(1),
            "mean_variance": variance(SMOOTHING),
            "noise_variance": noise,
            "drift_variance": noise / drift_steps**2,
        }

    def _trend(self, tracked: Tracked) -> Floats:
        return np.nan_to_num(self._centred_mean(tamed(_where(tracked.present > 0, tracked.x))))

    def _centred_mean(self, values: Floats) -> Floats:
        """Twice over, which leaves little of any rhythm that is shorter than the window."""
        for _ in range(2):
            groups = pd.DataFrame(values).groupby(self.owners)
            values = groups.rolling(TREND_STEPS, center=True, min_periods=1).mean().to_numpy()
        return values

    def _smoothed(self, values: Floats, rate: float) -> Floats:
        groups = pd.DataFrame(values).groupby(self.owners)
        return groups.ewm(alpha=rate, ignore_na=True).mean().to_numpy()

    @torch.no_grad()
    def _run(self, layer: Callable[..., Sequence[Tensor]], *given: Any) -> list[Tensor]:
        """Call `layer(lengths, *given)` on padded batches, and lay its results end to end again."""
        device, starts = device_of(self.network), offsets_of(self.lengths)[:-1]
        tensors = [as_tensor(each, device) for each in given]
        results: list[Tensor] = []
        for group in length_buckets(self.lengths, SAMPLES_IN_A_CALL):
            steps, real = _padded(starts[group], self.lengths[group])
            parts = layer(as_tensor(self.lengths[group], device), *(x[steps] for x in tensors))
            results = results or [x.new_empty(len(self.owners), x.shape[2]) for x in parts]
            for result, part in zip(results, parts, strict=True):
                result[steps[real]] = part[as_tensor(real, device)]
        return results


def without(rows: Flags, suspect: Flags) -> Flags:
    """If every row is suspect, none is unusual."""
    return rows & ~suspect if (rows & ~suspect).any() else rows


def usual_peak(values: Floats) -> Floats:
    """For each column, a height that most blocks of its known values stay under."""

    def of(known: Floats) -> float:
        starts = np.arange(0, len(known), max(len(known) // BLOCKS, SHORTEST_BLOCK))
        return np.quantile(np.maximum.reduceat(known, starts), USUAL_SHARE) if len(known) else 0.0

    return np.array([of(column[~np.isnan(column)]) for column in values.T])


def tamed(values: Floats) -> Floats:
    """With wild values cut down to a few times the usual peak, so that none decides a mean."""
    middle = pd.DataFrame(values).median().to_numpy()
    peak = usual_peak(np.abs(values - middle))
    limit = np.where(peak > 0, WILD * peak, np.inf)
    return np.clip(values, middle - limit, middle + limit)


def precision_of(values: Floats, least: float, unrelated: Flags | None = None) -> Floats:
    """The inverse covariance. Few readings of a channel pull it towards independence."""
    centred = np.nan_to_num(values - _mean(values))
    known = np.isfinite(values).astype(np.float64)
    covariance = centred.T @ centred / (known.T @ known).clip(min=1)
    if unrelated is not None:
        covariance *= np.outer(~unrelated, ~unrelated) + np.diag(unrelated)
    ridge = (values.shape[1] / known.sum(axis=0).clip(min=1)) ** 2 * covariance.diagonal()
    variances, axes = np.linalg.eigh(covariance + np.diag(ridge))
    return (axes / (variances.clip(min=0) + least**2)) @ axes.T


def given_others(values: Floats, least: float, unrelated: Flags | None = None) -> Floats:
    """The matrix that gives what remains of each channel given the others, in deviations."""
    precision = precision_of(values, least, unrelated)
    return precision / np.sqrt(precision.diagonal())


def _levels(monitor_inputs: list[Tensor], rows: Flags) -> Floats:
    """NaN outside `rows`, and where a level cannot be judged."""
    _, _, _, _, level, weight, *_ = monitor_inputs
    return np.where(rows[:, None], _trusted(weight, level), np.nan)


def _allowance(excess: Floats, upset: Floats, allowed: Floats) -> Floats:
    """For each column, the least factor of `upset` that covers all but an `allowed` share."""
    factors = np.zeros(len(allowed))
    for n, share in enumerate(allowed.clip(max=1)):
        if (rows := upset[:, n] > LEAST_UPSET).any():
            factors[n] = np.quantile(excess[rows, n] / upset[rows, n], 1 - share, method="lower")
    return factors


def _meters(values: Floats, changes: Floats, owners: Ints) -> Flags:
    """The channels that go one way through each sequence, and hardly ever step back.

    A noisy ramp is none, so it is held to its usual start. Nor is a count that often starts afresh.
    """
    ranks = pd.DataFrame(values).groupby(owners).rank(pct=True)
    order = pd.Series(np.arange(len(values))).groupby(owners).rank(pct=True)
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant has no correlation
        in_order = ranks.corrwith(order).abs().to_numpy() > ONE_WAY
    signs = np.sign(changes)
    return in_order & (np.abs(_mean(signs)) > ONE_WAY * _mean(np.abs(signs)))


def _on_time(tracked: Tracked) -> Tensor:
    return (tracked.weight > 0) & (tracked.lateness == 0)


def _random_gaps(shape: tuple[int, ...], rng: np.random.Generator) -> Flags:
    """Two windows in three lose single readings or rows, or a stretch of one channel or of all."""
    windows, steps, channels = shape
    begin, end = np.sort(rng.integers(-steps // 2, 3 * steps // 2, (2, windows, 1, 1)), axis=0)
    outage = (np.arange(steps)[:, None] >= begin) & (np.arange(steps)[:, None] < end)
    one_channel = np.arange(channels) == rng.integers(channels, size=(windows, 1, 1))
    rows = rng.random((windows, steps, 1)) < rng.uniform(0, MOST_ROWS_LOST, (windows, 1, 1))
    cells = rng.random(shape) < GAP_RATE
    kinds = [cells, rows, rows & one_channel, rows, outage & one_channel, outage]
    kind = rng.integers(3 * len(kinds) // 2, size=(windows, 1, 1))
    return np.select([kind == n for n in range(len(kinds))], kinds, False)


def _padded(starts: Ints, lengths: Ints) -> tuple[Ints, Flags]:
    """The rows of some spans, as (spans, steps), and which of them are not padding."""
    within = np.arange(lengths.max())
    return starts[:, None] + np.minimum(within, lengths[:, None] - 1), within < lengths[:, None]


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().astype(np.float64)


def _where(known: Tensor, values: Tensor) -> Floats:
    return _array(torch.where(known, values, torch.nan))


def _trusted(weight: Tensor, values: Tensor) -> Floats:
    """NaN where the weight is low for its channel. Short runs never reach a weight of 1."""
    return _where(weight > weight.amax(dim=0) / 2, values)


def _mean(values: Floats) -> Floats:
    """Of each column's known values; 0 if there are none."""
    return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0).clip(min=1)


def _set(module: nn.Module, **values: Any) -> None:
    for name, value in values.items():
        module.get_buffer(name).copy_(torch.as_tensor(value))
