"""The first look at training data: which columns play which part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import Table, date_columns, is_ts, read_table, read_times, time_columns
from gatewise.data.reading.wide import remember_steps, step_columns
from gatewise.errors import GatewiseError
from gatewise.notes import collect, note, warn
from gatewise.tasks.shared.sensors.arrays import is_array
from gatewise.tasks.shared.sensors.columns import SensorColumns
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.settings import SensorSettings
from gatewise.wording import counted, listed, quoted

MOST_VALUES_OF_AN_UNNAMED_CATEGORY = 50
ROW_COUNTER = "a row counter"


def survey(
    data: Any,
    y: Any,
    settings: SensorSettings,
    roles: SensorColumns,
    also_used: str | None = None,
    keep_zeros: bool = False,
) -> tuple[SensorColumns, Any]:
    """The columns of `data`, and `data` as `SensorColumns.read` should be given it.

    Args:
        roles: Holds the answer's column, and whether it is a label.
        also_used: A column with a part of its own, which is no input.
        keep_zeros: Whether a column that is always 0 is an input too.
    """
    asked = settings.data
    roles = replace(roles, reading=settings.reading.remembered(), with_keys=True)
    if is_ts(data) or (is_array(data) and not (roles.answer or asked.id)):
        if asked.id or asked.time or asked.events or settings.preparation.downtime:
            raise GatewiseError(
                "a .ts file or an array has no columns for --id, --time, --events or --downtime."
            )
        return replace(
            roles, layout="arrays", answer=None, channels_first=asked.channels_first
        ), data

    names = (*asked.id, *asked.time, *asked.inputs, *filter(None, [roles.answer, also_used]))
    keys = None if asked.wide else (*asked.id, *asked.time)
    table = read_table(data, settings.reading, names=names, keys=keys)
    # With y and no id, a table is what scikit-learn means by X: one example a row.
    wide = asked.wide or (y is not None and not (asked.id or asked.time or asked.per_step))
    downtime = settings.preparation.downtime
    roles = replace(
        roles,
        answer=table.find(roles.answer) if roles.answer else None,
        id=tuple(map(table.find, asked.id)),
        time=tuple(map(table.find, time_columns(table, asked.time, wide))),
        events=tuple(map(table.find, asked.events)),
        downtime=table.find(downtime) if downtime else None,
        numbered=len(table.columns) if table.is_numbered else None,
        channels_first=bool(asked.channels_first),
        formats=table.formats,
    )
    answers = [table.find(name) for name in (roles.answer, also_used) if name]
    named = [table.find(name) for name in asked.inputs]
    if leaked := [name for name in (*named, *roles.events) if name in answers]:
        raise table.error(leaked[0], None, "this is the answer, so it cannot be an input too.")
    excluded = {table.find(name) for name in asked.exclude}
    taken = {*answers, *roles.id, *roles.time, *roles.events, roles.downtime}
    chosen = [n for n in named or table.columns if n not in excluded and (named or n not in taken)]

    if wide:
        if downtime:
            raise GatewiseError("--downtime needs one row a step, with --id in place of --wide.")
        counters = [n for n in chosen[:2] if not named and _why_useless(table, n) == ROW_COUNTER]
        if counters:
            note(f"Left out {listed(counters)}: {ROW_COUNTER}.")
            table.formats.update({} if counters[0].isdecimal() else {"id": counters[0]})
        if named:
            remember_steps(table, chosen)
        steps = set(chosen) - set(counters)
        skipped = tuple(name for name in table.columns if name not in steps)
        return replace(roles, layout="wide", numbers=("value",), skipped=skipped), table

    if not asked.id and "wide" not in settings.unused:
        warn(
            f"{table.name} is read as one recording, a row for each step. If it holds several, "
            "name their column with --id; if each row is a whole sequence, pass --wide."
        )
    if not roles.time and not asked.time:
        _ask_about_order(table, roles.id, [*excluded, *named, *filter(None, taken)])
    chosen = list(dict.fromkeys(chosen)) if named else _useful(table, chosen, keep_zeros)
    if not chosen:
        raise table.error(None, None, "no column is left to be an input. Check --inputs.")
    numbers = tuple(name for name in chosen if table.kind(name) in ("number", "empty"))
    categories = tuple(name for name in chosen if name not in numbers)
    return replace(roles, layout="long", numbers=numbers, categories=categories), table


def with_channels(
    columns: SensorColumns, recordings: Recordings, settings: SensorSettings
) -> tuple[SensorColumns, Recordings]:
    """Settle which channels of an array are read, now that their number is known."""
    if columns.layout != "arrays":
        return columns, recordings
    asked, channels = settings.data, list(recordings.inputs.columns)
    if unknown := [name for name in (*asked.inputs, *asked.exclude) if name not in channels]:
        raise GatewiseError(
            f'{recordings.name} has no channel "{unknown[0]}": they are 1 to {len(channels)}.'
        )
    kept = [name for name in channels if name in (asked.inputs or channels)]
    kept = [name for name in kept if name not in asked.exclude]
    if not kept:
        raise GatewiseError(f"{recordings.name}: no channel is left to be an input.")
    skipped = tuple(name for name in channels if name not in kept)
    columns = replace(
        columns, numbers=tuple(kept), skipped=skipped, channels_first=bool(asked.channels_first)
    )
    return columns, replace(recordings, inputs=recordings.inputs[kept])


def describe(columns: SensorColumns, recordings: Recordings) -> None:
    shortest, longest = recordings.lengths.min(), recordings.lengths.max()
    steps = f"{shortest:,} to {longest:,}" if shortest < longest else f"{longest:,}"
    note(f"{recordings.name}: {counted(len(recordings), 'sequence')} of {steps} steps.")
    if columns.layout == "wide" and recordings.table is not None:
        names = step_columns(
            recordings.table, [n for n in columns.skipped if recordings.table.has(n)]
        )[0]
        note(f'Inputs: one signal, in the columns "{names[0]}" to "{names[-1]}".')
    else:
        note(f"Inputs: {listed([*columns.numbers, *columns.categories], most=100)}.")
    if gaps := int(recordings.inputs.isna().to_numpy().sum()):
        note(f"Filled {counted(gaps, 'missing value')} from earlier steps, and flagged them.")


def _ask_about_order(table: Table, id: Sequence[str], used: Sequence[str]) -> None:
    """Refuse rows that are out of order by a column of dates that no option names."""
    for name in date_columns(table, used)[:1]:
        series = table.groups(id)[0]
        try:
            with collect(pass_on=False):
                times = read_times(replace(table, formats={}), name, series=series).values
        except GatewiseError:
            return
        if (falls := pd.Series(times).groupby(series).diff() < 0).any():
            raise table.error(
                name,
                int(falls.argmax()),
                f"this time is earlier than the one before it. Pass --time {quoted(name)} to sort "
                "by it, or --time none to take the rows as they come.",
            )


def _useful(table: Table, names: list[str], keep_zeros: bool) -> list[str]:
    reasons = {name: _why_useless(table, name, keep_zeros) for name in names}
    for reason in dict.fromkeys(filter(None, reasons.values())):
        left_out = [name for name in names if reasons[name] == reason]
        note(f"Left out {listed(left_out)}: {reason}.")
    return [name for name in names if not reasons[name]]


def _why_useless(table: Table, name: str, keep_zeros: bool = False) -> str | None:
    kind = table.kind(name)
    if kind == "empty":
        return "empty"
    if kind == "time":
        return "times, which --time would sort by"
    if kind == "category":
        labels = table.labels(name)
        if len(labels.categories) > MOST_VALUES_OF_AN_UNNAMED_CATEGORY:
            return "too many different texts for a category, unless --inputs asks for it"
        return "constant" if len(set(labels.codes)) == 1 else None
    values = table.numbers(name)
    steps = np.diff(values)
    if (steps == 0).all():
        return None if keep_zeros and not values.any() else "constant"
    # In a file sorted by label, a row counter would give the label away.
    steps = np.diff(values[~np.isnan(values)])
    return ROW_COUNTER if len(steps) > 2 and steps[0] > 0 and (steps == steps[0]).all() else None
