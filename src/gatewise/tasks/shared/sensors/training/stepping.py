"""`Signals` a reading at a time, in ops that compile. An export holds it against `predict`."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gatewise.estimator.stepwise.carried import Carried
from gatewise.estimator.stepwise.stepper import Stepper
from gatewise.tasks.shared.preparation import LARGEST, Scaler
from gatewise.tasks.shared.sensors.signals import Signals

# Its square is still a float32, and so is a sum of many.
HUGE = 1e18


def constant(values: ArrayLike) -> Tensor:
    return torch.tensor(np.asarray(values, np.float32))


def standardised(values: Tensor, scaler: Scaler) -> Tensor:
    """The mean is taken off in two parts, since its rounding may be large beside the deviation."""
    mean = scaler.mean.astype(np.float32)
    return (values - constant(mean) - constant(scaler.mean - mean)) / constant(scaler.scale)


class _Numbers(NamedTuple):
    """`recent` is (steps back, channels), gaps filled. `age` counts a channel's steps so far."""

    recent: Tensor
    age: Tensor

    def standardised(self, lag: int, scaler: Scaler, units: tuple[float, ...] = ()) -> Tensor:
        """The readings, or their changes over `lag`; with `units`, on a log scale. 0 if unknown."""
        values = self.recent[:1] - self.recent[lag : lag + 1] if lag else self.recent[:1]
        if units:
            size = (values / constant(units)).abs().clamp(max=HUGE)
            values = values.sign() * (size + (size * size + 1).sqrt()).log()
        return torch.where(self.age > lag, standardised(values, scaler), 0.0)


class SensorStep:
    """Gives the network's output for the sequence so far, as `Signals.outputs` does.

    Overlapping windows run side by side, as the rows of a batch. While a segment is incomplete,
    its last sample is repeated, and the network's new state is not kept.
    """

    def __init__(self, signals: Signals, network: nn.Module) -> None:
        self.signals, self.framing, self.stepper = signals, signals.framing, Stepper(network)
        self.lanes = -(-self.framing.window // self.framing.stride) or 1

    def __call__(self, readings: Tensor, carried: Carried) -> Tensor:
        framing, segment = self.framing, self.framing.segment
        samples = self._encoded(readings, carried)[:, None]
        if not framing.window and segment == 1:
            return self._outputs(samples, carried)
        age, begun = self._ages(carried)
        restart, keep = (age < segment) if framing.window else None, None
        if segment > 1:
            place = age % segment
            samples, keep = self._segments(samples, place, carried), place == segment - 1
        outputs = self._outputs(samples.expand(self.lanes, -1, -1), carried, restart, keep)
        if not framing.window:
            return outputs
        # The answer is from the oldest window that holds this step.
        ages = torch.where(begun & (age < framing.window), age, -1.0)
        oldest = ages.amax(0, keepdim=True)
        output = torch.where((ages == oldest)[:, None], outputs, 0.0).sum(0, keepdim=True)
        return output if framing.per_step else self._mean_of_windows(output, oldest + 1, carried)

    def _encoded(self, readings: Tensor, carried: Carried) -> Tensor:
        """One sample: the network's channels, then any events, then any downtime."""
        signals, preparation = self.signals, self.signals.preparation
        count, width = len(preparation.numeric), preparation.width
        present = readings.isfinite()
        readings = torch.where(present, readings, 0.0)
        levels, changes = [], []
        if count:
            numbers = self._filled(readings[:, :count], present[:, :count], carried)
            values = numbers.standardised(signals.difference, preparation.scaler)
            if preparation.whitening is not None:
                values = values.clamp(-HUGE, HUGE) @ constant(preparation.whitening)
            limit = preparation.clamp or LARGEST
            levels = [values.clamp(-limit, limit)]
            if scaler := signals.change_scaler:
                changes = [numbers.standardised(signals.change_lag, scaler, signals.change_scales)]
        if preparation.categories:
            codes = readings[:, count:width].floor() + 1
            known = (codes > 0) & (codes < constant(preparation.category_sizes))
            levels.append(torch.where(known & present[:, count:width], codes, 0.0))
        parts = [*levels, *changes]
        if signals.gaps:
            parts.append((~present[:, list(map(preparation.numeric.index, signals.gaps))]).float())
        if signals.interval:  # a device has no times, so an absent step comes as a row of gaps
            parts.append(torch.zeros(1, 1))
        if events := signals.event_scales:
            parts.append(readings[:, width : width + len(events)] / constant(events))
        if signals.has_downtime:
            parts.append((readings[:, -1:] != 0).float())
        return torch.cat(parts, dim=1)

    def _filled(self, numbers: Tensor, present: Tensor, carried: Carried) -> _Numbers:
        lag, count = max(self.signals.difference, self.signals.change_lag), numbers.shape[1]
        past, age = carried.take("last readings", max(lag, 1), count), carried.take("age", 1, count)
        filled = torch.where(present, numbers, past.value[:1])
        recent = torch.cat([filled, past.value])
        past.value = recent[:-1]
        age.value = torch.where(present | (age.value > 0), age.value + 1, 0.0).clamp(max=lag + 1)
        return _Numbers(recent, age.value)

    def _ages(self, carried: Carried) -> tuple[Tensor, Tensor]:
        """For each lane, the earlier samples in its window, and whether it has begun one."""
        framing, clock = self.framing, carried.take("clock", 1)
        period = self.lanes * framing.stride if framing.window else framing.segment
        elapsed = clock.value - torch.arange(float(self.lanes)) * framing.stride
        # It runs through two periods, and then repeats the second.
        clock.value = torch.where(clock.value < 2 * period - 1, clock.value + 1, float(period))
        return elapsed % period, elapsed >= 0

    def _segments(self, sample: Tensor, place: Tensor, carried: Carried) -> Tensor:
        """(lanes, segment, channels), where `sample` is at `place` and all after it."""
        signals, segment = self.signals, self.framing.segment
        buffer = carried.take("segment", self.lanes, segment, sample.shape[2])
        ahead = (torch.arange(float(segment)) - place[:, None])[..., None]
        samples = buffer.value = torch.where(ahead >= 0, sample, buffer.value)
        if signals.phases is None:
            return samples
        measured = np.zeros(sample.shape[2], bool)
        measured[: len(signals.measured)] = signals.measured
        mean, scale = np.zeros((segment, len(measured))), np.ones((segment, len(measured)))
        mean[:, measured] = signals.phases.mean.reshape(segment, -1)
        scale[:, measured] = signals.phases.scale.reshape(segment, -1)
        limit = signals.preparation.clamp or LARGEST
        values = ((samples - constant(mean)) / constant(scale)).clamp(-limit, limit)
        return torch.where(constant(measured) > 0, torch.where(ahead > 0, 0.0, values), samples)

    def _outputs(
        self,
        samples: Tensor,
        carried: Carried,
        restart: Tensor | None = None,
        keep: Tensor | None = None,
    ) -> Tensor:
        signals, channels = self.signals, len(self.signals.measured)
        samples = samples[:, None]
        inputs = {
            "x": samples[..., :channels],
            "lengths": torch.ones(self.lanes, dtype=torch.int64),
        }
        if events := len(signals.event_scales):
            inputs["events"] = samples[..., channels : channels + events].sum(2)
        if signals.has_downtime:
            inputs["resets"] = samples[..., -1].amax(2) > 0
        return self.stepper(carried, inputs, restart, keep)[0].reshape(self.lanes, -1)

    def _mean_of_windows(self, output: Tensor, length: Tensor, carried: Carried) -> Tensor:
        """Each window weighs by its length. All but the last are whole."""
        mean, weight = (
            carried.take("windows mean", *output.shape),
            carried.take("windows weight", 1),
        )
        total, is_whole = weight.value + length, length == self.framing.window
        result = mean.value + (output - mean.value) * (length / total)
        mean.value = torch.where(is_whole, result, mean.value)
        weight.value = torch.where(is_whole, total, weight.value)
        return result
