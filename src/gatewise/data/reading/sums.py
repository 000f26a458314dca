"""Find the rows that add up a run of rows beside them beyond chance, whatever they are called.

Each column's prefix sums give the runs that fit. One test judges them all: the chance that ordinary
cells would fit so well, times the number of places where such a run could have been.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from gatewise.arrays import Flags, Floats, Ints, ranges
from gatewise.data.reading.row_hashes import Places, add_column, row_blocks

_LEVEL = 0.0015  # a smaller chance is beyond chance
SHORT_BLOCK, LONG_BLOCK = 9, 2000  # rows of a footer
_MOST_STATISTICS = 120  # rows of a footer that are compared with the table's statistics
_MOST_TRIED = 20_000  # of a column's largest values, and of the rows that best fit a run
_FLOAT32 = 3e-7  # the relative error of a figure that was stored so
# Smaller figures of both signs are what rounding left of 0. They keep to few steps, and so add up.
_RESIDUE = 1e-12
_POWERS = 10.0 ** np.arange(10)


class _Column:
    """A column in units of its last digit. Runs are three arrays: the total's row, start, stop."""

    def __init__(self, values: Floats) -> None:
        self.gaps = np.flatnonzero(~np.isfinite(values))
        values[self.gaps] = 0
        is_tiny = (values > -_RESIDUE) & (values < _RESIDUE)
        if values.min(initial=0, where=is_tiny) < 0 < values.max(initial=0, where=is_tiny):
            values[is_tiny] = 0
        filled = np.flatnonzero(values)
        self.sampled = np.r_[filled[:: len(filled) // 500 + 1], filled[-1:]]
        unit = _last_digit(values[self.sampled]) if len(filled) else 1.0
        self.values = np.rint(np.divide(values, unit, out=values), out=values)
        self.sums = np.r_[0, values].cumsum()

    def promise(self) -> Floats:
        """How well each figure adds up some rows beside it, as the logarithm of rough odds."""
        ordered, odds = np.unique(self.sums), np.ones(len(self.values))
        for start in range(0, len(odds), 16_000):  # in blocks that a processor's cache holds
            values, own = self.values[start:][:16_016], odds[start:][:16_016]
            sums, sizes = self.sums[start:][: len(values) + 1], np.abs(values)
            # A run of any length begins at a prefix sum, which chance would miss by their distance.
            for wanted in (sums[:-1] - values, sums[1:] + values):
                places = np.searchsorted(ordered, wanted)
                low, high = ordered.take([places - 1, places], mode="clip")
                misses = np.fmin(np.abs(wanted - low), np.abs(high - wanted))
                np.fmax(own, np.fmin(high - low, sizes) / (1 + 2 * misses), out=own)
            # Sums of both signs lie too close for that, but few belong to short runs.
            parts, fits = values, np.zeros(len(values), dtype=bool)
            for length in range(2, min(17, len(values))):
                parts = parts[:-1] + values[length - 1 :]
                fits[length:] |= np.abs(parts[:-1] - values[length:]) <= 1
                fits[:-length] |= np.abs(parts[1:] - values[:-length]) <= 1
            np.fmax(own, sizes * fits, out=own)
        return np.log(odds, out=odds)

    def runs(self, also: Ints) -> Ints:
        """The runs that the largest values add up, and `also` those of other rows."""
        n, rows = len(self.values), np.union1d(_largest(np.abs(self.values)), also)
        rows = rows[self.values[rows] != 0]
        # Each prefix sum with its place, as complex numbers sort by both.
        ordered = self.sums.astype(complex)
        ordered.imag = np.arange(n + 1)
        ordered.sort(kind="stable")
        found = []
        for way, near, edge in ((1, rows, 0), (-1, rows + 1, n)):
            wanted = self.sums[near] - way * self.values[rows]
            # The run may begin at the nearest or the farthest equal sum, or at the next best.
            places = np.searchsorted(ordered, [wanted + 1j * near, wanted + 1j * (edge - way / 2)])
            fars = ordered.take(np.r_[places - 1, places], mode="clip").imag.astype(np.int64)
            for far in (*fars, edge, edge + way):
                runs = np.array([rows, np.minimum(near, far), np.maximum(near, far)])
                is_near = self._misses(runs) <= 0.01 * np.abs(self.values[rows])
                found.append(runs[:, is_near & (way * (near - far) > 0)])
        runs = np.hstack(found)
        return runs[:, self._adds_up(runs)]

    def _misses(self, runs: Ints | list[Ints]) -> Floats:
        return np.abs(self.sums[runs[2]] - self.sums[runs[1]] - self.values[runs[0]])

    def _adds_up(self, runs: Ints) -> Flags:
        """Whether each total is its run's sum, but for the rounding of the parts."""
        size, misses = np.abs(self.values[runs[0]]), self._misses(runs)
        fits = misses <= 0.01 * size
        slack = _POWERS[_zeros(size[fits])] * np.sqrt(runs[2, fits] - runs[1, fits])
        fits[fits] = misses[fits] <= slack + _FLOAT32 * size[fits]
        return fits

    def may_fit(self, runs: Ints) -> Flags:
        """Whether each total is its run's sum, or is empty, or is near enough to be its mean."""
        stated, means = self.values[runs[0]], np.diff(self.sums[runs[1:]], axis=0)[0]
        means /= self._counts(runs)
        is_near = np.abs(means - stated) <= 1 + 0.02 * np.abs(stated)
        return is_near | self._adds_up(runs) | np.isin(runs[0], self.gaps)

    def splits(self, runs: Ints, parts: Ints) -> Floats:
        """1 where a sum fits as well if that part is a total too, as 0 may be, and -inf if not."""
        rows, starts, stops = runs
        first, second = np.where(rows < starts, [rows, parts], [parts, rows])
        misses = map(self._misses, ([first, starts, parts], [second, parts + 1, stops]))
        votes = np.where(np.maximum(*misses) <= self._misses(runs), 1, -np.inf)
        return np.where(self._adds_up(runs) & (self.values[rows] != 0), votes, 0)

    def _counts(self, runs: Ints) -> Ints:
        return np.diff(runs[1:] - np.searchsorted(self.gaps, runs[1:]), axis=0).ravel()

    def chances(self, runs: Ints) -> tuple[Floats, Floats]:
        """For each run, the chance that an ordinary cell comes as near to its sum or mean.

        It is inf for a cell that is neither, and NaN for an empty one. The second result is each
        run's shape, which the same column in other units would share.
        """
        rows, starts, stops = runs
        values, stated, n = self.values, self.values[rows], len(self.values)
        counts = self._counts(runs)
        means, centre = (self.sums[stops] - self.sums[starts]) / counts, self.sums[-1] / n
        squares = np.diff(np.r_[0, (values - centre) ** 2].cumsum()[runs[1:]], axis=0)[0]
        squares -= (stops - starts - counts) * centre**2
        spread = np.sqrt(np.fmax(squares / counts - (means - centre) ** 2, 0))
        reach = np.hypot(spread, means) * np.sqrt(counts)  # how far a sum of both signs may stray
        # A round figure is as much likelier as the column's other figures are round.
        others, zeros = _zeros(values[np.setdiff1d(self.sampled, rows)]), _zeros(stated)
        shares = (others[:, None] >= np.arange(10)).sum(axis=0) / (len(others) + 1)
        step = np.maximum.accumulate(shares * _POWERS)[zeros]
        step = np.fmax(step, _common_step(values[self.sampled]))
        size, sizes = np.abs(stated), np.sort(np.abs(values))
        first, last = np.searchsorted(sizes, [size, size + 0.5])
        # The rank of a figure tells how rare its size is. One column in ten has a spike.
        rank = n - 1 - first + np.clip((sizes[first - 1] / size) ** 2, 0.1, 1)
        misses, is_sum = self._misses(runs), self._adds_up(runs)
        of_sum = np.where(is_sum, (step + 2 * misses) * np.fmin(rank / n / size, 1 / reach), np.inf)
        misses = 2 * (np.abs(means - stated) - _FLOAT32 * size)
        # A mean may have fewer decimals, and a round one may be where a wave begins.
        digit = np.fmax(step, _POWERS[zeros] / np.where(misses <= 1, 10, 1))
        is_mean = misses <= np.minimum(_POWERS[zeros], 0.02 * spread)
        chances = np.fmin(of_sum, np.where(is_mean, 2 * digit / spread, np.inf))
        # A figure is at least as likely as the rows of data show it to be.
        totals = np.sort(np.abs(values[np.unique(rows)]))
        alike = last - first - np.diff(np.searchsorted(totals, [size, size + 0.5]), axis=0)[0]
        chances = np.where(is_sum | is_mean, np.clip(chances, alike / n, 1), np.inf)
        # Some fit by design: a copy of one part, a cycle such as 10, 20, 30, and 8, 13, 21, 34.
        ends = np.array([values[starts], values[stops - 1]])
        repeats = pd.DataFrame(np.c_[stated, ends.T, rows - starts]).duplicated(keep=False)
        nearest = values.take(rows + np.sign(starts - rows) * [[1], [2], [3]], mode="clip")
        growth = nearest[0] / nearest[1]
        by_design = np.isclose(stated / nearest[0], growth, rtol=0.01) & (growth > 1.5)
        # Beside far larger values, rounding hides from `reach` that a row only repeats another.
        by_design |= np.where(is_sum, (ends == stated).any(axis=0), (ends == stated).all(axis=0))
        # A steady rise through zero fits too, as its halves cancel.
        rises = np.diff([stated, *nearest], axis=0)
        by_design |= np.isclose(rises[1:], rises[0], rtol=0.05, atol=1).all(axis=0)
        by_design |= repeats.to_numpy() | np.isclose(reach, np.abs(means) * counts) | (size == 0)
        chances[(is_sum | is_mean) & by_design] = 1
        chances[np.isin(rows, self.gaps)] = np.nan
        return chances, np.vstack([ends, means]) / np.hypot(spread, means)


@np.errstate(all="ignore")  # a figure that overflows fits nothing
def find_sums(read: Callable[[int], Floats], width: int, n: int) -> tuple[Ints, bool, Flags]:
    """The totals among `n` rows, whether they stand on top of their parts, and the rows in doubt.

    A row is in doubt if no total counts it, or if it may be a total as well.
    """
    column = lru_cache(4_000_000 // n)(lambda i: _Column(read(i)))  # to bound the memory
    also, on_top = np.r_[:500, n - 500 : n].clip(0, n - 1), False
    runs = np.array([[n - 1, 0], [0, 1], [n - 1, n]])  # a row at either end may be a mean
    if n > _MOST_TRIED and width > 1:
        runs = np.hstack([runs, *_exact_runs((column(i).sums for i in range(width)), n)])
    if n > _MOST_TRIED:
        also = np.r_[also, _largest(sum((column(i).promise() for i in range(width)), np.zeros(n)))]
    runs = np.hstack([runs, *(column(i).runs(also) for i in range(width))])
    runs = runs[:, 2 * sum(column(i).may_fit(runs) for i in range(width)) >= width]
    runs, before = pd.DataFrame(runs.T).drop_duplicates().to_numpy().T, None
    # The rows of the runs that are given up count as data, which may weaken the others.
    while runs.size and runs.shape != before:
        before, (rows, starts, stops) = runs.shape, runs
        evidence = _evidence([column(i).chances(runs) for i in range(width)])
        below = _best(starts, rows, np.where(rows == stops, evidence, -np.inf), n)
        above = _best(n - stops, n - 1 - rows, np.where(rows < starts, evidence, -np.inf), n)
        runs, on_top = runs[:, max(below, above)[1]], above > below
    in_doubt = np.ones(n, dtype=bool)
    if runs.size:
        parts = ranges(runs[1], runs[2] - runs[1])
        own = runs.repeat(runs[2] - runs[1], axis=1)
        splits = sum(column(i).splits(own, parts) for i in range(width)) > 0
        in_doubt[parts] = splits & (parts > own[1]) & (parts + 1 < own[2])
    return np.sort(runs[0]), on_top, in_doubt


def _exact_runs(prefix_sums: Iterable[Floats], n: int) -> Iterator[Ints]:
    """The runs that add up exactly in all columns, where chance fits would hide them in each."""
    hashes = np.zeros(n + 1, np.int64)
    for sums in prefix_sums:
        add_column(hashes, sums)
    places = Places(hashes.copy())
    for rows in row_blocks(n):
        for side, way in ((0, -1), (1, 1)):
            wanted = hashes[rows + side] + way * (hashes[rows + 1] - hashes[rows])
            totals, far = places.nearest(wanted, rows, is_later=way > 0)
            runs = np.vstack([totals, np.sort([totals + side, far], axis=0)])
            runs = runs[:, way * (far - totals - side) > 1]
            yield runs[:, np.argsort(runs[2] - runs[1])[: _MOST_TRIED * len(rows) // n + 1]]


@np.errstate(all="ignore")
def find_summaries(
    read: Callable[[int], Floats], width: int, is_part: Flags, apart: Ints
) -> dict[int, int]:
    """Where a last block holds statistics of all above beyond chance: its start, and one's row.

    `apart` are the rows that follow a blank line.
    """
    n = len(is_part)
    shapes: list[Floats] = []
    chances: dict[int, float] = defaultdict(lambda: 1)
    rows: dict[int, int] = {}
    exact: set[int] = set()
    distant = _distant_candidates(read, width, is_part) if width > 1 else {}
    for values in map(read, range(width)):
        is_counted = is_part & np.isfinite(values)
        if len(parts := values[is_counted]) < 3:
            continue
        shape = np.abs(np.r_[parts[:3], values[-1]] - parts.mean()) / parts.std()
        if any(np.allclose(shape, other, atol=0.03) for other in shapes):  # only its unit differs
            continue
        shapes.append(shape)
        sample = np.r_[parts[:250], parts[-250:]]
        unit = _last_digit(sample[sample != 0]) if sample.any() else 1.0
        step = unit * _common_step(np.rint(sample / unit))
        long = _long_candidates(values, is_counted, step, apart[apart < n - _MOST_STATISTICS][-3:])
        for start, row in (distant | long | _candidates(values, parts, is_counted)).items():
            skipped = row - start - 4 if row - start >= _MOST_STATISTICS else 0
            body = parts[: np.count_nonzero(is_counted[:start])]
            block = values[start + skipped :][:_MOST_STATISTICS]
            each = _chances(body, block, np.nan, parts, step)[~pd.Index(block).duplicated()]
            best = each.min(axis=1)
            if np.isfinite(best).sum() > 1 or np.isfinite(each[0, 0]):  # several, or the mean first
                # A figure could have stood in any earlier row.
                chance = np.fmin(best * np.arange(1, len(best) + 1), 1).prod()
                # The first column pays for the rows that were skipped to reach this one.
                chances[start] *= min(
                    chance * (1 if rows.get(start) == row else 1 + skipped / 5), 1
                )
                rows[start] = row
                exact |= {start} if np.isfinite(best[0]) else set()
    # The block could have begun elsewhere, and few are long.
    places = {s: 8 if n - s <= SHORT_BLOCK else (n - s) ** 2 for s in rows}
    places |= {s: min(places[s], 8 * len(apart)) for s in rows if s in apart}
    found = {s for s in rows if chances[s] * places[s] < _LEVEL}
    return {start: rows[start] for start in (found & exact) or found}


def _candidates(values: Floats, parts: Floats, is_part: Flags) -> dict[int, int]:
    """Starts whose running sum, mean or maximum a row gives, each with that row."""
    tail, is_part = values[-LONG_BLOCK:], is_part[-LONG_BLOCK:]
    first, counts = len(values) - len(tail), len(parts) - is_part[::-1].cumsum()[::-1]
    later = sliding_window_view(np.r_[tail, [np.inf] * (_MOST_STATISTICS - 1)], _MOST_STATISTICS)
    sums = parts.cumsum()[counts - 1]
    rows: dict[int, int] = {}
    for figures in (np.maximum.accumulate(parts)[counts - 1], sums, sums / counts):
        misses = np.abs(later[:-1] - figures[:-1, None])
        starts, lags = np.nonzero((misses <= 0.501) & (counts[:-1, None] > 1))
        doubts = (misses[starts, lags] + 1e-3) * (lags + 1) * (len(tail) - starts)
        best = np.argsort(doubts)[:SHORT_BLOCK][::-1]
        rows |= zip(starts[best].tolist(), (starts + lags)[best].tolist(), strict=True)
    return {first + start: first + row for start, row in rows.items()}


def _distant_candidates(
    read: Callable[[int], Floats], width: int, is_part: Flags
) -> dict[int, int]:
    """The same for a row at any distance that gives the sum or the mean in every column."""
    if (n := len(is_part)) <= _MOST_STATISTICS:
        return {}
    stated, sums, means = np.zeros((3, n), np.int64)
    for values in map(read, range(width)):
        sample = np.r_[values[:250], values[-250:]]
        sample = sample[np.isfinite(sample) & (sample != 0)]
        unit, total, count = _last_digit(sample) if len(sample) else 1.0, 0.0, 0
        for rows in row_blocks(n):
            own = slice(rows[0], rows[-1] + 1)
            cells, is_counted = values[own] / unit, is_part[own] & np.isfinite(values[own])
            totals = total + np.where(is_counted, cells, 0).cumsum()
            counts = count + is_counted.cumsum()
            for hashes, figures in ((stated, cells), (sums, totals), (means, totals / counts)):
                add_column(hashes[own], np.rint(figures))
            total, count = totals[-1], counts[-1]
    near = []  # a doubt, a start and a row
    matches = (p.nearest(stated[r], r) for p in map(Places, (sums, means)) for r in row_blocks(n))
    for rows, ends in matches:
        # With two rows above, or more, and in a block that is not short.
        proofs, starts = np.array([rows, ends + 1])[:, (ends > 0) & (ends < n - _MOST_STATISTICS)]
        doubts = (proofs - starts + 1) * (n - starts) / starts
        near += [(doubts[i], int(starts[i]), int(proofs[i])) for i in np.argsort(doubts)[:4]]
    return {start: row for _, start, row in sorted(near)[:4][::-1]}


def _long_candidates(values: Floats, is_part: Flags, step: float, apart: Ints) -> dict[int, int]:
    """The same for longer blocks: a sum or mean in the first four rows, or anywhere if `apart`."""
    n, total, count = len(values), 0.0, 0
    near: list[tuple[float, int, int]] = []  # a doubt, a start and a row
    for first in range(0, n - LONG_BLOCK, 16_000):  # in blocks that a processor's cache holds
        own = slice(first, min(first + 16_000, n - LONG_BLOCK))
        sums = total + np.where(is_part[own], values[own], 0).cumsum()
        counts, starts = count + is_part[own].cumsum(), np.arange(own.start, own.stop) + 1
        for lag, figures in product(range(4), (sums, sums / counts)):
            misses = np.abs(values[first + 1 + lag :][: len(sums)] - figures)
            if len(fits := np.flatnonzero((misses <= 0.501) & (counts > 1))):
                doubts = (misses[fits] + step / 10) * (lag + 1) * (n - starts[fits])
                start = int(starts[fits[doubts.argmin()]])
                near.append((doubts.min(), start, start + lag))
        total, count = sums[-1], counts[-1]
    rows = {start: row for _, start, row in sorted(near)[:4][::-1]}
    for start in apart.tolist():
        total, count = values[:start].sum(where=is_part[:start]), int(is_part[:start].sum())
        misses = np.fmin(np.abs(values[start:] - total), np.abs(values[start:] - total / count))
        rows[start] = start + int(np.nan_to_num(misses, copy=False, nan=np.inf).argmin())
    return rows


@np.errstate(all="ignore")
def are_statistics(body: Floats, block: Floats, rates: Floats) -> Flags:
    """Which figures of a block derive from the body. Its minimum or maximum may as well be data.

    `rates` are the shares of the sum that the rows' labels name, such as 0.2 for `VAT 20%`.
    """
    body = body[np.isfinite(body)]
    return _chances(body, block, rates, np.r_[body, np.unique(block)], 0)[:, :-2].min(axis=1) < 0.02


def _chances(
    body: Floats, block: Floats, rates: Floats | float, column: Floats, step: float
) -> Floats:
    """For each figure and statistic, the chance that a row of data fits so well, or inf.

    `column` holds the body and the block, and keeps to multiples of `step`.
    """
    if len(body) < 2 or not (spread := body.std(ddof=1)):
        return np.full((len(block), 9), np.inf)
    mean, n, block = body.mean(), len(body), block[:, None]
    derived = [mean, n * mean, spread, spread * np.sqrt(1 - 1 / n), 100 * spread / mean, n]
    figures = np.column_stack(
        np.broadcast_arrays(*derived, rates * n * mean, body.min(), body.max())
    )
    misses, digits = np.abs(figures - block), np.ones_like(block)
    for row in np.flatnonzero((misses <= 0.501).any(axis=1)):
        digits[row] = np.fmin(_last_digit(block[row]), 1)
    fits = misses <= np.fmin(0.501 * digits, 0.02 * np.abs(figures))
    chances = np.tile(np.fmax(digits, step) / np.fmin(spread, np.abs(block) + spread / 10), 9)
    chances[:, -2:] = 1 - (len(np.unique(body[:500])) - 1) / min(n, 500)
    # Data repeats its own values, and gaps may have been filled with the mean.
    for row in np.flatnonzero(fits.any(axis=1)):
        alike = np.count_nonzero(np.abs(column - block[row]) <= 1e-9 * spread)
        others = alike - np.r_[[1] * 7, 2, 2]  # a row of the body holds each extreme
        chances[row] = np.fmax(chances[row], np.fmin(20 * others / len(column), 1))
    return np.where(fits, chances, np.inf)


@np.errstate(all="ignore")
def merit(values: Floats) -> float:
    """How well a column can show a total: by up to three digits, and by values that stand out."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return 0.0
    return float(min(np.ptp(sizes) / _last_digit(sizes), 1000) * sizes.max() / np.median(sizes))


def _largest(values: Floats) -> Ints:
    return np.argpartition(values, max(len(values) - _MOST_TRIED, 0))[-_MOST_TRIED:]


def _evidence(columns: list[tuple[Floats, Floats]]) -> Floats:
    """Minus the logarithm of each run's chance over all columns, of which half must fit."""
    chances, shapes = map(np.array, zip(*columns, strict=True))
    fits, misfits = np.isfinite(chances), np.isinf(chances)
    for i in range(len(chances)):
        same = np.isclose(shapes[:i], shapes[i], atol=0.03).all(axis=1) & fits[:i]
        chances[i, same.any(axis=0)] = 1
    evidence = -np.log(np.where(fits, chances, np.where(misfits, 3, 1))).sum(axis=0)
    return np.where(fits.sum(axis=0) >= misfits.sum(axis=0), evidence, -np.inf)


def _best(starts: Ints, totals: Ints, evidence: Floats, n: int) -> tuple[float, list[int]]:
    """The runs, none within another, that exceed chance by most, and by how much.

    A run could have had any length, unless it ends the table. It could have begun anywhere, unless
    it begins the table or follows a total, perhaps after one total of a higher level.
    """
    lengths = totals - starts
    gains, opening = evidence - np.log(np.fmax(2 * lengths * np.log2(lengths), 4)), np.log(_LEVEL)
    linked = np.where(totals == n - 1, evidence + np.log(2), gains)
    # By the row that follows: a score, and its runs as nested pairs.
    ending: dict[int, tuple[float, Any]] = {0: (opening, None)}
    nothing, records, stops = (-np.inf, None), [(0.0, None)], [0]
    order = np.flatnonzero(linked > -5)
    for run in order[np.argsort(totals[order], kind="stable")].tolist():
        start, stop = int(starts[run]), int(totals[run]) + 1
        options = (
            (ending.get(start, nothing), linked[run]),
            (ending.get(start - 1, nothing), linked[run] - np.log(10)),
            (records[bisect_right(stops, start) - 1], gains[run] + opening - np.log(2 * n)),
        )
        (score, chain), gain = max(options, key=lambda option: option[0][0] + option[1])
        if (score := score + gain) > ending.get(stop, nothing)[0]:
            ending[stop] = score, (run, chain)
        if score > records[-1][0]:
            records.append(ending[stop])
            stops.append(stop)
    score, chain = records[-1]
    chosen: list[int] = []
    while chain:
        run, chain = chain
        chosen.append(run)
    return score, chosen


def _last_digit(values: Floats) -> float:
    """The largest power of ten of which all are multiples, as far as float32 would show."""
    sizes = np.abs(values)
    units = 10 ** np.floor(np.log10(np.median(sizes))) / _POWERS[:, None]
    is_whole = np.abs(sizes - np.rint(sizes / units) * units) <= 1e-7 * sizes + units[-1]
    return float(units[is_whole.all(axis=1).argmax(), 0])


def _zeros(values: Floats) -> Ints:
    """How many zeros each whole number ends in."""
    return np.sum([values % power == 0 for power in _POWERS[1:]], axis=0)


def _common_step(values: Floats) -> float:
    """The step that the values keep to, as 100, 250 and 400 do to 50, or sevenths to 0.143."""
    gaps = np.sort(np.diff(np.unique(np.r_[0, values])))[:12]
    if len(gaps) < 2:
        return float(gaps.max(initial=1))
    steps = gaps[0] / np.arange(1, 50)
    multiples = gaps / steps[:, None]
    # The fewer the gaps, the closer they must come.
    fits = np.abs(multiples - np.rint(multiples)) < 1e-5 ** (1 / (len(gaps) - 1)) / 2
    return float(steps[fits.all(axis=1)].max(initial=1))
