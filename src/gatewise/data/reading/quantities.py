"""Read a table's columns as numbers: choose the decimal mark, and name any cell that is none."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading import numbers
from gatewise.data.reading.sheets import cell_text
from gatewise.errors import GatewiseError
from gatewise.wording import counted, quoted

if TYPE_CHECKING:
    from gatewise.data.reading.table import Table

Names = Sequence[object]


def is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in "biuf"


class Quantities:
    """The numbers in one table. Several columns are read end to end, as one quantity."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.markers = [value for value in table.reading.missing if value.lower() != "none"]
        values = pd.to_numeric(pd.Series(self.markers, dtype=object), errors="coerce")
        self._marker_values = np.array(values, dtype=np.float64)
        words = [text for text, value in zip(self.markers, values, strict=True) if np.isnan(value)]
        self._gap_words = pa.array([*numbers.MISSING, *map(str.lower, words)], pa.large_string())

    def read(self, names: Names) -> Floats:
        """The values, with NaN for a gap. Placeholders that the user has not named are left in."""
        columns = [self.table.column(name) for name in names]
        if all(map(is_numeric, columns)):
            values = np.concatenate([c.to_numpy(np.float64, na_value=np.nan) for c in columns])
        else:
            values = self._parse(names)
        # Single precision too, as a Parquet file's -99.9 may be.
        markers = np.append(self._marker_values, self._marker_values.astype(np.float32))
        if (marked := np.isin(values, markers)).any():
            values = np.where(marked, np.nan, values)
            where = f" in {quoted(self.table.find(names[0]))}" if len(names) == 1 else ""
            self.table.notes.add(f"Read {counted(marked.sum(), 'placeholder')}{where} as missing.")
        if (infinite := np.isinf(values)).any():
            raise self._bad_cell(names, infinite, "is not a finite number")
        return values

    def suspects(self, values: Floats) -> list[float]:
        """The values that look like placeholders, unless the user has said that none is."""
        waived = len(self.markers) < len(self.table.reading.missing)
        return [] if waived else numbers.placeholders(values)

    def refuse_placeholders(self, names: Names, values: Floats) -> None:
        if suspects := self.suspects(values):
            gaps = ",".join([*self.markers, *(f"{value:.10g}" for value in suspects)])
            raise self._bad_cell(
                names,
                np.isin(values, suspects),
                "lies far from the other values and looks like a placeholder",
                f"Pass --missing {gaps} to read it as a gap, or "
                f"--missing {','.join([*self.markers, 'none'])} if it is real.",
            )

    def present(self, text: pa.Array) -> pa.Array:
        """The same cells, null where they say that the value is missing."""
        text = pc.utf8_trim_whitespace(text)
        return pc.if_else(pc.is_in(pc.utf8_lower(text), self._gap_words), None, text)

    def _text(self, names: Names, rows: int | None = None) -> pa.Array:
        chunks = [chunk for name in names for chunk in self.table.strings(name)[:rows].chunks]
        return pa.chunked_array(chunks, pa.large_string())

    def _parse(self, names: Names) -> Floats:
        text = self._text(names)
        if (values := numbers.plain_numbers(text)) is None:
            text = pa.chunked_array(map(self.present, text.chunks), text.type)
            values = numbers.plain_numbers(text)
        if values is not None and self._points_are_decimal(text, values):
            return values
        distinct = pc.unique(text).drop_null()
        codes = np.array(pc.index_in(text, distinct).fill_null(-1))
        simple = numbers.simplify(self.present(distinct))
        values = np.append(numbers.to_floats(simple, self._mark(names, simple, codes)), np.nan)
        unread = np.isnan(values) & np.append(simple.is_valid(), False)
        if unread.any():
            raise self._bad_cell(names, unread[codes], "is not a number")
        return values[codes]

    def _points_are_decimal(self, text: pa.Array, values: Floats) -> bool:
        """A quick test, which fails for a column that might be 1.250, 980, 1.100 in thousands."""
        if not pc.any(pc.match_substring(text, ".")).as_py():
            return True
        if self.table.reading.decimal:
            return self.table.reading.decimal == "point"
        if (np.abs(values) >= 1000).any() or numbers.evident_mark(text[:200]) == "point":
            self.table.formats["decimal"] = "point"
            return True
        return False

    def _mark(self, names: Names, simple: pa.Array, codes: Ints) -> str:
        """The decimal mark that the user gave, the column proves, or its file suggests."""
        mark = self.table.reading.decimal or numbers.evident_mark(simple)
        if mark is None:
            differs = (
                np.abs(numbers.to_floats(simple, "point") - numbers.to_floats(simple, "comma")) > 0
            )
            if not differs.any():
                return "point"
            mark = self._likely_mark(commas=pc.any(pc.match_substring(simple, ",")).as_py())
        if mark is None:
            raise self._bad_cell(
                names,
                np.append(differs, False)[codes],
                "may have a decimal mark or a thousands mark",
                "Pass --decimal point or --decimal comma.",
            )
        self.table.formats["decimal"] = mark
        return mark

    def _likely_mark(self, commas: bool) -> str | None:
        """For a column like "1.250" or, with `commas`, "1,250"."""
        is_text = self.table.format.get("type") == "text"
        separator = self.table.format.get("separator", None if is_text else "comma")
        if separator == "comma" and not commas:
            in_doubt = is_text and self._mark_of_file == "comma"
            return self.table.formats.get("decimal") if in_doubt else "point"
        usual = separator == "comma" or (separator != "semicolon" and not commas)
        return (
            self._mark_of_file or self.table.formats.get("decimal") or ("point" if usual else None)
        )

    @cached_property
    def _mark_of_file(self) -> str | None:
        names = [name for name in self.table.columns[:30] if self.table.cells[name].dtype == "str"]
        names = [name for name in names if self.table.kind(name) == "number"]
        return numbers.evident_mark(numbers.simplify(self._text(names, 500)))

    def _bad_cell(self, names: Names, bad: Flags, fault: str, fix: str = "") -> GatewiseError:
        column, position = divmod(int(bad.argmax()), len(self.table))
        value = quoted(cell_text(self.table.column(names[column]).iloc[position]))
        count = int(bad.sum())
        more = f" The same goes for {counted(count - 1, 'more cell')}." if count > 1 else ""
        fix = fix or f"Correct it, or pass --missing {value} to read it as a gap."
        return self.table.error(names[column], position, f"{value} {fault}.{more} {fix}")
