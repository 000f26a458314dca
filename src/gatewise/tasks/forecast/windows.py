"""From origins to the network's inputs, and from its outputs back to the target's units.

Each window is centred on its own mean, so a level never seen in training is no surprise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.references import mean_present, references
from gatewise.tasks.shared.preparation import undo_log

Inputs = dict[str, NDArray[Any]]

# With fewer values than this, a new series' deviation is taken to be a share of its level.
FEWEST_FOR_A_STD = 4
GUESSED_RELATIVE_STD = 0.2


@dataclass(frozen=True)
class Scaling:
    """The mean and scale of each window, both (windows, 1). A constant series has scale 0."""

    mean: Floats
    scale: Floats

    @classmethod
    def of(cls, mean: Floats, variance: Floats, count: Ints, window_std: Floats) -> "Scaling":
        """Blend each window's own deviation with `window_std`, the usual one of its series."""
        own = np.sqrt(variance)
        guess = np.where(count < FEWEST_FOR_A_STD, GUESSED_RELATIVE_STD * abs(mean), own)
        usual = np.where(window_std > 0, window_std, guess)
        # A series that has shrunk to a sliver of its old size must not keep its old noise.
        size = 3 * (own + abs(mean))
        usual = np.where((size > 0) & (size < usual), size, usual)
        return cls(mean, np.hypot(own, usual) / np.sqrt(2))

    def apply(self, values: Floats) -> NDArray[np.float32]:
        # The floor keeps the rounding error of a constant from passing for a signal.
        floor = 1e-9 * abs(self.mean) + 1e-30
        return ((values - self.mean) / np.maximum(self.scale, floor)).clip(-1e3, 1e3).astype("f4")


@dataclass(frozen=True)
class Windows:
    """Reads windows from a panel. Only the batch asked for is ever copied."""

    panel: Panel
    layout: WindowLayout
    columns: ForecastColumns
    head: str

    def cut(self, origins: Origins, kept: Ints | None = None) -> tuple[Inputs, Scaling]:
        """The network's inputs. In training, `kept` limits each window to its last few steps."""
        panel, layout = self.panel, self.layout
        inputs, window, scaling = self.ahead(origins, kept)
        length = layout.segments * layout.segment
        rows = origins.rows[:, None] + np.arange(1 - length, 1)
        seen = layout.lookback if kept is None else kept
        first = np.maximum(panel.first[origins.rows], origins.rows + 1 - seen)[:, None]
        padded = np.pad(window, [(0, 0), (length - layout.lookback, 0)], constant_values=np.nan)
        inputs |= self.behind(np.maximum(rows, 0), padded, rows >= first)
        if self.columns.preparation.downtime:
            inputs["resets"] = (rows <= first)[:, :: layout.segment]
        return inputs, scaling

    def behind(self, rows: Ints, target: Floats, valid: NDArray[np.bool_]) -> Inputs:
        """What the encoder reads at `rows`, a segment to a step. `target` is already scaled."""
        panel, segment = self.panel, self.layout.segment
        observed = ~np.isnan(target)
        history = np.empty((*rows.shape, 2 + panel.covariates.shape[1]), np.float32)
        history[..., 0] = np.where(observed, target, 0)
        history[..., 1] = observed
        history[..., 2:] = panel.covariates.take(rows, axis=0) * valid[..., None]
        if clamp := self.columns.preparation.clamp:
            history[..., 0] = history[..., 0].clip(-clamp, clamp)
        by_segment = (len(rows), -1, segment)
        inputs: Inputs = {"history": history.reshape(*by_segment, history.shape[-1])}
        if panel.calendar.shape[1]:
            ends = slice(segment - 1, None, segment)
            codes = panel.calendar[rows[:, ends]].astype(np.int64) + 1
            inputs["calendar"] = codes * valid[:, ends, None]
        if panel.events.shape[1]:
            events = panel.events[rows] * valid[..., None]
            inputs["events"] = events.reshape(*by_segment, events.shape[-1]).mean(axis=2)
        return inputs

    def ahead(self, origins: Origins, kept: Ints | None = None) -> tuple[Inputs, Floats, Scaling]:
        """What is known of the forecast period, with the scaled window and its scaling."""
        panel, layout = self.panel, self.layout
        window = panel.look_back(panel.signal, origins, layout.lookback)
        if kept is not None:
            window[np.arange(layout.lookback, 0, -1) > kept[:, None]] = np.nan
        scaling = self._scaling(window, origins)
        window = scaling.apply(window)
        rows = origins.ahead(0, layout.reach)
        inputs: Inputs = {}
        if self.head == "decoder":
            zero = scaling.apply(np.zeros(1))
            inputs["references"] = references(*self._on_local_clock(window, origins), zero, layout)
        if (known := self._known(origins, rows)).shape[-1]:
            inputs["known"] = known
        if panel.calendar.shape[1]:
            inputs["calendar_ahead"] = panel.calendar[rows].astype(np.int64) + 1
        if panel.events.shape[1] and self.head in ("decoder", "recursive"):
            inputs["events_ahead"] = panel.events[rows] * self.columns.planned_events
        if self.columns.identities:
            inputs["series"] = panel.codes[panel.series_of(origins.rows)].astype(np.int64)
        if panel.signal.shape[1] > 1:
            inputs["target"] = origins.targets.astype(np.int64)
        return inputs, window, scaling

    def restore(self, outputs: Floats, origins: Origins, scaling: Scaling) -> Floats:
        """The horizon's levels and spreads, before any log is undone."""
        outputs = outputs.astype(np.float64) * scaling.scale[..., None]
        outputs[..., 0] += scaling.mean
        if lag := self.columns.preparation.difference:
            outputs[..., 1:] **= 2
            outputs[:, :lag, 0] += self._last_cycle(origins, lag)[:, : outputs.shape[1]]
            for step in range(lag, outputs.shape[1]):
                outputs[:, step] += outputs[:, step - lag]
            outputs[..., 1:] **= 0.5
        return outputs[:, self.layout.gap :]

    def in_units(self, levels: Floats) -> Floats:
        return undo_log(levels) if self.columns.preparation.log else levels

    def _scaling(self, window: Floats, origins: Origins) -> Scaling:
        which = (self.panel.series_of(origins.rows), origins.targets)
        count = np.isfinite(window).sum(axis=1)
        blank = 0.0 if self.columns.preparation.difference else self.panel.centre[which]
        mean = np.where(count > 0, mean_present(window, 1), blank)[:, None]
        variance = mean_present((window - mean) ** 2, 1)[:, None]
        return Scaling.of(mean, variance, count[:, None], self.panel.window_std[which][:, None])

    def _on_local_clock(self, window: Floats, origins: Origins) -> tuple[Floats, Ints]:
        """The window and the steps ahead, moved so that a day ago is the same local hour."""
        shifts, lookback, reach = self.panel.shifts, self.layout.lookback, self.layout.reach
        ahead = np.broadcast_to(np.arange(reach), (len(origins), reach))
        if shifts is None:
            return window, ahead
        rows = np.maximum(origins.ahead(-lookback, reach), self.panel.first[origins.rows, None] - 1)
        moved = shifts[np.maximum(rows, 0)] - shifts[origins.rows, None]
        source = (np.arange(lookback) - moved[:, :lookback]).clip(0, lookback - 1)
        return np.take_along_axis(window, source, axis=1), ahead + moved[:, lookback:]

    def _known(self, origins: Origins, rows: Ints) -> NDArray[np.float32]:
        """The known columns, after their values a season ago, which the references reflect."""
        covariates, columns = self.panel.covariates, self.columns
        now = covariates.take(rows, axis=0)
        if self.head == "recursive":
            return np.where(columns.is_known, now, covariates[origins.rows, None])
        parts = []
        for season in self.layout.visible_seasons if self.head == "decoder" else ():
            earlier = origins.rows[:, None] + 1 - season + np.arange(rows.shape[1]) % season
            valid = earlier >= self.panel.first[origins.rows, None]
            numbers = covariates.take(np.maximum(earlier, 0), 0)[..., : len(columns.known.numeric)]
            parts.append(numbers * valid[..., None])
        if self.head == "decoder" and columns.known.numeric:
            parts += self._trailing_means(origins)
        return np.concatenate([*parts, now[..., columns.is_known]], axis=-1)

    def _trailing_means(self, origins: Origins) -> list[Floats]:
        """The known numbers averaged over recent steps: a building follows the weather slowly."""
        spans, reach = self.layout.smoothing, self.layout.reach
        rows = origins.ahead(-max(spans), reach)
        rows = np.maximum(rows, self.panel.first[origins.rows, None])
        totals = self.panel.covariates.take(rows, 0)[..., : len(self.columns.known.numeric)].cumsum(
            1
        )
        return [(totals[:, -reach:] - totals[:, -reach - span : -span]) / span for span in spans]

    def _last_cycle(self, origins: Origins, lag: int) -> Floats:
        """The latest level at each phase of `lag`, which the forecast changes are added to."""
        panel = self.panel
        cycles = max(1, self.layout.lookback // lag)
        window = panel.look_back(panel.level, origins, cycles * lag)
        centre = panel.centre[panel.series_of(origins.rows), origins.targets]
        latest = _last_present(window, centre)
        return _last_present(window.reshape(len(origins), cycles, lag), latest[:, None])


def _last_present(values: Floats, otherwise: Floats) -> Floats:
    """The last value along axis 1 that is not NaN."""
    age = np.isfinite(values)[:, ::-1].argmax(axis=1, keepdims=True)
    last = np.take_along_axis(values[:, ::-1], age, axis=1)[:, 0]
    return np.where(np.isnan(last), otherwise, last)
