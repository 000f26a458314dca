"""Wide tables, which hold one series a row or one day a row, turned into long ones."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, dropwhile

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.data.reading.cells import TEXT, distinct_names, kind_of, short_months
from gatewise.data.reading.dates import longer_periods
from gatewise.data.reading.months import folded, months_named
from gatewise.data.reading.numbers import DOTTED_MONTH
from gatewise.data.reading.table import Table
from gatewise.data.reading.total_labels import is_total
from gatewise.notes import note, warn
from gatewise.wording import counted, listed, quoted

_ID_NAME = re.compile(r"(.*[ _])?(id|sku|no|series|item|store|meter)", re.IGNORECASE)
_PERIOD = re.compile(rf"(1[6-9]|2[01])\d\d(\d\d){{0,2}}|{DOTTED_MONTH}")
_TIMES = "<times>"


def step_columns(
    table: Table, taken: Sequence[str], id: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """The columns not `taken` or an `id`: those that hold the steps, in order, and the others.

    A model remembers the steps' names, so that a later file's columns may come in any order.
    """
    named = {table.find(name) for name in (*taken, *id)}
    free = [name for name in table.columns if name not in named]
    unnamed = [name for name in free if name != table.formats.get("id")]
    trained = json.loads(table.formats.get("steps", "[]"))
    if table.is_numbered or not (steps := _as_trained(table, unnamed, trained)):
        steps = _by_pattern(table, unnamed)
        has_id = bool(id) or steps[:1] != free[:1]
        if _starts_with_id(table, steps, has_id):
            warn(f"Column {quoted(steps.pop(0))} is no step: its large numbers look like ids.")
    if not steps:
        raise table.error(
            None, None, f"--wide finds no columns of numbers in {listed(table.columns)}."
        )
    remember_steps(table, steps)
    chosen = set(steps)
    return steps, [name for name in free if name not in chosen]


def remember_steps(table: Table, steps: Sequence[str]) -> None:
    table.formats.setdefault("steps", json.dumps([] if table.is_numbered else steps))


def report_left_out(table: Table, names: Sequence[str]) -> None:
    if names:
        numbers = any(table.kind(name) == "number" and not is_total(name) for name in names)
        (warn if numbers else note)(
            f"Left out {listed(names)}, which --wide does not read as steps."
        )


def _as_typed(names: Sequence[str]) -> list[str]:
    """The names without the ".2" that tells a second "Jan" from the first."""
    given = set(names)
    stems = (re.sub(r"\.\d+$", "", name) for name in names)
    return [stem if stem in given else name for stem, name in zip(stems, names, strict=True)]


def _patterns(names: Sequence[str]) -> list[str]:
    """What each name has in common with other steps: that it is a time, or its letters."""
    words = [folded(name).rstrip(".") for name in _as_typed(names)]
    months = months_named(set(words)) if sum(map(str.isalpha, words)) >= 6 else {}
    short = short_months(names)
    dated = [name for name in names if kind_of(name) == "date" or name in short]
    longer = set(compress(dated, longer_periods(dated)))
    periods = 2 * sum(bool(_PERIOD.fullmatch(name)) for name in names) > len(names)
    return [
        _TIMES
        if (kind_of(name) in ("date", "clock") and name not in longer)
        or name in short
        or (periods and _PERIOD.fullmatch(name))
        or (word in months and len(months) >= 6)
        else re.sub(r"[\d\W_]+", "", word)
        for name, word in zip(names, words, strict=True)
    ]


def _by_pattern(table: Table, free: list[str]) -> list[str]:
    """The columns that are named alike, as d1 to d30 are; failing those, all that hold numbers."""

    def describes(name: str) -> bool:
        return bool(_ID_NAME.fullmatch(name)) or table.kind(name) in ("category", "time")

    patterns = _patterns(free)
    counts = Counter(patterns)
    pattern, count = counts.most_common(1)[0] if free else ("", 0)
    rivals = sum(n for other, n in counts.items() if n > 1 and other != pattern)
    if count > max(rivals, 1) and (count > 2 or pattern == _TIMES or 2 * count > len(free)):
        alike = [name for name, other in zip(free, patterns, strict=True) if other == pattern]
        # An id may be named like the steps, as V1 is. Text further on is a bad cell, and is named.
        steps = list(dropwhile(describes, alike))
        return steps if pattern == _TIMES else _in_order(steps)
    steps = list(dropwhile(describes, (name for name in free if not is_total(name))))
    return list(dropwhile(describes, steps[::-1]))[::-1]


def _starts_with_id(table: Table, steps: list[str], has_id: bool) -> bool:
    """Whether the first column has distinct whole numbers, ten times as large as any other."""
    if len(table) < 2 or len(steps) < 3:
        return False
    own, second = _patterns(steps[:30])[:2]
    named_as_step = own == _TIMES or (own == second and has_id)
    is_settled = "steps" in table.formats if table.is_numbered else named_as_step
    if is_settled:  # by the header or, where there is none, by training
        return False
    first, *others = (pd.to_numeric(table.column(n), errors="coerce") for n in steps[:30])
    largest = pd.concat(others).abs().max()
    return bool(first.is_unique and (first % 1 == 0).all() and first.min() > 10 * max(largest, 1))


def _step_numbers(names: Sequence[str]) -> Floats | None:
    """The number in each name, if each has one of its own."""
    found = (re.fullmatch(r"\D*?((?:^-)?\d{1,15}(?:\.\d+)?)\D*", n) for n in _as_typed(names))
    numbers = [float(match[1]) for match in found if match]
    return np.array(numbers) if len(set(numbers)) == len(names) else None


def _in_order(names: list[str]) -> list[str]:
    """Sort numbered steps, unless they are lags, or wrap round as weeks 51, 52, 1 do."""
    if (numbers := _step_numbers(names)) is None or len(names) < 3:
        return names
    rises = np.count_nonzero(np.diff(numbers, append=numbers[0]) < 0) == 1
    if rises or re.search(r"lag|ago|prev|minus|\b[a-z]-\d", names[0], re.IGNORECASE):
        return names
    steps = [names[i] for i in np.argsort(numbers)]
    warn(f"Sorted the steps by their numbers, from {quoted(steps[0])} to {quoted(steps[-1])}.")
    return steps


def _as_trained(table: Table, free: list[str], trained: list[str]) -> list[str]:
    """The training file's steps that the table has, and any that continue their pattern."""
    available = set(free)
    present = [table.has(name) and table.find(name) in available for name in trained]
    known = [table.find(name) for name, has in zip(trained, present, strict=True) if has]
    if not known:
        return []
    available -= set(known)
    new = [name for name in free if name in available]
    patterns = _patterns([*trained, *new])
    pattern = patterns[0] if len(set(patterns[: len(trained)])) == 1 else None
    first = present.index(True)
    needed = range(first, first + len(known)) if pattern is not None else range(len(trained))
    if pattern != _TIMES and (absent := [trained[i] for i in needed if not present[i]]):
        raise table.error(None, None, f"the model reads {listed(absent)}, which it does not have.")
    more = zip(new, patterns[len(trained) :], strict=True)
    steps = known + [name for name, its in more if its == pattern and re.search(r"\d", name)]
    before, numbers = _step_numbers(trained), _step_numbers(steps)
    if before is None or numbers is None or len(set(np.sign(np.diff(before)))) != 1:
        return steps
    return [steps[i] for i in np.argsort(numbers * np.sign(before[1] - before[0]))]


def filled_lengths(values: Floats) -> Ints:
    """The length of each row, without the empty cells at its end."""
    filled = ~np.isnan(values)
    return np.where(filled.any(axis=1), values.shape[1] - filled[:, ::-1].argmax(axis=1), 0)


def id_column(table: Table, steps: Sequence[str], others: Sequence[str]) -> list[str]:
    """The column that names each row, if any: training's, or text, or one before the steps."""
    if (trained := table.formats.get("id")) and table.has(trained):
        return [table.find(trained)]
    first = table.columns.index(steps[0])
    texts = [name for name in others if table.kind(name) in ("category", "time")]
    named = [name for name in others if _ID_NAME.fullmatch(name)]
    before = [name for name in table.columns[:first] if name in others and not is_total(name)]
    id = [*(name for name in before if name in texts + named), *before, *named, *texts][:1]
    if id:
        table.formats["id"] = id[0]
    return id


def to_long(
    table: Table,
    targets: Sequence[str],
    others: Sequence[str],
    time: Sequence[str],
    id: Sequence[str],
) -> tuple[Table, list[str], list[str], list[str]]:
    """The long table, and the names of its target, its time columns and its id columns."""
    if len(targets) > 1:
        raise table.error(None, None, "a --wide table holds one target, not several.")
    names, rest = step_columns(table, [*others, *time], id)
    if not time and kind_of(names[0]) == "clock":
        time = [name for name in rest if table.kind(name) == "time"][:1]
    if not id and not time:
        id = id_column(table, names, rest)
    report_left_out(table, [name for name in rest if name not in (*time, *id)])
    values = table.matrix(names, pooled=True)
    lengths = np.full(len(table), len(names)) if time else filled_lengths(values)
    if not lengths.any():
        raise table.error(None, None, "every cell of values is empty.")
    if empty := np.count_nonzero(lengths == 0):
        warn(f"Dropped {counted(empty, 'series')} with no values.")
    rows, places = np.nonzero(np.arange(len(names)) < lengths[:, None])
    cells = {str(name): _repeated(table.column(name), rows) for name in (*id, *time, *others)}
    *_, target, step, number = distinct_names(
        [*cells, targets[0] if targets else "value", "step", "series"]
    )
    cells[target] = pd.Series(values[rows, places])
    cells[step] = _repeated(_parts_of_row(table, names) if time else _steps(names), places)
    if not id and not time:
        cells[number], id = pd.Series(rows + 1), [number]
    if not time and cells[step].dtype.kind == "i":
        table.formats["time"] = "count"
    return replace(table, cells=cells, rows=table.rows[rows]), [target], [*time, step], list(id)


def _repeated(cells: pd.Series, rows: Ints) -> pd.Series:
    return cells.take(rows).reset_index(drop=True)


def _steps(names: list[str]) -> pd.Series:
    """The times that the header gives, or else the steps counted from 1."""
    dated = (
        set(_patterns(names)) == {_TIMES}
        and kind_of(names[0]) != "clock"
        and not names[0].rstrip(".").isalpha()
    )
    if dated:
        return pd.Series(names, dtype=TEXT)
    numbers = _step_numbers(names)
    if numbers is not None and numbers[0] in (0, 1) and not (numbers % 1).any():
        apart = np.diff(numbers)
        if (apart > 0).all() and 2 * (apart == 1).sum() > len(apart):  # an absent column is a gap
            return pd.Series((numbers - numbers[0] + 1).astype(np.int64))
    return pd.Series(np.arange(1, len(names) + 1))


def _parts_of_row(table: Table, names: list[str]) -> pd.Series:
    """Each column's clock time or month. Numbered columns divide the day evenly, from midnight."""
    if all(kind_of(name) == "clock" or name.rstrip(".").isalpha() for name in names):
        return pd.Series(names, dtype=TEXT)
    if len(names) not in (2, 3, 4, 6, 8, 12, 24, 48, 96, 144, 288, 1440):
        raise table.error(
            None,
            None,
            f"with --time, --wide reads one day a row, but these {len(names)} columns do not "
            f"divide a day evenly: {listed(names)}. Name each by its time, such as 13:00.",
        )
    minutes = range(0, 1440, 1440 // len(names))
    return pd.Series([f"{minute // 60:02}:{minute % 60:02}" for minute in minutes], dtype=TEXT)
