"""A known table, written in random dress, reads as that table or is refused. Never as another."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date
from numpy.testing import assert_allclose

from gatewise.data import make_grid, read_table
from gatewise.errors import GatewiseError


def in_language(pattern):
    def write(time, language):
        return format_date(time, pattern, locale=language)

    return write


DATES = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y%m%d", "%d %b %Y", "%Y-%j"]
TIME_STYLES = {
    "h": [f"{date} {clock}" for date in DATES[:6] for clock in ("%H:%M", "%I:%M:%S %p")],
    "D": [*DATES, in_language("d MMMM y"), in_language("EEE, d MMM y")],
    "W-MON": [*DATES[:4], "%G%V", "%G-%V", "%G-W%V", "KW %V/%G", "Week %V %G"],
    "MS": [*DATES[:4], "%m.%Y", "%Y%m", "%Y-%m", in_language("MMM y"), in_language("LLLL y")],
}
LANGUAGES = ["en", "de", "fr", "es", "it", "pt", "nl", "sv", "pl", "tr", "ru"]
NUMBER_MARKS = [("", "."), ("", ","), (",", "."), (".", ","), (" ", ",")]


def known_table(rng):
    freq = rng.choice(list(TIME_STYLES))
    start = pd.Timestamp("2015-01-01") + pd.Timedelta(days=rng.randrange(2000))
    times = pd.date_range(start, periods=rng.choice([15, 40, 90]), freq=freq, unit="us")
    decimals = rng.choice([0, 1, 2])
    shops = rng.choice([["North"], ["Köln", "Total"], ["007", "7", "Average"]])
    rows = [
        (time, shop, round(rng.uniform(700, 1400), decimals)) for shop in shops for time in times
    ]
    return pd.DataFrame(rows, columns=["time", "shop", "load"]), freq, decimals


def dressed(frame, freq, decimals, rng):
    style, language = rng.choice(TIME_STYLES[freq]), rng.choice(LANGUAGES)
    marks = str.maketrans(dict(zip(",.", rng.choice(NUMBER_MARKS), strict=True)))

    def number(value):
        return f"{value:,.{decimals}f}".translate(marks)

    rows = [
        [style(time, language) if callable(style) else f"{time:{style}}", shop, number(load), "ok"]
        for time, shop, load in frame.itertuples(index=False)
    ]
    rows = rng.choice([rows, rows[::-1], rng.sample(rows, len(rows))])
    if rng.random() < 0.3:
        rows.append(["Total", "", number(frame["load"].sum()), ""])
    order = rng.sample(range(4), 4)
    header = [rng.choice([str.title, str.upper, str])(n) for n in ("time", "shop", "load", "note")]
    table = [[row[i] for i in order] for row in (header, *rows)]
    titles = rng.choice([[], [["Load report"]], [["Exported", "2024-02-03"], []]])
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=rng.choice(",;\t|"),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    ).writerows([*titles, *table])
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])
    try:
        return text.getvalue().encode(encoding)
    except UnicodeError:
        return text.getvalue().encode()


@pytest.mark.parametrize("seed", range(3))
def test_a_table_reads_as_itself_or_is_refused(saved, seed):
    rng, questions = random.Random(seed), []
    for _ in range(40):
        frame, freq, decimals = known_table(rng)
        raw = dressed(frame, freq, decimals, rng)
        try:
            table = read_table(saved(raw), names=["time", "shop", "load"])
            grid = make_grid(table, ["load"], time=["time"], id=["shop"])
        except GatewiseError as refusal:
            questions.append(str(refusal))
            continue
        keys = [np.repeat(grid.ids["shop"], grid.lengths), grid.clock.times(grid.steps())]
        found = pd.Series(grid.columns["load"], keys).sort_index()
        expected = frame.set_index(["shop", "time"])["load"].sort_index()
        assert list(found.index) == list(expected.index), raw[:300]
        assert_allclose(found, expected, err_msg=str(raw[:300]))
    assert len(questions) < 15
    settled_by = ("Pass --encoding", "Pass --decimal", "do not tell. Pass --time-format")
    settled_by += ("numbered. Pass --time-format",)
    assert not [text for text in questions if not any(flag in text for flag in settled_by)]


@pytest.mark.parametrize("seed", range(4))
def test_a_later_part_of_a_file_reads_as_it_did_in_training(seed):
    rng = random.Random(seed)
    for freq, styles in TIME_STYLES.items():
        times = pd.date_range("1990-01-01", periods=400, freq=freq, unit="us")
        style = rng.choice([style for style in styles if not callable(style)])
        frame = pd.DataFrame({"time": times.strftime(style), "y": np.arange(400)})
        trained = read_table(frame)
        state = make_grid(trained, ["y"], time=["time"]).state()
        for start in (0, 53, rng.randrange(390)):
            part = read_table(frame[start : start + 5], formats=trained.formats)
            grid = make_grid(part, ["y"], time=["time"], state=state)
            assert grid.clock.times(grid.steps()).equals(times[start : start + 5]), style
