"""From origins to the network's inputs, and from its outputs back to the target's units.

Each window is centred on its own mean, so a level never seen in training is no surprise.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.analogues import analogue_forecast
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.direct import direct_references, past_each_bend, shares_of_guesses
from gatewise.tasks.forecast.glitches import (
    follow_routine,
    follow_shift,
    forget_episodes,
    forget_stoppage,
    mend,
)
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.leads import lead_effects
from gatewise.tasks.forecast.one_off import one_off_closures, steps_to_reopening
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.present import mean_present
from gatewise.tasks.forecast.references import RECENT_VALUES, references
from gatewise.tasks.forecast.young import size_of
from gatewise.tasks.shared.preparation import undo_log

InputArrays = dict[str, NDArray[Any]]

# With fewer values than this, a new series' deviation is taken to be a share of its level.
FEWEST_FOR_A_STD = 4
GUESSED_RELATIVE_STD = 0.2
# With no value at all, its scale is this share of the level that its attributes suggest.
RELATIVE_STD_OF_A_GUESS = 0.5
# Counts are scaled by their window's mean plus this share of a typical series' mean.
COUNT_PRIOR = 0.5


@dataclass(frozen=True)
class Scaling:
    """The mean and scale of each window, both (windows, 1). A constant series has scale 0.

    `last_cycle` holds the levels that forecast differences are added to. `effect_size` is what
    an effect of 1 adds to each window's level. `skips`, (windows, lookback), leads from each step
    of a forgotten closure to the step whose other columns stand in for its own.
    """

    mean: Floats
    scale: Floats
    last_cycle: Floats | None = None
    effect_size: Floats | float = 0.0
    skips: Ints | None = None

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

    @property
    def effect_unit(self) -> Floats:
        """An effect of 1, in each window's units."""
        return self.effect_size / np.where(self.scale > 0, self.scale, np.inf)

    def as_if_open(self, rows: Ints, origins: Origins) -> Ints:
        """`rows`, (windows, steps), moved by `skips`. Else the network would make up for zeros."""
        if self.skips is None:
            return rows
        ages = (origins.rows[:, None] - rows).clip(-1, self.skips.shape[1])
        return rows + np.take_along_axis(np.pad(self.skips, [(0, 0), (1, 1)]), -2 - ages, axis=1)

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

    def cut(self, origins: Origins, kept: Ints | None = None) -> tuple[InputArrays, Scaling]:
        """The network's inputs. In training, `kept` limits each window to its last few steps."""
        panel, layout = self.panel, self.layout
        inputs, window, scaling = self.ahead(origins, kept)
        length = layout.segments * layout.segment
        rows = origins.rows[:, None] + np.arange(1 - length, 1)
        seen = layout.lookback if kept is None else kept
        first = np.maximum(panel.first[origins.rows], origins.rows + 1 - seen)[:, None]
        padded = np.full(rows.shape, np.nan, window.dtype)
        padded[:, -layout.lookback :] = window
        inputs_at = np.maximum(scaling.as_if_open(rows, origins), 0)
        inputs |= self.behind(np.maximum(rows, 0), padded, rows >= first, inputs_at)
        if self.columns.preparation.downtime:
            inputs["resets"] = (rows <= first)[:, :: layout.segment]
        return inputs, scaling

    def behind(
        self, rows: Ints, target: Floats, valid: Flags, inputs_at: Ints | None = None
    ) -> InputArrays:
        """What the encoder reads at `rows`, a segment to a step. `target` is already scaled."""
        panel, segment = self.panel, self.layout.segment
        observed = ~np.isnan(target)
        history = np.empty((*rows.shape, 2 + panel.covariates.shape[1]), np.float32)
        history[..., 0] = np.where(observed, target, 0)
        history[..., 1] = observed
        history[..., 2:] = self._covariates(rows if inputs_at is None else inputs_at)
        history[..., 2:] *= valid[..., None]
        if clamp := self.columns.preparation.clamp:
            history[..., 0] = history[..., 0].clip(-clamp, clamp)
        by_segment = (len(rows), -1, segment)
        inputs: InputArrays = {"history": history.reshape(*by_segment, history.shape[-1])}
        if panel.calendar.shape[1]:
            ends = slice(segment - 1, None, segment)
            codes = panel.calendar[rows[:, ends]].astype(np.int64) + 1
            inputs["calendar"] = codes * valid[:, ends, None]
        if panel.events.shape[1]:
            events = panel.events[rows] * valid[..., None]
            inputs["events"] = events.reshape(*by_segment, events.shape[-1]).mean(axis=2)
        return inputs

    def ahead(
        self, origins: Origins, kept: Ints | None = None
    ) -> tuple[InputArrays, Floats, Scaling]:
        """What is known of the forecast period, with the scaled window and its scaling."""
        panel, layout = self.panel, self.layout
        window, scaling = self.scaled(origins, kept)
        rows = origins.ahead(0, layout.reach)
        inputs: InputArrays = {}
        if self.head == "decoder":
            inputs |= self._references(window, origins, scaling)
        if panel.static is not None:
            inputs["static"] = panel.static[panel.series_of(origins.rows)]
        if (known := self._known(origins, rows, scaling)).shape[-1]:
            inputs["known"] = known
        if panel.calendar.shape[1]:
            inputs["calendar_ahead"] = self._calendar_ahead(origins, rows)
        if panel.events.shape[1] and self.head in ("decoder", "recursive"):
            inputs["events_ahead"] = panel.events[rows] * self.columns.planned_events
        if self.columns.identities:
            inputs["series"] = panel.codes[panel.series_of(origins.rows)].astype(np.int64)
        if panel.signal.shape[1] > 1:
            inputs["target"] = origins.targets.astype(np.int64)
        return inputs, window, scaling

    def _calendar_ahead(self, origins: Origins, rows: Ints) -> Ints:
        """The network expects the others' closures, so the month stands still for one without."""
        panel, fields = self.panel, self.columns.calendar
        codes = panel.calendar[rows].astype(np.int64)
        if panel.own_season is not None and "month" in fields:
            own, month = panel.own_season[origins.rows, origins.targets], fields.index("month")
            codes[own, :, month] = panel.calendar[origins.rows[own], month, None]
        return codes + 1

    def scaled(self, origins: Origins, kept: Ints | None = None) -> tuple[Floats, Scaling]:
        """(origins, lookback) of the signal, with NaN in its gaps; and how it was scaled."""
        last_cycle, size = None, self.effect_size(origins)
        forgotten, lag = self.forgotten(origins), self.columns.preparation.difference
        if kept is None:
            window = self._mended_levels(origins, size)
            if lag:
                last_cycle = self._last_cycle(window, origins, lag)
                window = window[:, lag:] - window[:, :-lag]
        else:
            window = self.panel.look_back(self.panel.signal, origins, self.layout.lookback)
            window[np.arange(self.layout.lookback, 0, -1) > kept[:, None]] = np.nan
            if forgotten is not None:
                window[forgotten[:, lag:] | forgotten[:, : self.layout.lookback]] = np.nan
            if self._learns_yearly_shifts:
                effect = self.effect(origins, -self.layout.lookback, 0)
                effect = None if effect is None else effect * size
                forget_stoppage(window, effect, self.layout)
                follow_shift(window, effect, self.layout)
        scaling = self._scaling(window, origins, kept, size)
        skips = None if forgotten is None else steps_to_reopening(forgotten[:, lag:])
        scaling = replace(scaling, last_cycle=last_cycle, effect_size=size, skips=skips)
        return scaling.apply(window), scaling

    @property
    def _learns_yearly_shifts(self) -> bool:
        """Whether the network would add a season's start to a window that has been moved to it.

        It is then trained on moved windows.
        """
        columns, layout, seconds = self.columns, self.layout, self.panel.grid.clock.seconds
        by_month = "month" in columns.calendar and (seconds or np.inf) <= DAY
        shifts = 0 < layout.shift_history <= layout.lookback and not columns.preparation.difference
        return bool(by_month and shifts and layout.smoother)

    def _mended_levels(self, origins: Origins, size: Floats) -> Floats:
        """The levels behind each window, without bad last readings, shifts and past episodes.

        Readings are judged before they are differenced, as one bad reading spoils two changes.
        """
        layout, own = self.layout, slice(-self.length, None)
        length = max(self.length, layout.shift_history)
        levels, effect = self.levels_and_effect(origins, length, size)
        turns = self.turns(origins)
        mend(levels[:, own], None if effect is None else effect[:, own], layout, turns)
        follow_shift(levels, effect, layout)
        follow_routine(levels, effect, layout)
        forget_episodes(levels, effect, layout)
        return levels[:, own]

    def turns(self, origins: Origins) -> Flags | None:
        panel, turns = self.panel, np.zeros((len(origins), RECENT_VALUES), bool)
        if panel.turns is not None:
            turns |= panel.turns[origins.ahead(-RECENT_VALUES, 0).clip(0), origins.targets[:, None]]
        if switches := self.columns.switches:
            turns |= switches.turns(panel, origins, self.layout)
        return turns if turns.any() else None

    @property
    def length(self) -> int:
        return self.layout.lookback + self.columns.preparation.difference

    def given(self, origins: Origins, length: int) -> Floats:
        """(origins, length) of the level, before anything is taken out of it."""
        if switches := self.columns.switches:
            return switches.look_back(self.panel, self.panel.level, origins, length)
        return self.panel.look_back(self.panel.level, origins, length)

    def forgotten(self, origins: Origins) -> Flags | None:
        """(origins, length) as `one_off_closures`, or None if there are none."""
        if not self.layout.forgets_closures:
            return None
        season = max(self.layout.seasons, default=1)
        found = one_off_closures(self.in_units(self.given(origins, self.length)), season)
        return found if found.any() else None

    def levels_and_effect(
        self, origins: Origins, length: int, size: Floats
    ) -> tuple[Floats, Floats | None]:
        levels = self.given(origins, length)
        if (forgotten := self.forgotten(origins)) is not None:
            levels[:, -self.length :][forgotten] = np.nan
        if self.panel.beyond is not None:
            levels -= self.beyond(origins, -length, 0)
        if (effect := self.effect(origins, -length, 0)) is not None:
            effect = effect * size
        if leads := self.columns.leads:
            led = lead_effects(leads, self.panel, origins, length, self.layout)[:, :length]
            effect = led if effect is None else effect + led
        forget_stoppage(levels, effect, self.layout)
        return levels, effect

    def without_leads(
        self, window: Floats, origins: Origins, scaling: Scaling
    ) -> tuple[Floats, Floats]:
        """The scaled window less the effect of the leading columns, and their effect ahead."""
        layout, lag = self.layout, self.columns.preparation.difference
        if not (leads := self.columns.leads):
            return window, np.zeros((len(origins), layout.reach), np.float32)
        effect = lead_effects(leads, self.panel, origins, layout.lookback + lag, layout)
        effect = effect[:, lag:] - effect[:, :-lag] if lag else effect
        effect *= np.isfinite(window).any(axis=1, keepdims=True) & (scaling.scale > 0)
        behind, ahead = np.hsplit(scaling.apply(scaling.mean + effect), [layout.lookback])
        return window - behind, ahead

    def restore(self, outputs: Floats, origins: Origins, scaling: Scaling) -> Floats:
        """The horizon's levels and spreads, before any log is undone."""
        outputs = outputs.astype(np.float64) * scaling.scale[..., None]
        outputs[..., 0] += scaling.mean
        if scaling.last_cycle is not None:
            lag = self.columns.preparation.difference
            outputs[..., 1:] **= 2
            outputs[:, :lag, 0] += scaling.last_cycle[:, : outputs.shape[1]]
            for step in range(lag, outputs.shape[1]):
                outputs[:, step] += outputs[:, step - lag]
            outputs[..., 1:] **= 0.5
        outputs[..., 0] += self.beyond(origins, 0, self.layout.reach)
        return outputs[:, self.layout.gap :]

    def beyond(self, origins: Origins, start: int, stop: int) -> Floats:
        """The effect guessed for numbers past their range, as far as each window bears it out."""
        panel, lookback = self.panel, self.layout.lookback
        if panel.beyond is None or panel.effect is None:
            return np.zeros((len(origins), stop - start))
        guesses, widths, size = panel.beyond, panel.widths_beyond, self.effect_size(origins)
        effect = self._around(guesses, origins, start, stop).sum(axis=2) * size
        shown = np.flatnonzero(self._around(guesses, origins, -lookback, 0).any(axis=(1, 2)))
        if not len(shown):
            return effect
        origins, size = origins[shown], size[shown]
        rest = panel.look_back(panel.level, origins, lookback)
        rest -= self._around(panel.effect, origins, -lookback, 0) * size
        behind, asked = (
            past_each_bend(*(self._around(x, origins, *steps) for x in (guesses, widths)))
            * size[..., None, None]
            for steps in ((-lookback, 0), (start, stop))
        )
        shares = shares_of_guesses(rest, behind, self.layout)
        effect[shown] = np.einsum("wscb,wcb->ws", asked, shares)
        return effect

    def in_units(self, levels: Floats) -> Floats:
        return undo_log(levels) if self.columns.preparation.log else levels

    def _scaling(
        self, window: Floats, origins: Origins, kept: Ints | None, size: Floats
    ) -> Scaling:
        panel, columns = self.panel, self.columns
        series = panel.series_of(origins.rows)
        which = (series, origins.targets, None)
        count, usual = np.isfinite(window).sum(axis=1, keepdims=True), self._usual(origins)
        level = centre = panel.centre[which]
        if panel.suggested is not None:
            new = panel.codes[series] == 0 if kept is None else kept == 0
            guessed = new[:, None] & (count == 0)
            level = np.where(guessed, panel.suggested[which], centre)
        blank = 0.0 if columns.preparation.difference else level
        mean = np.where(count > 0, mean_present(window, 1)[:, None], blank)
        if columns.typical_count is not None:
            prior = COUNT_PRIOR * columns.typical_count[origins.targets, None]
            return Scaling(np.zeros_like(mean), mean.clip(0) + prior)
        if columns.level_power is not None:
            growth = (mean / np.where(centre > 0, centre, np.inf)).clip(0.2, 100)
            usual = usual * growth ** columns.level_power[origins.targets, None]
            # Files of format 1 have no power, and keep the guess in `Scaling.of`, which has no log.
            guess = GUESSED_RELATIVE_STD * size_of(mean, columns.preparation.log)
            usual = np.where((usual == 0) & (count < FEWEST_FOR_A_STD), guess, usual)
        scaling = Scaling.of(mean, mean_present((window - mean) ** 2, 1)[:, None], count, usual)
        scale = scaling.scale
        if (effect := self.effect(origins, -1, self.layout.reach)) is not None:
            # After a calm, the known columns may foretell changes far larger than the window's.
            change = abs(effect - effect[:, :1]).mean(axis=1, keepdims=True)
            scale = np.maximum(scale, change * size / 2)
        if panel.suggested is not None:
            suggested = size_of(level, columns.preparation.log)
            scale = np.where(guessed, RELATIVE_STD_OF_A_GUESS * suggested, scale)
        return Scaling(mean, scale)

    def _usual(self, origins: Origins) -> Floats:
        """(origins, 1): the deviation within a window, in training."""
        return self.panel.window_std[self.panel.series_of(origins.rows), origins.targets, None]

    def effect_size(self, origins: Origins) -> Floats:
        """(origins, 1): what an effect of 1 adds to the level."""
        panel, layout, size = self.panel, self.layout, self._usual(origins)
        if not panel.effect_size or panel.effect is None:
            return size
        if (is_new := panel.codes[panel.series_of(origins.rows)] == 0).any():
            new = origins[is_new]
            levels = self.given(new, layout.lookback)
            effect = self._around(panel.effect, new, -layout.lookback, layout.reach)
            centre = panel.centre[panel.series_of(new.rows), new.targets]
            peaks = np.zeros((2, len(new)))
            if panel.usual_peaks is not None:
                peaks[:] = panel.peak_at(new), panel.usual_peaks[new.rows, new.targets]
            own = centre, peaks, new.targets
            size[is_new, 0] = panel.effect_size.units(levels, effect, *own, layout)
        return size

    def _references(self, window: Floats, origins: Origins, scaling: Scaling) -> InputArrays:
        """The simple forecasts that the decoder weighs and, with a smoother, its errors' size."""
        layout, typical, inputs = self.layout, self.columns.typical_count, {}
        zero = scaling.apply(np.zeros(1))
        rest, led = self.without_leads(window, origins, scaling)
        if typical is not None:
            # Counts are not centred, so a blank window must be given the level that it stands for.
            prior = typical[origins.targets, None] / scaling.scale
            blank = np.isnan(window).all(axis=1, keepdims=True)
            window = np.where(blank, 1 - COUNT_PRIOR * prior, window)
        local, ahead = self._on_local_clock(window, origins)
        parts = [references(local, ahead, zero, layout)]
        if typical is not None:
            parts.append(np.broadcast_to(prior[:, None], (*ahead.shape, 1)))
        if (effect := self.panel.effect) is not None:
            effect, unit = self._over_window(effect, origins, scaling), scaling.effect_unit
            parts.append(direct_references(window, effect, unit, layout).clip(-1e3, 1e3))
        if self.columns.leads:
            # The models below forecast what the leading columns leave, and `add` puts those back.
            window = np.where(np.isnan(rest), window, rest)
            parts.append(led[..., None])
        local_steps = ahead.clip(0, layout.reach - 1)
        past_occasions, coming_occasions = self.occasions(origins, scaling)
        if self.columns.occasional or self.columns.leads:
            local, _ = self._on_local_clock(window - past_occasions, origins)

        def add(forecast: Floats) -> None:
            forecast = np.take_along_axis(forecast, local_steps, 1) + coming_occasions + led
            parts.append(forecast[..., None].clip(-1e3, 1e3))

        if layout.analogues:
            add(analogue_forecast(local, layout))
        if layout.regression:
            known, further = self.regressors(origins, scaling)
            add(layout.regression.forecast(local, known) + further)
        if layout.smoother:
            forecast, deviation = layout.smoother.forecast(local, zero)
            add(forecast)
            if typical is not None:
                # The level that fills a blank window must not pass for a steady history.
                deviation = np.where(blank, 1.0, deviation)
            inputs["deviation"] = deviation[..., None].astype(np.float32)
        return {"references": np.concatenate(parts, axis=-1, dtype=np.float32), **inputs}

    def effect(self, origins: Origins, start: int, stop: int) -> Floats | None:
        effect = self.panel.effect
        return None if effect is None else self._around(effect, origins, start, stop)

    def _around(self, values: Floats, origins: Origins, start: int, stop: int) -> Floats:
        """Steps before the history begins repeat its first."""
        rows = np.maximum(origins.ahead(start, stop), self.panel.first[origins.rows, None])
        return values[rows, origins.targets[:, None]]

    def _over_window(self, values: Floats, origins: Origins, scaling: Scaling) -> Floats:
        """`_around` for the look-back and the reach, as if no forgotten closure had been."""
        rows = scaling.as_if_open(origins.ahead(-self.layout.lookback, self.layout.reach), origins)
        rows = np.maximum(rows, self.panel.first[origins.rows, None])
        return values[rows, origins.targets[:, None]]

    def occasions(self, origins: Origins, scaling: Scaling) -> tuple[Floats | float, ...]:
        """What the occasional columns add to each scaled window, and to the steps after it."""
        if (effect := self.panel.occasional_effect) is None:
            return 0.0, 0.0
        lookback = self.layout.lookback
        effect = self._over_window(effect, origins, scaling)
        effect -= np.median(effect[:, :lookback], axis=1, keepdims=True)
        effect *= scaling.effect_unit
        return effect[:, :lookback], effect[:, lookback:]

    def regressors(self, origins: Origins, scaling: Scaling) -> tuple[Floats, Floats | float]:
        """(origins, columns, lookback + reach): the known numbers, on the local clock.

        A slope from a cool week says nothing of a hot day, so they stop at the window's own range.
        Also gives what the direct path adds to each step ahead for the rest of the way.
        """
        lookback, reach, columns = self.layout.lookback, self.layout.reach, self.columns
        if not (numbers := len(columns.known.numeric)):
            return np.empty((len(origins), 0, lookback + reach)), 0.0
        rows = scaling.as_if_open(origins.ahead(-lookback, reach), origins)
        if (moved := self._clock_moves(origins)) is not None:
            rows = np.minimum(rows - moved, rows[:, -1:])
        rows = np.maximum(rows, self.panel.first[origins.rows, None])
        known = self.panel.covariates.take(rows, axis=0)[..., :numbers].swapaxes(1, 2).copy()
        behind, ahead = known[..., :lookback], known[..., lookback:].copy()
        held = ahead.clip(behind.min(axis=2, keepdims=True), behind.max(axis=2, keepdims=True))
        known[..., lookback:] = held
        places = [place for place in range(numbers) if place not in columns.occasional]
        if not (direct := columns.followed_direct) or (held[:, places] == ahead[:, places]).all():
            return known, 0.0
        direct = direct.of_columns(places)
        codes = self.panel.codes[self.panel.series_of(origins.rows)]
        whole, part = (
            direct.effects(x[:, places].swapaxes(1, 2).reshape(-1, len(places)), codes, reach)
            for x in (ahead, held)
        )
        rest = (whole - part).reshape(len(origins), reach, -1)
        return known, scaling.effect_unit * rest[np.arange(len(origins)), :, origins.targets]

    def _on_local_clock(self, window: Floats, origins: Origins) -> tuple[Floats, Ints]:
        """The window and the steps ahead, moved so that a day ago is the same local hour."""
        lookback, reach = self.layout.lookback, self.layout.reach
        ahead = np.broadcast_to(np.arange(reach), (len(origins), reach))
        if (moved := self._clock_moves(origins)) is None:
            return window, ahead
        source = (np.arange(lookback) - moved[:, :lookback]).clip(0, lookback - 1)
        return np.take_along_axis(window, source, axis=1), ahead + moved[:, lookback:]

    def _clock_moves(self, origins: Origins) -> Ints | None:
        """(origins, lookback + reach): each step's offset from UTC, less the origin's."""
        if (shifts := self.panel.shifts) is None:
            return None
        rows = origins.ahead(-self.layout.lookback, self.layout.reach)
        # During downtime, the first row that may be read is the one after the origin.
        rows = np.maximum(rows, np.minimum(self.panel.first[origins.rows], origins.rows)[:, None])
        return shifts[rows] - shifts[origins.rows, None]

    def _known(self, origins: Origins, rows: Ints, scaling: Scaling) -> NDArray[np.float32]:
        """The known columns, after their values a season ago, which the references reflect."""
        columns, now = self.columns, self._covariates(rows)
        if self.head == "recursive":
            return np.where(columns.is_known, now, self._covariates(origins.rows[:, None]))
        parts = []
        if self.head == "decoder" and columns.known.numeric:
            for season in self.layout.visible_seasons:
                earlier = origins.rows[:, None] + 1 - season + np.arange(rows.shape[1]) % season
                valid = earlier >= self.panel.first[origins.rows, None]
                earlier = np.maximum(scaling.as_if_open(earlier, origins), 0)
                parts.append(self._known_numbers(earlier) * valid[..., None])
            parts += self._trailing_means(origins, scaling)
        return np.concatenate([*parts, now[..., columns.is_known]], axis=-1)

    def _covariates(self, rows: Ints) -> NDArray[np.float32]:
        """A network may turn any way outside what it learned, so known numbers stop at the edge."""
        values = self.panel.covariates.take(rows, axis=0)
        if (learned := self.columns.known_ranges) is not None:
            known = values[..., : len(learned)]
            known.clip(*learned.T.astype(np.float32), out=known)
        return values

    def _known_numbers(self, rows: Ints) -> Floats:
        return self._covariates(rows)[..., : len(self.columns.known.numeric)]

    def _trailing_means(self, origins: Origins, scaling: Scaling) -> list[Floats]:
        """The known numbers averaged over recent steps: a building follows the weather slowly."""
        spans, reach = self.layout.smoothing, self.layout.reach
        rows = scaling.as_if_open(origins.ahead(-max(spans), reach), origins)
        rows = np.maximum(rows, self.panel.first[origins.rows, None])
        totals = self._known_numbers(rows).cumsum(axis=1)
        return [(totals[:, -reach:] - totals[:, -reach - span : -span]) / span for span in spans]

    def _last_cycle(self, levels: Floats, origins: Origins, lag: int) -> Floats:
        """The latest level at each phase of `lag`, which the forecast changes are added to."""
        panel = self.panel
        cycles = max(1, self.layout.lookback // lag)
        window = levels[:, -cycles * lag :]
        centre = panel.centre[panel.series_of(origins.rows), origins.targets]
        latest = _last_present(window, centre)
        return _last_present(window.reshape(len(origins), cycles, lag), latest[:, None])


def _last_present(values: Floats, otherwise: Floats) -> Floats:
    """The last value along axis 1 that is not NaN."""
    age = np.isfinite(values)[:, ::-1].argmax(axis=1, keepdims=True)
    last = np.take_along_axis(values[:, ::-1], age, axis=1)[:, 0]
    return np.where(np.isnan(last), otherwise, last)
