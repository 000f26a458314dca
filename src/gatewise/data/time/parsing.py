"""Times written as text: choose the one format that fits a column, or ask."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints, run_starts
from gatewise.data.reading import dates
from gatewise.data.reading.cells import as_flags
from gatewise.data.reading.table import Table
from gatewise.data.time.frequency import regularity
from gatewise.data.time.periods import count_periods
from gatewise.data.time.times import Times
from gatewise.data.time.zones import Zone
from gatewise.data.time_units import DAY, WEEK, from_index, to_index
from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.wording import counted, quoted

# ISO 8601's own marker, and the words of countries that number weeks by it.
_ISO_WEEK = re.compile(r"iso|(?<![a-z])([kc]?w|woche|sem|semaine|v|vecka|uke)(?![a-z])", re.I)
_SUNDAY_WEEK = re.compile(r"(?<![a-z])(epi|sun)|mmwr|cdc|weeknum(?!ber)", re.I)
_NUMBERINGS = {
    "%V": "for ISO weeks",
    "%W": "if week 1 starts on the year's first Monday",
    "%U": "if on its first Sunday",
    "%E": "for epidemiological (MMWR) weeks",
    "%K": "for a spreadsheet's WEEKNUM",
}
_EDGE_WEEK = re.compile(r"(?<!\d)(0?0|5[34])(?!\d)")
_FORMAT_FIX = 'Correct it, or pass a --time-format such as "%d/%m/%Y %H:%M".'


def refuse_times(
    table: Table, names: list[str], bad: Flags, fault: str = "", fix: str = _FORMAT_FIX
) -> None:
    """Refuse the first row that is `bad`, if there is one."""
    if not bad.any():
        return
    position, count = int(bad.argmax()), int(bad.sum())
    more = f" The same goes for {counted(count - 1, 'more row')}." if count > 1 else ""
    if empty := [name for name in names if not _as_typed(table, [name], position)]:
        fix = "Fill it in or drop the row."
        if 3 * count > len(bad) and not bad[0]:
            fix = "If it is that of the row above, as when cells were merged, fill it down."
        raise table.error(empty[0], position, f"the time is empty.{more} {fix}")
    text = _as_typed(table, names, position)
    if not fault and not re.search(r"\d", text):
        fix = "Correct it or drop the row."
    elif not fault and re.fullmatch(r"\d{4}\W?13", text):
        fix = "If a year has 13 periods, pass --time-format period. If not, correct it."
    if not fault and table.reading.time_format:
        fault = f"does not fit --time-format {quoted(table.reading.time_format)}"
    if not fault and count < len(bad):
        fault = f"is not a time written like {quoted(_as_typed(table, names, int(bad.argmin())))}"
    raise table.error(names[0], position, f"{quoted(text)} {fault or 'is not a time'}.{more} {fix}")


def _as_typed(table: Table, names: list[str], position: int) -> str:
    cells = [table.column(name).iloc[position : position + 1].dropna() for name in names]
    return " ".join(str(cell.iloc[0]) for cell in cells if len(cell)).strip()


def parse_text(table: Table, names: list[str], cells: pa.Array, later: Floats | float = 0) -> Times:
    """Read `cells`, which came from the columns `names`, and add `later` to each."""
    if not table.reading.time_format and (iso := dates.parse_iso(cells)):
        return Times(iso[0] + later, zone=Zone("UTC" if iso[1] else None))
    if table.typed or any(table.column(name).dtype == object for name in names):
        typed = np.any([table.typed_cells(name) for name in names], axis=0)
        typed &= as_flags(pc.match_substring_regex(cells, r"^\d{4}-\d\d-\d\d"))
        if typed.any() and not typed.all():
            return _parse_mixed(table, names, cells, later, typed)
    if whole := by_given_format(table, cells):
        return replace(whole, values=whole.values + later)
    if pc.all(pc.match_substring_regex(cells[:50], r"^\d\d?:\d\d")).as_py():
        texts, places = dates.distinct_texts(cells)
        clocks = np.where(np.array(pc.equal(texts, "")), np.nan, dates.parse_clocks(texts)[0])
        return Times(clocks[places], "clock")
    date_cells, clock_cells = dates.split_clock(cells)
    texts, places = dates.distinct_texts(clock_cells)
    clocks, offsets = dates.parse_clocks(texts)
    times = _read_dates(table, names, date_cells, clocks[places] + later)
    times = replace(times, ending=DAY in clocks and 0 not in clocks)
    if np.isnan(offsets).all() or np.isnan(times.values).any():
        return times
    refuse_times(table, names, np.isnan(offsets)[places], "has no UTC offset, and other rows do")
    instants = times.values - offsets[places]
    return replace(times, values=instants, zone=Zone.of_offsets(instants, offsets[places]))


def _parse_mixed(
    table: Table, names: list[str], cells: pa.Array, later: Floats | float, typed: Flags
) -> Times:
    """A column in which some dates are stored as dates, and the others as text."""
    as_iso = replace(table, reading=replace(table.reading, time_format=None), formats={})
    values = np.zeros(len(table)) + later
    for source, rows in ((as_iso, typed), (table, ~typed)):
        part = parse_text(source.take(rows), names, cells.filter(rows), values[rows])
        is_local = part.style == "date" and not part.zone.name
        values[rows] = part.values if is_local else np.nan
    if np.isnan(values).any():
        return Times(values)
    # A spreadsheet set to another country converts a date only if its day could be a month.
    stored, texts = to_index(values[typed]), to_index(values[~typed])
    one_month = stored.month.nunique() == 1 and stored.month[0] in texts.month
    if stored.day.max() <= 12 < texts.day.min() and not one_month:
        doubtful = typed.copy()
        doubtful[typed] = stored.day != stored.month
        fault = (
            "is stored as a date, and every date after the 12th as text: a spreadsheet seems to "
            "have swapped day and month"
        )
        refuse_times(table, names, doubtful, fault, "Import the dates again, as text.")
    return Times(values)


def by_given_format(table: Table, cells: pa.Array) -> Times | None:
    """The times by --time-format: the one given now if it fits some, or training's if all."""
    form = table.formats.get("time_format", "")
    if not (table.reading.time_format or "%" in form):
        return None
    texts, places = dates.distinct_texts(cells)
    try:
        values = dates.parse_format(texts, form)[places]
    except (ValueError, re.error) as why:
        raise GatewiseError(f"--time-format {quoted(form)} is not a format: {why}.") from None
    if np.isnan(values).mean() > (0.9 if table.reading.time_format else 0):
        return None
    return Times(values, zone=Zone("UTC" if "%z" in form.lower() else None))


def _read_dates(table: Table, names: list[str], cells: pa.Array, clocks: Floats) -> Times:
    """Wall-clock times, by the one format that fits every date."""
    if given := by_given_format(table, cells):
        return Times(given.values + clocks)
    distinct, places = dates.distinct_texts(cells)
    texts, trained = distinct.to_pylist(), table.formats.get("date")
    readings = {} if table.reading.time_format else plausible_readings(texts, trained)
    if not readings:
        return Times(np.full(len(clocks), np.nan))
    uses = np.bincount(places)
    failures = {form: uses[np.isnan(days)].sum() for form, days in readings.items()}
    form = min(failures, key=failures.__getitem__)
    if failures[form]:
        _ask_about_other_weeks(table, names, texts)
    if failures[form] or np.isnan(clocks).any():
        return Times(readings[form][places] + clocks)
    rivals = {form: days for form, days in readings.items() if not failures[form]}
    # "2011-12" alone is a month, and with "2012-13" a year.
    periods = [form for form in rivals if form in dates.FORMATS["period"]]
    if periods and (len(texts) > 1 or trained in periods or rivals.keys() == set(periods)):
        form = table.formats["date"] = periods[0]
        values, labels = count_periods(texts, rivals[form], form, table.formats)
        return Times(values[places], "period", labels=labels)
    rivals = {form: days for form, days in rivals.items() if form not in periods}
    if any((days != readings[form]).any() for days in rivals.values()):
        form = table.formats["date"] = _choose(table, names, texts, rivals, places, clocks)
    elif len(rivals) == 1:
        table.formats["date"] = form
    _ask_about_weeks(table, names, form, readings[form])
    if form in dates.FORMATS["unmarked"] and form != trained:
        first = to_index(readings[form][:1])[0]
        week = "the week that holds Monday " if "%V" in form else ""
        note(f"Read {quoted(texts[0])} as {week}{first:%d %B %Y}. If not, pass --time-format.")
    return Times(readings[form][places] + clocks)


def _ask_about_weeks(table: Table, names: list[str], form: str, days: Floats) -> None:
    """Weeks are dated by ISO's Mondays if they have its marker, or if no rival would differ.

    With no marker, they must be in ISO's own order, as 2020-53 is, and show years of 53 weeks and
    of 52. That leaves epidemiological weeks, which from 2016 to 2025 hold the same Mondays.
    """
    is_settled = "time" in table.formats and "weeks" not in table.formats
    trained = table.formats.get("time_format", "")
    if "%V" not in form or (is_settled and not re.search("%[WUEK]", trained)):
        return
    mondays = np.unique(days)
    weeks, nexts = (
        to_index(d).isocalendar()["week"].to_numpy(int) for d in (mondays, mondays + WEEK)
    )
    apart = np.diff(mondays, append=np.inf) / WEEK
    # Among many gaps, one more shows nothing.
    skips_53 = np.mean(apart == 2) <= 0.2 and 53 in nexts[apart == 2]
    words = " ".join([*names, _as_typed(table, names, 0)])
    if skips_53 or _SUNDAY_WEEK.search(words):
        raise weeks_question(table, names, form)
    if _ISO_WEEK.search(words):
        return
    shows_both = 53 in weeks[:-1] and 52 in weeks[(nexts == 1) & (apart == 1)]
    sundays = dates.parse_format(pa.array(to_index(mondays).strftime("%G %V")), "%Y %E")
    fits = not np.isnan(sundays).any() and (np.diff(sundays) <= np.diff(mondays)).all()
    is_like_iso = "weeks" in table.formats or (_is_year_and_week(names, form) and shows_both)
    if not is_like_iso or (fits and (mondays - sundays != DAY).any()):
        raise weeks_question(table, names, form)
    if fits:  # so a later file is checked too
        table.formats["weeks"] = "ISO or epidemiological"


def _is_year_and_week(names: list[str], form: str) -> bool:
    return len(names) == 1 and form in ("%Y %V", "%Y%V")


def _ask_about_other_weeks(table: Table, names: list[str], texts: list[str]) -> None:
    """Ask if the texts fail as weeks only by a week 0 or 53 that ISO does not have."""
    for form, days in dates.date_readings(texts).items():
        failed = list(compress(texts, np.isnan(days)))
        if "%V" in form and failed and all(map(_EDGE_WEEK.search, failed)):
            raise weeks_question(table, names, form)


def weeks_question(table: Table, names: list[str], form: str) -> GatewiseError:
    example = _as_typed(table, names, 0)
    flags = "; ".join(
        f"{_format_flag(form.replace('%V', field), example)} {meaning}"
        for field, meaning in _NUMBERINGS.items()
        if "%u" not in form or field in ("%V", "%W", "%U")
    )
    if _is_year_and_week(names, form):
        flags += "; --time-format period for any other numbering"
    problem = f"{quoted(example)} is a week, and the rows do not show how weeks are numbered."
    return table.error(names[0], 0, f"{problem} Pass {flags}.")


def _format_flag(form: str, example: str) -> str:
    """The flag for a format of `dates.FORMATS`, with the words and punctuation of an example."""
    if " " not in form:
        return f'--time-format "{form}"'
    fields = re.findall(r"%\w", form)
    others = (field for field in fields if field != "%Y")  # columns may have the year anywhere
    written = ""
    part = r"\d+|[^\W\d]{3,}" if "%b" in form else r"\d+"
    for before, value in re.findall(f"(.*?)({part})", example)[: len(fields)]:
        is_year = "%Y" in form and re.fullmatch(r"\d{4}", value)
        written += before + ("%Y" if is_year else next(others, value))
    return f'--time-format "{written}"'


def plausible_readings(texts: list[str], trained: str | None) -> dict[str, Floats]:
    """The texts by each format that fits some of them.

    An unmarked format, such as weeks written like months, must fit them all. It then counts if the
    model was trained on it, if no other format comes close, or if it alone gives a regular grid.
    """
    readings = dates.date_readings(texts)
    marked = {f: days for f, days in readings.items() if f not in dates.FORMATS["unmarked"]}
    fitting = {f: days for f, days in readings.items() if not np.isnan(days).any()}
    unmarked = {f: days for f, days in fitting.items() if f not in marked}
    if trained in unmarked:
        return {trained: unmarked[trained]}
    if not unmarked or trained in fitting or fitting.keys() & set(dates.FORMATS["period"]):
        return marked
    if all(np.isnan(days).mean() > 0.4 for days in marked.values()):
        return unmarked
    regular = {f: days for f, days in fitting.items() if regularity(np.unique(days)) > 0.6}
    return regular if regular and not regular.keys() & marked.keys() else marked


def _choose(
    table: Table,
    names: list[str],
    texts: list[str],
    rivals: dict[str, Floats],
    places: Ints,
    clocks: Floats,
) -> str:
    """Choose among formats that all fit and give different dates."""
    fills = {form: regularity(np.unique(days[places] + clocks)) for form, days in rivals.items()}
    regular = [form for form, fill in fills.items() if fill >= 0.8]
    trained = _field_order(table.formats.get("date", table.formats.get("time_format", "")))
    remembered = [form for form in rivals if _field_order(form) == trained]
    # Keep the training format, unless it leaves most steps empty and another fits.
    if remembered and (len(regular) != 1 or fills[remembered[0]] > 0.3):
        return remembered[0]
    if len(regular) == 1 and sorted(fills.values())[-2] < 0.5:
        if regular[0] in dates.FORMATS["date"]:  # an unmarked format gets a note of its own
            order = {"d": "day", "m": "month", "y": "year"}[_field_order(regular[0])[0]]
            note(f"Read dates as {order} first: only that gives a regular grid.")
        return regular[0]
    first, *others = sorted(rivals, key=lambda form: -fills[form])
    second = next(form for form in others if (rivals[form] != rivals[first]).any())
    position = int((rivals[first] != rivals[second])[places].argmax())
    text = texts[places[position]]
    days = to_index(np.array([rivals[form][places[position]] for form in (first, second)]))
    raise table.error(
        names[0],
        position,
        f"{quoted(text)} may be {' or '.join(days.strftime('%d %B %Y'))}, and the other rows do "
        f"not tell. Pass {_format_flag(first, text)} or {_format_flag(second, text)}.",
    )


def _field_order(form: str) -> str:
    """The order of day, month and year in a format, such as "dmy"."""
    return "".join(re.findall("%([dmyYb])", form)).lower().replace("b", "m")


def refuse_swapped_dates(table: Table, names: list[str], wall: Floats) -> None:
    """A spreadsheet set to another country swaps day and month wherever both are 12 or less."""
    rows = run_starts(wall[:200_000] // DAY)
    days = wall[rows] // DAY * DAY
    if table.reading.time_format or len(np.unique(days)) < 14:
        return
    index = to_index(days)
    months = ((index.year - 1970) * 12 + index.day - 1).to_numpy(np.int64).view("M8[M]")
    swapped = from_index(months.astype("M8[D]")) + (index.month.to_numpy() - 1) * DAY
    swapped = np.where(index.day <= 12, swapped, days)
    if index.day.max() <= 12 or (swapped == days).all():
        return
    # Swapping back would put the rows in order or, if they were sorted since, close the gaps.
    in_order = 3 * np.abs(np.diff(swapped)).sum() < np.abs(np.diff(days)).sum()
    if in_order or (
        len(np.unique(days)) < 0.8 * np.ptp(days) / DAY
        and regularity(np.unique(swapped)) > max(0.9, regularity(np.unique(days)) + 0.2)
    ):
        bad = np.zeros(len(wall), dtype=bool)
        bad[rows[swapped != days]] = True
        fault = (
            "is out of place: a spreadsheet seems to have swapped day and month up to the 12th "
            "of each month"
        )
        fix = "Export the dates again as text or, if they are right, pass their --time-format."
        refuse_times(table, names, bad, fault, fix)
