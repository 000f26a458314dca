"""A table whose columns take their type only when a task asks for one."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.data import numbers
from gatewise.data.arrays import Flags, Floats, Ints
from gatewise.data.layout import kind_of
from gatewise.data.notes import Notes, counted, listed, quoted
from gatewise.data.sheets import cell_text
from gatewise.data.times import Times, read_times
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as they were read. Every error names the file, the column and the row.

    Attributes:
        name: The file, for messages.
        cells: Each column: text if it came from a text file, else with the type it came in.
        rows: For each position, its row in the file, counted as a spreadsheet does.
        format: What the file turned out to be: its type, encoding, separator and so on.
        formats: The date and number formats used so far. A model stores them.
    """

    name: str
    cells: dict[str, pd.Series] = field(repr=False)
    rows: Ints = field(repr=False)
    format: dict[str, str | bool]
    reading: ReadSettings
    formats: dict[str, str]
    notes: Notes

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> list[str]:
        return list(self.cells)

    def has(self, name: object) -> bool:
        return str(name) in self.cells or _key(name) in self._spellings

    def find(self, name: object) -> str:
        """The column's name as the file spells it. Letter case and spaces do not matter."""
        if str(name) in self.cells:
            return str(name)
        matches = self._spellings.get(_key(name), [])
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

    def error(self, column: object, position: int | np.integer | None, text: str) -> GatewiseError:
        """An error about a cell, a column, a row or the whole table."""
        place = [self.name]
        if column is not None:
            place.append(f"column {quoted(self.find(column) if self.has(column) else column)}")
        if position is not None:
            place.append(f"row {self.rows[position]}")
        return GatewiseError(f"{', '.join(place)}: {text}")

    def kind(self, name: object) -> str:
        """What most of a column's cells are: a "number", "time" or "category", or else "empty"."""
        cells = self.column(name)
        if cells.dtype.kind in "Mm" or isinstance(cells.dtype, pd.PeriodDtype):
            return "time"
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return "category"
        if _is_numeric(cells):
            return "number" if cells.notna().any() else "empty"
        text = self._present(self.strings(name)).drop_null()
        if not len(text):
            return "empty"
        sample = text.take(np.linspace(0, len(text) - 1, min(len(text), 101)).astype(int))
        if np.mean([kind_of(cell) in ("date", "clock") for cell in sample.to_pylist()]) > 0.5:
            return "time"
        simple = numbers.simplify(sample)
        numeric = numbers.fits(simple, "point") | numbers.fits(simple, "comma")
        return "number" if numeric.mean() > 0.5 else "category"

    def strings(self, name: object) -> pa.Array:
        """A column as Arrow text, null where a typed value is missing."""
        cells = self.column(name)
        if cells.dtype != "str":
            cells = cells.map(cell_text, na_action="ignore").astype("str")
        text = pa.array(cells, pa.large_string())
        return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])

    def texts(self, name: object) -> list[str]:
        return self.strings(name).fill_null("").to_pylist()

    def labels(self, name: object) -> pd.Categorical:
        """A column as categories in order of appearance, each as typed. Code -1 is a blank."""
        cells = self.column(name)
        codes, values = pd.factorize(
            cells.map(str, na_action="ignore") if _is_nested(cells) else cells
        )
        typed = np.array([cell_text(value) for value in values], dtype=object)
        typed[pd.Index(typed).isin(["", *self._markers])] = None
        merged, names = pd.factorize(typed)
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(names, dtype="str"))

    def numbers(self, name: object) -> Floats:
        """A column as numbers, with NaN for a gap."""
        return self.matrix([name], pooled=True)[:, 0]

    def matrix(self, names: Sequence[object], pooled: bool = False) -> Floats:
        """Columns as a (rows, columns) array. `pooled` columns all hold the same quantity."""
        if not names:
            return np.empty((len(self), 0))
        if not pooled:
            return np.column_stack([self.numbers(name) for name in names])
        values = self.unscreened(names)
        if suspects := self.suspects(values):
            flags = np.isin(values, suspects)
            shown = ",".join(f"{value:.10g}" for value in suspects)
            raise self._bad_cell(
                names,
                flags,
                "lies far from the other values and looks like a placeholder",
                f"Pass --missing {','.join([*self._markers, shown])} to read it as a gap, or "
                f"--missing {','.join([*self._markers, 'none'])} if it is real.",
            )
        return values.reshape(len(names), len(self)).T

    def suspects(self, values: Floats) -> list[float]:
        """The values that look like placeholders, unless the user has said that none is."""
        waived = len(self._markers) < len(self.reading.missing)
        return [] if waived else numbers.placeholders(values)

    def unscreened(self, names: Sequence[object]) -> Floats:
        """The numbers of some columns, end to end, with any placeholders left in."""
        columns = [self.column(name) for name in names]
        if all(map(_is_numeric, columns)):
            values = np.concatenate([c.to_numpy(np.float64, na_value=np.nan) for c in columns])
        else:
            values = self._parse(names)
        if (infinite := np.isinf(values) & ~np.isin(values, self._marker_values)).any():
            raise self._bad_cell(names, infinite, "is not a finite number")
        if (marked := np.isin(values, self._marker_values)).any():
            values[marked] = np.nan
            where = f" in {quoted(self.find(names[0]))}" if len(names) == 1 else ""
            self.notes.add(f"Read {counted(marked.sum(), 'placeholder')}{where} as missing.")
        return values

    def times(self, names: Sequence[object] | str, timezone: str | None = None) -> Times:
        """The time of each row, from one column or several (date and hour, say)."""
        given = [names] if isinstance(names, str) else names
        return read_times(self, [self.find(name) for name in given], timezone)

    def groups(self, names: Sequence[object]) -> tuple[Ints, pd.DataFrame]:
        """Each row's group, and a table of the groups' ids in order of appearance."""
        codes, parts = np.zeros(len(self), dtype=np.int64), {}
        for name in names:
            labels = parts[str(name)] = self.labels(name)
            if (blank := labels.codes < 0).any():
                problem = f"the id is empty, in {counted(blank.sum(), 'row')} in all."
                raise self.error(name, blank.argmax(), f"{problem} Give every row its id.")
            codes = pd.factorize(codes * len(labels.categories) + labels.codes)[0]
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        ids = pd.DataFrame(index=pd.RangeIndex(len(first)))
        for name, labels in parts.items():
            cells = self.column(name).take(first).reset_index(drop=True)
            ids[name] = cells.astype(cells.cat.categories.dtype) if hasattr(cells, "cat") else cells
        return codes, ids

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.cells:
            spellings.setdefault(_key(name), []).append(name)
        return spellings

    def _unknown(self, name: object) -> GatewiseError:
        nearest = difflib.get_close_matches(_key(name), list(self._spellings)[:2000], 1, 0)
        text = f"there is no column {quoted(name)}. The columns are {listed(self.columns)}"
        if self.format.get("header") is False:
            text += " (numbered, as no row seems to name them; see --header)"
        if nearest:
            text += f". The nearest name is {quoted(self._spellings[nearest[0]][0])}"
        if encoding := self.format.get("encoding"):
            text += f". The file was read as {encoding}; if the names look garbled, pass --encoding"
        return self.error(None, None, f"{text}.")

    @cached_property
    def _markers(self) -> list[str]:
        return [value for value in self.reading.missing if value.lower() != "none"]

    @cached_property
    def _marker_values(self) -> Floats:
        return np.array(pd.to_numeric(pd.Series(self._markers, dtype=object), errors="coerce"))

    def _present(self, text: pa.Array) -> pa.Array:
        """The same cells, null where they say that the value is missing."""
        words = pa.array([*numbers.MISSING, *map(str.lower, self._markers)], text.type)
        text = pc.utf8_trim_whitespace(text)
        return pc.if_else(pc.is_in(pc.utf8_lower(text), words), None, text)

    def _parse(self, names: Sequence[object]) -> Floats:
        chunks = [chunk for name in names for chunk in self.strings(name).chunks]
        text = pa.chunked_array(chunks, pa.large_string())
        # In a semicolon file 1.234 may be a thousand and more, so there it is never plain.
        points = self.reading.decimal or (self.format.get("separator") != "semicolon" and "point")
        if points == "point":
            for prepare in (lambda cells: cells, self._present):
                if (values := numbers.plain_numbers(prepare(text))) is not None:
                    if self._plain_is_certain(text, values):
                        return values
                    break
        distinct = self._present(text).combine_chunks().dictionary_encode()
        simple = numbers.simplify(distinct.dictionary)
        codes = np.array(distinct.indices.fill_null(-1))
        mark = self._decimal_mark(names, simple, codes)
        values = np.append(numbers.to_floats(simple, mark), np.nan)[codes]
        if (bad := np.isnan(values) & (codes >= 0)).any():
            raise self._bad_cell(names, bad, "is not a number")
        return values

    def _plain_is_certain(self, text: pa.Array, values: Floats) -> bool:
        """False for 1.234 in a file whose other columns have decimal commas."""
        if self.reading.decimal or self.format.get("separator") not in ("tab", "bar", "space"):
            return True
        return self._mark_of_file != "comma"

    @cached_property
    def _mark_of_file(self) -> str | None:
        heads = [self.strings(name)[:500] for name in self.columns[:50]]
        sample = pa.chunked_array([c for head in heads for c in head.chunks], pa.large_string())
        return numbers.evident_mark(numbers.simplify(sample))

    def _decimal_mark(self, names: Sequence[object], simple: pa.Array, codes: Ints) -> str:
        if mark := self.reading.decimal or numbers.evident_mark(simple):
            self.formats["decimal"] = mark
            return mark
        open_ = numbers.to_floats(simple, "point") - numbers.to_floats(simple, "comma")
        if not (ambiguous := np.append(np.abs(open_) > 0, False)[codes]).any():
            return "point"
        usual = "point" if self.format.get("separator", "comma") == "comma" else None
        if mark := self._mark_of_file or self.formats.get("decimal") or usual:
            self.formats["decimal"] = mark
            return mark
        fix = "Pass --decimal point or --decimal comma."
        raise self._bad_cell(names, ambiguous, "may have a decimal mark or a thousands mark", fix)

    def _bad_cell(
        self, names: Sequence[object], bad: Flags, fault: str, fix: str = ""
    ) -> GatewiseError:
        column, position = divmod(int(bad.argmax()), len(self))
        value = quoted(cell_text(self.column(names[column]).iloc[position]))
        count = int(bad.sum())
        more = f" The same goes for {counted(count - 1, 'more cell')}." if count > 1 else ""
        fix = fix or f"Correct it, or pass --missing {value} to read it as a gap."
        return self.error(names[column], position, f"{value} {fault}.{more} {fix}")


def _key(name: object) -> str:
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in "biuf"


def _is_nested(cells: pd.Series) -> bool:
    return cells.dtype == object and not all(map(pd.api.types.is_scalar, cells))
