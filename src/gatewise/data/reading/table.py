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

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.notes import Notes
from gatewise.data.reading import numbers
from gatewise.data.reading.header import kind_of
from gatewise.data.reading.quantities import Quantities, is_numeric
from gatewise.data.reading.sheets import cell_text
from gatewise.data.time.times import Times, read_times
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings
from gatewise.wording import counted, listed, quoted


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
        """What most distinct values are: a "number", "time" or "category"; or else "empty"."""
        cells = self.column(name)
        if cells.dtype.kind in "Mm" or isinstance(cells.dtype, pd.PeriodDtype):
            return "time"
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return "category"
        if is_numeric(cells):
            return "number" if cells.notna().any() else "empty"
        text = self.strings(name)
        distinct = pc.unique(_spread(text, 2000))
        if len(distinct) < 20:  # then a rare value can tip the balance
            distinct = pc.unique(text)
        distinct = self.quantities.present(distinct).drop_null()
        sample = distinct.take(np.arange(0, len(distinct), len(distinct) // 50 + 1))
        return _kind_of_texts(sample) if len(sample) else "empty"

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
        typed[pd.Index(typed).isin(["", *self.quantities.markers])] = None
        # An accent may be one character or two, and nobody can see which.
        merged, _ = pd.factorize(pd.Series(typed, dtype="str").str.normalize("NFC"))
        kept, firsts = np.unique(merged, return_index=True)
        names = pd.Index(typed[firsts[kept >= 0]], dtype="str")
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
        values = self.quantities.read(names)
        self.quantities.refuse_placeholders(names, values)
        return values.reshape(len(names), len(self)).T

    def times(self, names: Sequence[object] | str, timezone: str | None = None) -> Times:
        """The time of each row, from one column or several (date and hour, say)."""
        given = [names] if isinstance(names, str) else names
        return read_times(self, [self.find(name) for name in given], timezone)

    def groups(self, names: Sequence[object]) -> tuple[Ints, pd.DataFrame]:
        """Each row's group, and a table of the groups' ids in order of appearance."""
        codes = np.zeros(len(self), dtype=np.int64)
        for name in names:
            labels = self.labels(name)
            if (blank := labels.codes < 0).any():
                problem = f"the id is empty, in {counted(blank.sum(), 'row')} in all."
                raise self.error(name, blank.argmax(), f"{problem} Give every row its id.")
            codes = pd.factorize(codes * len(labels.categories) + labels.codes)[0]
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        ids = pd.DataFrame(index=pd.RangeIndex(len(first)))
        for name in map(str, names):
            cells = self.column(name).take(first).reset_index(drop=True)
            ids[name] = cells.astype(cells.cat.categories.dtype) if hasattr(cells, "cat") else cells
        return codes, ids

    @cached_property
    def quantities(self) -> Quantities:
        return Quantities(self)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.cells:
            spellings.setdefault(_key(name), []).append(name)
        return spellings

    def _note_lookalikes(self, name: object, labels: pd.Index) -> None:
        short = labels[labels.str.len() <= 40][:20_000]
        keys = short.str.normalize("NFKC").str.casefold().str.replace(r"\s|\.0*$", "", regex=True)
        if (again := keys.duplicated()).any():
            pair = short[keys == keys[int(again.argmax())]][:2]
            self.notes.add(
                f"Column {quoted(self.find(name))} has both {' and '.join(map(quoted, pair))}. "
                "They are kept apart: if they mean the same, spell them the same."
            )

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


def _key(name: object) -> str:
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _kind_of_texts(texts: pa.Array) -> str:
    kinds = [kind_of(text) for text in texts.to_pylist()]
    if kinds.count("number") == len(kinds):
        return "number"
    if 2 * (kinds.count("date") + kinds.count("clock")) > len(kinds):
        return "time"
    simple = numbers.simplify(texts)
    numeric = numbers.fits(simple, "point") | numbers.fits(simple, "comma")
    answers = np.isin(pc.utf8_lower(texts).to_pylist(), ["yes", "no"])  # "maybe" may follow
    return "number" if np.mean(numeric & ~answers) > 0.5 else "category"


def _is_nested(cells: pd.Series) -> bool:
    return cells.dtype == object and not all(map(pd.api.types.is_scalar, cells))


def _spread(cells: pa.Array, most: int) -> pa.Array:
    """Some cells, evenly spaced from first to last."""
    places = np.linspace(0, len(cells) - 1, min(len(cells), most)).astype(np.int64)
    # Chunk by chunk, as Arrow would otherwise copy the whole column first.
    ends = np.cumsum([len(chunk) for chunk in cells.chunks])
    parts = np.split(places, np.searchsorted(places, ends[:-1]))
    taken = [
        chunk.take(part - (end - len(chunk)))
        for chunk, part, end in zip(cells.chunks, parts, ends, strict=True)
    ]
    return pa.chunked_array(taken, cells.type)
