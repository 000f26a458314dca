"""A table whose columns take their type only when a task asks for one."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading import numbers
from gatewise.data.reading.cells import TEXT, cell_text, is_typed, kind_of, name_key, short_months
from gatewise.data.reading.numbers import GapMarkers
from gatewise.data.reading.total_labels import TOTAL_LABEL
from gatewise.errors import GatewiseError
from gatewise.notes import Notes, note, warn
from gatewise.settings.reading import ReadSettings
from gatewise.wording import counted, listed, quoted

# A second table is looked for below the last few blank lines, by the rows just above each.
_BLANKS_CHECKED, _ROWS_COMPARED = 20, 10
_MOVE_IT = "Move it to a file or a sheet of its own."


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as they were read. Every error names the file, the column and the row.

    Attributes:
        name: The file, for messages.
        cells: Each column: text if it came from a text file, else with the type it came in.
        rows: For each position, its row in the file, counted as a spreadsheet does. A stream,
            which joins rows from several calls, names them in words.
        format: What the file turned out to be: its type, encoding, separator and so on.
        formats: The formats and names inferred so far. A model stores them.
        notes: What was skipped or dropped while the file was read.
        date_index: The column that was a DataFrame's index of dates.
        typed: For each column of a workbook or of JSON, the `rows` of which `is_typed` held.
    """

    name: str
    cells: dict[str, pd.Series] = field(repr=False)
    rows: Ints = field(repr=False)
    format: dict[str, str | bool]
    reading: ReadSettings
    formats: dict[str, str]
    notes: Notes
    date_index: str | None = None
    typed: dict[str, Ints] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> list[str]:
        return list(self.cells)

    @property
    def is_numbered(self) -> bool:
        """Whether the columns are called by their places, as they are with no header."""
        return all(name == str(n) for n, name in enumerate(self.cells, 1))

    def has(self, name: object) -> bool:
        return str(name) in self.cells or name_key(name) in self._spellings

    def find(self, name: object) -> str:
        """The column's name as the file spells it. Letter case and spaces do not matter."""
        if str(name) in self.cells:
            return str(name)
        matches = self._spellings.get(name_key(name), [])
        if len(matches) > 1:
            raise self.error(
                None, None, f"{quoted(name)} may be any of {listed(matches)}. Pick one."
            )
        if not matches:
            raise self._unknown(name)
        return matches[0]

    def among(self, name: object, names: Iterable[str]) -> list[str]:
        """Those of `names` that mean the same column as `name`."""
        return [other for other in names if self.find(other) == self.find(name)]

    def column(self, name: object) -> pd.Series:
        return self.cells[self.find(name)]

    def take(self, positions: Ints | Flags | Sequence[int] | slice) -> "Table":
        chosen = np.arange(len(self))[positions]
        cells = {name: c.take(chosen).reset_index(drop=True) for name, c in self.cells.items()}
        return replace(self, cells=cells, rows=self.rows[chosen])

    def as_keys(self) -> "Table":
        """The table for reading ids and times, where a value of --missing, such as 0, is real."""
        return replace(self, reading=replace(self.reading, missing=()))

    def error(self, column: object, position: int | np.integer | None, text: str) -> GatewiseError:
        """An error about a cell, a column, a row or the whole table."""
        place = [self.name]
        if column is not None:
            place.append(f"column {quoted(self.find(column) if self.has(column) else column)}")
        if position is not None:
            place.append(f"row {self.rows[position]}")
            text = self._with_cause(text, int(position))
        return GatewiseError(f"{', '.join(place)}: {text}")

    def kind(self, name: object) -> str:
        """What most distinct values are: a "number", "time" or "category"; or else "empty"."""
        cells = self.column(name)
        if cells.dtype.kind in "Mm" or isinstance(cells.dtype, pd.PeriodDtype):
            return "time"
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return "category"
        if _is_numeric(cells):
            return "number" if cells.notna().any() else "empty"
        distinct = pc.unique(self.sample(name, 2000))
        if len(distinct) < 20:  # then a rare value can tip the balance
            distinct = pc.unique(self.strings(name))
        distinct = self._gaps.to_null(distinct).drop_null()
        sample = distinct.take(np.arange(0, len(distinct), len(distinct) // 50 + 1))
        recurring = 2 * len(distinct) <= min(len(self), 1000)
        return _kind_of_texts(sample, recurring) if len(sample) else "empty"

    def strings(self, name: object) -> pa.Array:
        """A column as Arrow text, null where a typed value is missing."""
        return _as_text(self.column(name))

    def typed_cells(self, name: object) -> Flags:
        """Which cells were stored as a date or a fraction, in a column that may hold text too."""
        cells = self.column(name)
        if cells.dtype == TEXT:
            return np.isin(self.rows, self.typed.get(self.find(name), []))
        if cells.dtype == object or isinstance(cells.dtype, pd.CategoricalDtype):
            return np.fromiter(map(is_typed, cells), bool, len(cells)) & cells.notna().to_numpy()
        return np.full(len(self), cells.dtype.kind == "f")

    def sample(self, name: object, most: int) -> pa.Array:
        """Some of a column's cells as text, evenly spaced."""
        cells, step = self.column(name), len(self) // most + 1
        if cells.dtype != TEXT:
            return _as_text(cells.iloc[::step])
        # Chunk by chunk, as Arrow would otherwise copy the whole column first.
        return pa.chunked_array([c[::step] for c in _as_text(cells).chunks], pa.large_string())

    def texts(self, name: object) -> list[str]:
        return self.strings(name).fill_null("").to_pylist()

    def labels(self, name: object) -> pd.Categorical:
        """A column as categories in order of appearance, each as typed. Code -1 is a blank."""
        cells = self.column(name)
        codes, values = pd.factorize(
            cells.map(str, na_action="ignore") if _is_nested(cells) else cells
        )
        typed = np.array([cell_text(value) for value in values], dtype=object)
        typed[pd.Index(typed).isin(["", *self._gaps.given])] = None
        # An accent may be one character or two, and nobody can see which.
        merged, _ = pd.factorize(pd.Series(typed, dtype=TEXT).str.normalize("NFC"))
        kept, firsts = np.unique(merged, return_index=True)
        names = pd.Index(typed[firsts[kept >= 0]], dtype=TEXT)
        if len(names) > 1:
            self._note_lookalikes(name, names)
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], names)

    def numbers(self, name: object) -> Floats:
        """A column as numbers, with NaN for a gap."""
        return self.matrix([name], pooled=True)[:, 0]

    def matrix(self, names: Sequence[object], pooled: bool = False) -> Floats:
        """Columns as a (rows, columns) array. `pooled` columns all hold the same quantity."""
        if not names:
            return np.empty((len(self), 0))
        if not pooled:
            return np.column_stack([self.numbers(name) for name in names])
        values = self.unchecked_numbers(names)
        self.refuse_placeholders(names, values)
        return values.reshape(len(names), len(self)).T

    def unchecked_numbers(self, names: Sequence[object]) -> Floats:
        """Columns end to end, as one quantity. Placeholders that the user has not named stay in."""
        columns = [self.column(name) for name in names]
        with self._locating(names):
            if all(map(_is_numeric, columns)):
                values = np.concatenate([c.to_numpy(np.float64, na_value=np.nan) for c in columns])
            else:
                values = self._from_text(names)
            if (marked := np.isin(values, self._gaps.values)).any():
                values = np.where(marked, np.nan, values)
                where = f" in {quoted(self.find(names[0]))}" if len(names) == 1 else ""
                note(f"Read {counted(marked.sum(), 'placeholder')}{where} as missing.")
            if (infinite := np.isinf(values)).any():
                raise numbers.BadCellsError(infinite, "is not a finite number")
        return values

    def placeholders(self, values: Floats) -> list[float]:
        """The values that look like placeholders, unless the user has said that none is."""
        return [] if self._gaps.extremes_are_real else numbers.placeholders(values)

    def refuse_placeholders(self, names: Sequence[object], values: Floats) -> None:
        if suspects := self.placeholders(values):
            gaps = ",".join([*self._gaps.given, *(f"{value:.10g}" for value in suspects)])
            with self._locating(names):
                raise numbers.BadCellsError(
                    np.isin(values, suspects),
                    "lies far from the other values and looks like a placeholder",
                    f"Pass --missing {gaps} to read it as a gap, or "
                    f"--missing {','.join([*self._gaps.given, 'none'])} if it is real.",
                )

    def groups(self, names: Sequence[object]) -> tuple[Ints, pd.DataFrame]:
        """Each row's group, and a table of the groups' ids in order of appearance."""
        codes = np.zeros(len(self), dtype=np.int64)
        for name in names:
            labels = self.as_keys().labels(name)
            if (blank := labels.codes < 0).any():
                problem = f"the id is empty, in {counted(blank.sum(), 'row')} in all."
                raise self.error(name, blank.argmax(), f"{problem} Give every row its id.")
            codes = pd.factorize(codes * len(labels.categories) + labels.codes)[0]
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        ids = pd.DataFrame(index=pd.RangeIndex(len(first)))
        for name in map(str, names):
            cells = self.column(name).take(first).reset_index(drop=True)
            cells = cells.astype(cells.cat.categories.dtype) if hasattr(cells, "cat") else cells
            ids[name] = cells.astype(str) if cells.dtype == TEXT else cells  # pandas' default type
        return codes, ids

    @cached_property
    def _gaps(self) -> GapMarkers:
        return GapMarkers(self.reading.missing)

    def _from_text(self, names: Sequence[object]) -> Floats:
        text = self._end_to_end(names)
        typed = np.concatenate([self.typed_cells(name) for name in names])
        if mixed := bool(typed.any()):  # these have no decimal mark to find
            stored = numbers.to_floats(pc.utf8_lower(pc.if_else(typed, text, None)), "point")
            text = pc.if_else(np.isnan(stored), text, None)
        options = (self._gaps, self.reading.decimal, partial(self._likely_mark, mixed=mixed))
        try:
            values, mark = numbers.parse(text, *options)
        except numbers.BadCellsError:
            text, unit = numbers.split_unit(text, self._gaps)
            if not unit:
                raise
            values, mark = numbers.parse(text, *options)
            self._keep_unit(names, unit)
        if mark:
            self.formats["decimal"] = mark
        if pc.any(pc.match_substring(text, "%")).as_py():
            self.formats[f"sign of {_format_key(names)}"] = "%"
        return np.where(np.isnan(stored), values, stored) if mixed else values

    def _keep_unit(self, names: Sequence[object], unit: str) -> None:
        """Report a unit, which must be the one that the model was trained on."""
        trained = self.formats.setdefault(f"unit of {_format_key(names)}", unit)
        if unit != trained:
            problem = f"the values are in {quoted(unit)}, and the model's in {quoted(trained)}."
            raise self.error(names[0], None, f"{problem} Convert them.")
        note(f"Read {quoted(self.find(names[0]))} as numbers in {quoted(unit)}.")

    def check_is_one(self) -> None:
        """Refuse a second table whose figures stand below words, where no parser meets them."""
        if self.rows[-1] - self.rows[0] < len(self):
            return
        for position in (np.flatnonzero(np.diff(self.rows) > 1) + 1)[-_BLANKS_CHECKED:].tolist():
            if position < _ROWS_COMPARED or not (header := self._second_header(position)):
                continue
            for name in header:
                near = self.cells[name].iloc[position - _ROWS_COMPARED : position + 4]
                kinds = [kind_of(cell_text(cell)) for cell in near]
                if {*kinds[:_ROWS_COMPARED]} == {"word"} and kinds[-1] == "number":
                    raise GatewiseError(
                        f"{self.name}, row {self.rows[position]}: {_second_table(header)} If these "
                        "rows are data, pass --no-subtotals."
                    )

    def _with_cause(self, text: str, position: int) -> str:
        """The text of an error, with what the row may be if it is no data."""
        cells = self._filled_cells(position)
        if labels := [cell for cell in cells.values() if re.match(TOTAL_LABEL, cell)]:
            text += f" If this row is a subtotal ({quoted(labels[0])}), delete it."
        if not (header := self._second_header(position)):
            return text
        misplaced = {cell for name, cell in header.items() if self.kind(name) in ("number", "time")}
        if len(misplaced) > 1 or any(map(self.has, misplaced)):
            return _second_table(header)
        return f"{text} A second table may also start here. {_MOVE_IT}"

    def _second_header(self, position: int) -> dict[str, str]:
        """A row of words near this one, between a blank line or a title and a row with values."""
        if not np.issubdtype(self.rows.dtype, np.integer):
            return {}
        for start in range(max(position - 1, 1), position + 1):
            if self.rows[start] > self.rows[start - 1] + 1:
                rows = list(map(self._filled_cells, range(start, min(start + 3, len(self)))))
                for row, below in pairwise(rows):
                    if len(row) > 1 and _are_words(row.values()) and not _are_words(below.values()):
                        return row
        return {}

    def _filled_cells(self, position: int) -> dict[str, str]:
        row = {name: cell_text(self.cells[name].iloc[position]) for name in self.columns[:20]}
        return {name: cell for name, cell in row.items() if kind_of(cell) != "blank"}

    def _end_to_end(self, names: Sequence[object], rows: int | None = None) -> pa.ChunkedArray:
        chunks = [chunk for name in names for chunk in self.strings(name)[:rows].chunks]
        return pa.chunked_array(chunks, pa.large_string())

    @contextmanager
    def _locating(self, names: Sequence[object]) -> Iterator[None]:
        """Name the first bad cell of columns that are read end to end."""
        try:
            yield
        except numbers.BadCellsError as bad:
            column, position = divmod(int(bad.cells.argmax()), len(self))
            value = quoted(cell_text(self.column(names[column]).iloc[position]))
            others = int(bad.cells.sum()) - 1
            more = f" The same goes for {counted(others, 'more cell')}." if others else ""
            fix = bad.fix or self._fix_for(pc.unique(self._end_to_end(names).filter(bad.cells)))
            raise self.error(names[column], position, f"{value} {bad.fault}.{more} {fix}") from None

    def _fix_for(self, texts: pa.Array) -> str:
        """What to do about the distinct texts that are no numbers. A few may stand for gaps."""
        words = texts[:5].to_pylist()
        if len(words) > 4 or any("," in word for word in words):
            return "Leave only a number in each cell, with the same decimal mark in all."
        gaps = quoted(",".join([*self._gaps.given, *words]))
        return f"Correct it, or pass --missing {gaps} to read it as a gap."

    def _likely_mark(self, cells: pa.Array, mixed: bool) -> str | None:
        """The decimal mark of a column such as "1.250" or "1,250", or None if it is in doubt.

        Args:
            mixed: The column has stored numbers too, so a spreadsheet took these for no number.
        """
        is_text = self.format.get("type") == "text"
        separator = self.format.get("separator") if is_text else "comma"
        commas = pc.any(pc.match_substring(cells, ",")).as_py()
        if not commas and not is_text:
            return "point"
        # Beside "891", "1.107" is likely to be in the thousands.
        hundreds = pc.any(pc.match_substring_regex(cells, r"^-?\d{3}$")).as_py()
        if separator == "comma" and not commas:
            doubtful = self._mark_of_file == "comma" or (hundreds and not self._mark_of_file)
            return self.formats.get("decimal") if doubtful else "point"
        usual = (separator == "comma" and not mixed) or not (
            separator == "semicolon" or commas or hundreds
        )
        return self._mark_of_file or self.formats.get("decimal") or ("point" if usual else None)

    @cached_property
    def _mark_of_file(self) -> str | None:
        """The decimal mark that the first rows of all columns prove."""
        names = [name for name in self.columns[:30] if self.cells[name].dtype == TEXT]
        names = [n for n in names if not len(self.typed.get(n, ())) and self.kind(n) == "number"]
        cells = self._end_to_end(names, 500)
        # A month such as 01.2020 proves nothing.
        cells = cells.filter(pc.invert(pc.match_substring_regex(cells, numbers.DOTTED_MONTH)))
        mark = numbers.evident_mark(numbers.simplify(cells))
        if mark:
            self.formats["decimal"] = mark
        return mark

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.cells:
            spellings.setdefault(name_key(name), []).append(name)
        return spellings

    def _note_lookalikes(self, name: object, labels: pd.Index) -> None:
        short = labels[labels.str.len() <= 40][:20_000]
        keys = short.str.normalize("NFKC").str.casefold().str.replace(r"\s|\.0*$", "", regex=True)
        if (again := keys.duplicated()).any():
            pair = short[keys == keys[int(again.argmax())]][:2]
            warn(
                f"Column {quoted(self.find(name))} has both {' and '.join(map(quoted, pair))}. "
                "They are kept apart: if they mean the same, spell them the same."
            )

    def _unknown(self, name: object) -> GatewiseError:
        key, keys = name_key(name), list(self._spellings)[:2000]
        nearest = difflib.get_close_matches(key, keys, 1, 0.5) or [k for k in keys if key in k]
        text = f"there is no column {quoted(name)}. The columns are {listed(self.columns)}"
        if self.format.get("header") is False:
            text += " (numbered, as no row seems to name them; see --header)"
        if nearest:
            spelling = self._spellings[nearest[0]][0]
            text += f". The nearest name is {quoted(spelling)}"
            if "," in spelling:
                text += f", whose comma needs quotes of its own: '{quoted(spelling)}'"
        if encoding := self.format.get("encoding"):
            text += f". The file was read as {encoding}; if the names look garbled, pass --encoding"
        return self.error(None, None, f"{text}.")


def has_percent_signs(formats: dict[str, str], name: str | None) -> bool:
    """Whether a table's column was written as "12%". With no name, the steps of a wide table."""
    return f"sign of {_format_key([name] if name else [])}" in formats


def _format_key(names: Sequence[object]) -> str:
    return name_key(names[0]) if len(names) == 1 else "the steps"


def _second_table(header: dict[str, str]) -> str:
    return f"a second table starts here, with the header {listed([*header.values()])}. {_MOVE_IT}"


def _are_words(cells: Iterable[str]) -> bool:
    return all(kind_of(cell) == "word" for cell in cells)


def _is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in "biuf"


def _kind_of_texts(texts: pa.Array, recurring: bool) -> str:
    kinds = [kind_of(text) for text in texts.to_pylist()]
    if kinds.count("number") == len(kinds):
        return "number"
    if 2 * (kinds.count("date") + kinds.count("clock")) > len(kinds):
        return "time"
    simple = numbers.simplify(texts)
    numeric = numbers.fits(simple, "point") | numbers.fits(simple, "comma")
    answers = np.isin(pc.utf8_lower(texts).to_pylist(), ["yes", "no"])  # "maybe" may follow
    if np.mean((numeric & ~answers) | numbers.are_quantities(texts, recurring)) > 0.5:
        return "number"
    return "time" if 2 * len(short_months(texts.to_pylist())) > len(texts) else "category"


def _is_nested(cells: pd.Series) -> bool:
    return cells.dtype == object and not all(map(pd.api.types.is_scalar, cells))


def _as_text(cells: pd.Series) -> pa.ChunkedArray:
    if cells.dtype != TEXT and cells.dtype.kind not in "iu":
        cells = cells.map(cell_text, na_action="ignore").astype(TEXT)
    text = pa.array(cells).cast(pa.large_string())
    return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])
