"""How a file is read, as plain data: what `gatewise inspect` shows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, run_containing, run_starts
from gatewise.data.reading.cells import kind_of
from gatewise.data.reading.files import FilePath, extension
from gatewise.data.reading.sources import read_table
from gatewise.data.reading.table import Table
from gatewise.data.sequences.tables import SequenceSet, read_sequences, wide_sequences
from gatewise.data.sequences.ts import is_ts, read_ts
from gatewise.data.text.tagged import read_tagged
from gatewise.data.text.texts import is_path, label_text_table, read_lines
from gatewise.data.time.columns import date_columns, time_columns
from gatewise.data.time.grid import Grid, make_grid
from gatewise.errors import GatewiseError
from gatewise.notes import collect, note
from gatewise.settings.reading import ColumnSettings, GridSettings, ReadSettings
from gatewise.settings.tag_columns import TagColumns
from gatewise.wording import quoted

Facts = dict[str, Any]
_MOST_COLUMNS = 200
_MOST_LISTED = 5


def inspect(
    source: Any,
    columns: ColumnSettings | None = None,
    reading: ReadSettings | None = None,
    grid: GridSettings | None = None,
) -> Facts:
    """Describe a file or a DataFrame, as JSON holds it.

    "problems" lists what training would refuse in the columns that were named, and "warnings"
    suspected placeholders and what it would refuse in the other columns.
    """
    columns, reading = columns or ColumnSettings(), reading or ReadSettings()
    faults: Facts = {"problems": [], "warnings": []}
    with collect(pass_on=False) as notes:
        if is_ts(source):
            found = _ts_file(source, reading)
        elif columns.token or columns.tag or (is_path(source) and extension(source) == ".conllu"):
            found = _tagged_file(source, columns, reading)
        else:
            found = _table(source, columns, reading, grid or GridSettings(), faults)
    headline = found.pop("headline", None)  # the report gives the same facts in its own layout
    return found | faults | {"notes": [line for line in notes.lines if line != headline]}


def _table(
    source: Any, columns: ColumnSettings, reading: ReadSettings, grid: GridSettings, faults: Facts
) -> Facts:
    if columns.format == "label-text":
        table = label_text_table(read_lines(source, reading), str(source), reading)
        columns = ColumnSettings(label="label", text="text")
    else:
        names = [name for name, _ in _named(columns)]
        keys = (*columns.id, *columns.time) if names and not columns.wide else None
        table = read_table(source, reading, names=names, keys=keys)
    roles = _roles(table, columns)
    shown = [name for name in table.columns if name in roles or not columns.wide]
    shown = [name for i, name in enumerate(shown) if i < _MOST_COLUMNS or name in roles]
    described = [_column(table, name, roles.get(name), faults) for name in shown]
    found = _file(table.name, table.format, len(table), described)
    found["n_columns"] = len(table.columns)
    # Suspects are reported with their columns; here they must not hide the rest.
    if not columns.wide:
        table = replace(
            table, reading=replace(table.reading, missing=(*table.reading.missing, "none"))
        )
    with _recording(
        faults["problems" if columns.time or columns.wide or columns.target else "warnings"]
    ):
        found |= _layout(table, columns, grid, described)
    if "series" not in found:  # show the series all the same, with the questions set aside
        lenient = replace(grid, duplicates=grid.duplicates or "first", absent=grid.absent or "gap")
        with suppress(GatewiseError), collect(pass_on=False):
            found |= _layout(table, columns, lenient, described)
    return found


def _file(name: object, form: Facts, rows: int, columns: list[Facts]) -> Facts:
    return {
        "file": str(name),
        "format": form,
        "rows": rows,
        "n_columns": len(columns),
        "columns": columns,
    }


def _ts_file(path: FilePath, reading: ReadSettings) -> Facts:
    sequences, labels = read_ts(path, reading)
    described = [_numbers(n, sequences.values[:, i]) for i, n in enumerate(sequences.channels)]
    if isinstance(labels, pd.Categorical):
        described.append(_categories("label", labels))
    elif labels is not None:
        described.append(_numbers("target", labels))
    return _file(path, {"type": ".ts"}, len(sequences), described) | _sequences(sequences)


def _tagged_file(source: Any, columns: ColumnSettings, reading: ReadSettings) -> Facts:
    named = TagColumns(token=columns.token, tag=columns.tag, id=next(iter(columns.id), None))
    sentences = read_tagged(source, None, named, reading)
    tokens = [token for sentence in sentences.tokens for token in sentence]
    described = [
        _categories("token", pd.Categorical(tokens)),
        _categories("tag", pd.Categorical(sentences.tags)),
    ]
    lengths = np.array([len(sentence) for sentence in sentences.tokens])
    found = _file(sentences.name, {"type": "tagged sentences"}, len(tokens), described)
    return found | _lengths(lengths)


@contextmanager
def _recording(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except GatewiseError as error:
        if str(error) not in faults:
            faults.append(str(error))


def _named(columns: ColumnSettings) -> list[tuple[str, str]]:
    """Each column that an option names, and the option."""
    return [
        (name, role)
        for role, given in vars(columns).items()
        if given and role not in ("wide", "format") and (role, given) != ("time", ("none",))
        for name in ([given] if isinstance(given, str) else given)
    ]


def _roles(table: Table, columns: ColumnSettings) -> dict[str, str]:
    # In a wide table, --target may only give the values a name.
    return {
        table.find(name): role
        for name, role in _named(columns)
        if table.has(name) or not (columns.wide and role == "target")
    }


def _column(table: Table, name: str, role: str | None, faults: Facts) -> Facts:
    kind = {"id": "category", "label": "category", "target": "number"}.get(
        role or "", table.kind(name)
    )
    if role == "time" or kind in ("time", "empty"):
        first = table.strings(name)[:1000].drop_null().to_pylist()[:1]
        return {
            "name": name,
            "role": role,
            "type": "time" if role == "time" else kind,
            "first": "".join(first),
        }
    if kind == "category" or role == "text":
        labels = table.labels(name)
        wordy = role == "text" or (
            role is None and len(labels.categories) > max(50, len(table) / 2)
        )
        return _categories(name, labels) | {"role": role} | ({"type": "text"} if wordy else {})
    described: Facts = {"name": name, "type": "number"}
    with _recording(faults["problems" if role not in (None, "exclude") else "warnings"]):
        values = table.unchecked_numbers([name])
        described = _numbers(name, values) | {"placeholders": table.placeholders(values)}
        with _recording(faults["warnings"]):
            table.refuse_placeholders([name], values)
    return described | {"role": role}


def _numbers(name: str, values: Floats) -> Facts:
    present = values[~np.isnan(values)]
    found = {"name": name, "type": "number", "missing": len(values) - len(present)}
    if not len(present):
        return found
    return found | {
        "min": float(present.min()),
        "median": float(np.median(present)),
        "max": float(present.max()),
    }


def _categories(name: str, labels: "pd.Categorical[Any]") -> Facts:
    counts = pd.Series(labels).value_counts()
    return {
        "name": name,
        "type": "category",
        "missing": int(labels.isna().sum()),
        "distinct": len(counts),
        "commonest": {str(label): int(count) for label, count in counts.head(_MOST_LISTED).items()},
    }


def _layout(
    table: Table, columns: ColumnSettings, settings: GridSettings, described: list[Facts]
) -> Facts:
    """The series on their grid or, for a classifier's columns, the sequences."""
    if columns.text:
        return {}
    answers = [name for name in (columns.label, *columns.target) if name and table.has(name)]
    if columns.wide and answers:
        return _sequences(wide_sequences(table, [*answers, *columns.exclude], columns.id))
    time = columns.time or (() if columns.wide else _dated_columns(table, described))
    unnamed = [
        c["name"] for c in described if "min" in c and not c["role"] and c["name"] not in time
    ]
    if columns.label or columns.inputs or columns.failed:
        inputs = [name for name in columns.inputs if table.kind(name) == "number"] or unnamed
        return _sequences(read_sequences(table, inputs, columns.id, time_columns(table, time)))
    if not (time or columns.id or columns.wide or columns.target):
        return {}
    others = (*columns.known, *columns.past, *columns.events, *filter(None, [columns.downtime]))
    targets = columns.target or (() if columns.wide else unnamed)
    grid = make_grid(
        table, targets, others, time=time, id=columns.id, wide=columns.wide, settings=settings
    )
    names = [table.find(name) for name in time if table.has(name)]
    return _grid(grid) | {"time_columns": names, "headline": grid.headline()}


def _dated_columns(table: Table, described: list[Facts]) -> list[str]:
    """The first column of dates, with a column of clock times if it has none of its own."""
    used = [column["name"] for column in described if column["role"]]
    firsts = {
        name: "".join(table.sample(name, 1).drop_null().to_pylist()[:1])
        for name in date_columns(table, used)
    }
    clocks = [name for name, first in firsts.items() if kind_of(first) == "clock"]
    dates = [name for name in firsts if name not in clocks][:1]
    time = dates + (clocks[:1] if not dates or ":" not in firsts[dates[0]] else [])
    if time:
        note(f"Took {' and '.join(map(quoted, time))} as the time. To train, pass --time.")
    return time


def _lengths(lengths: Ints) -> Facts:
    return {"series": len(lengths), "shortest": int(lengths.min()), "longest": int(lengths.max())}


def _sequences(sequences: SequenceSet) -> Facts:
    return _lengths(sequences.lengths) | {
        "steps": len(sequences.values),
        "channels": len(sequences.channels),
    }


def _grid(grid: Grid) -> Facts:
    clock, steps = grid.clock, grid.steps()
    empty = [np.isnan(grid.columns[name]) for name in grid.targets]
    gaps = np.flatnonzero(np.logical_or.reduce(empty)) if empty else steps[:0]
    series = run_containing(grid.offsets, gaps)
    firsts = run_starts(series, gaps - np.arange(len(gaps)))
    sizes = np.diff(firsts, append=len(gaps))
    longest = [
        {
            "series": grid.label(series[firsts[i]]),
            "start": clock.show(steps[gaps[firsts[i]]]),
            "steps": int(sizes[i]),
        }
        for i in np.argsort(-sizes, kind="stable")[:_MOST_LISTED]
    ]
    return _lengths(grid.lengths) | {
        "steps": len(steps),
        "start": clock.show(steps.min()),
        "end": clock.show(steps.max()),
        "frequency": clock.freq,
        "timezone": clock.zone.name,
        "gaps": len(gaps),
        "longest_gaps": longest,
        "repeats": grid.repeats,
    }
