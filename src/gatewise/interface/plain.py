"""Read a few rows with no table, where their cells can mean only one thing.

A table costs milliseconds, however few its rows. Anything doubtful is still read as a table, so
errors about a cell come only from there.
"""

import math
import re
from collections import UserDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.data import Table, Times, cell_text, read_times
from gatewise.data.reading.cells import name_key
from gatewise.data.reading.numbers import GapMarkers
from gatewise.data.time.zones import Zone
from gatewise.errors import GatewiseError
from gatewise.notes import collect

MOST_ROWS, MOST_TIME_FORMS = 1000, 100
NUMBER_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}
LABEL_TYPES = {str, int, float, np.str_, np.int64, np.float64}
ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII
)
# A table refuses the first and last years of the calendar, which databases write for "no date".
PLAIN_YEARS = range(1000, 9000)
# Microseconds in a second, a millisecond, a microsecond and a nanosecond.
EPOCH_UNITS = (1e6, 1e3, 1.0, 1e-3)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)

_name_key = lru_cache(1024)(name_key)

# A list or an array for each column.
Cells = Mapping[str, Any]


class NotPlain(Exception):
    """The observation needs a table."""


def cells_of(observation: Any) -> Cells:
    """The columns of a dict, a Series or a DataFrame, as lists of one length."""
    if isinstance(observation, pd.DataFrame):
        if not 0 < len(observation) <= MOST_ROWS or not observation.columns.is_unique:
            raise NotPlain
        # A table reads a named index as a column, which may be the id.
        if any(name is not None for name in observation.index.names):
            raise NotPlain
        return dict(zip(observation.columns.tolist(), observation.to_numpy(object).T, strict=True))
    if isinstance(observation, pd.Series) and observation.index.is_unique:
        observation = dict(zip(observation.index.tolist(), observation.tolist(), strict=True))
    if not isinstance(observation, dict):
        raise NotPlain
    cells = {name: _listed(value) for name, value in observation.items()}
    lengths = set(map(len, cells.values()))
    if len(lengths) != 1 or not 0 < lengths.pop() <= MOST_ROWS:
        raise NotPlain
    return cells


def _listed(value: Any) -> Sequence[Any]:
    if type(value) is np.ndarray and value.ndim == 1 and len(value) <= MOST_ROWS:
        return list(value) if value.dtype.kind in "mM" else value.tolist()
    return value if type(value) is list else [value]


class _AsSeries(UserDict[str, Any]):
    """A column becomes a Series only when it is asked for, which is rare."""

    def __getitem__(self, name: str) -> pd.Series:
        return pd.Series(self.data[name])


class _TimeForm(NamedTuple):
    """How the table read a time of some form. `unit` is a number's worth, in microseconds."""

    times: Times
    unit: float
    dtype: Any


class PlainReader:
    """Each method gives what the table from `read` would, or else raises `NotPlain`."""

    def __init__(self, read: Callable[[Any], Table], timezone: str | None = None) -> None:
        self._read, self._timezone = read, timezone
        self._local = Zone.named(timezone).tzinfo if timezone else None
        self._example = example = read({"example": [0]})
        self.markers = GapMarkers(example.reading.missing)
        self._marked_numbers = set(self.markers.values.tolist())
        self._number_style = example.formats.get("time_format", example.formats.get("time"))
        self._year_day_month = example.formats.get("time_format", "").startswith("%Y-%d")
        self._time_forms: dict[Hashable, _TimeForm | None] = {}

    def numbers(self, cells: Cells, names: Sequence[str]) -> Floats:
        """(rows, names)."""
        rows = len(next(iter(cells.values())))
        try:
            values = [cell for name in names for cell in cells[name]]
        except KeyError:
            raise NotPlain from None
        if not NUMBER_TYPES.issuperset(map(type, values)):
            raise NotPlain
        try:
            numbers = np.array(values, np.float64)
        except OverflowError:
            raise NotPlain from None
        if np.count_nonzero(np.isinf(numbers)) or not self._marked_numbers.isdisjoint(values):
            raise NotPlain
        return numbers.reshape(len(names), rows).T

    def ids_among(self, cells: Cells, names: Sequence[str]) -> Sequence[str]:
        """The id columns, or none where one sequence comes without them."""
        if all(name in cells for name in names):
            return names
        if set(map(_name_key, cells)).isdisjoint(map(_name_key, names)):
            return ()
        raise NotPlain

    def labels(self, cells: Cells, name: str) -> list[str]:
        """A column of ids or categories, as text."""
        column = _column(cells, name)
        if not LABEL_TYPES.issuperset(map(type, column)) or any(x != x for x in column):
            raise NotPlain
        texts = list(map(cell_text, column))
        if not all(texts) or any(marker in texts for marker in self.markers.given):
            raise NotPlain
        return texts

    def times(self, cells: Cells, names: Sequence[str]) -> tuple[Times, Any]:
        """The times, and the dtype that a result gives them."""
        if len(names) != 1:
            raise NotPlain
        column = _column(cells, names[0])
        forms, values = zip(*map(self._parsed, column), strict=True)
        if len(set(forms)) > 1:
            raise NotPlain
        if (form := forms[0]) not in self._time_forms and len(self._time_forms) < MOST_TIME_FORMS:
            self._time_forms[form] = self._learn(names[0], column[0], values[0])
        if (known := self._time_forms.get(form)) is None:
            raise NotPlain
        scaled = np.rint(np.array(values) * known.unit) if known.times.dated else np.array(values)
        return replace(known.times, values=scaled), known.dtype

    def table_of(self, columns: Mapping[str, NDArray[Any]], rows: NDArray[Any]) -> Table:
        """Columns that have been read already, for whatever needs to name a row."""
        return replace(self._example, cells=cast(Any, _AsSeries(columns)), rows=rows)

    def _parsed(self, cell: Any) -> tuple[Hashable, float]:
        """The form of a time, and its value: microseconds, or else the number that it is."""
        if isinstance(cell, np.datetime64):
            cell = pd.Timestamp(cell)
        # dateutil's zones cannot be hashed.
        if isinstance(cell, datetime) and cell is not pd.NaT and isinstance(cell.tzinfo, Hashable):
            return cell.tzinfo, self._microseconds(cell)
        if isinstance(cell, str) and (iso := ISO_TIME.fullmatch(cell)) and not self._year_day_month:
            try:
                return (len(cell), iso[1]), self._microseconds(datetime.fromisoformat(cell))
            except ValueError:
                raise NotPlain from None
        if isinstance(cell, str) and cell.isascii() and cell.isdigit():
            cell = float(cell)
        if type(cell) in (int, float, np.int64, np.float64) and abs(cell) < 1e19:
            if self._number_style == "count":
                return "count", float(cell)
            if cell >= 1e9:
                return ("epoch", int(math.log10(cell))), float(cell)
        raise NotPlain

    def _learn(self, name: str, cell: Any, value: float) -> _TimeForm | None:
        """The table reads the first time of each form. If it agrees, the form is plain."""
        try:
            with collect(pass_on=False):
                times = read_times(self._read({name: [cell]}), [name], self._timezone)
        except GatewiseError:
            raise NotPlain from None
        if times.style == "count":
            return _TimeForm(times, 1.0, None) if times.values[0] == value else None
        units = [unit for unit in EPOCH_UNITS if round(value * unit) == times.values[0]]
        if times.style != "date" or times.labels or not units:
            return None
        return _TimeForm(times, units[0], times.written().dtype)

    def _microseconds(self, time: datetime) -> float:
        if time.year not in PLAIN_YEARS:
            raise NotPlain
        if isinstance(time, pd.Timestamp):
            time = time.to_pydatetime(warn=False)
        if time.tzinfo is None and self._local:
            time = time.replace(tzinfo=self._local)
            # Where the clocks change, only the rows before can tell which time is meant.
            if time.utcoffset() != time.replace(fold=1 - time.fold).utcoffset():
                raise NotPlain
        return (time - (_EPOCH if time.tzinfo is None else _EPOCH_IN_UTC)) / _MICROSECOND


def written(times: Times, dtype: Any) -> Any:
    """`times.written()`, in a tenth of the time."""
    if times.dated:
        counts = times.values.astype(np.int64)
        return counts.view(dtype) if isinstance(dtype, np.dtype) else pd.array(counts, dtype)
    is_whole = all(value.is_integer() for value in times.values.tolist())
    return times.values.astype(np.int64) if is_whole else times.values.round(9)


def _column(cells: Cells, name: str) -> Sequence[Any]:
    if name not in cells:
        raise NotPlain
    return cells[name]
