"""Small subtotals, captions like labels, weeks from Sunday, and gaps among units."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import read_table, read_times
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings


@pytest.mark.parametrize(
    ("cell", "marker"),
    [
        ("-999", "-999"),
        ("-999,0", "-999"),
        ("-999 kW", "-999"),
        ("ERR", "ERR"),
        ("0 comm", "0 comm"),
    ],
)
def test_a_marker_of_gaps_needs_no_unit(cell, marker):
    table = read_table({"y": ["12 kW", cell, cell, cell, "7,5 kW"]}, ReadSettings(missing=marker))
    assert_array_equal(table.numbers("y"), [12, np.nan, np.nan, np.nan, 7.5])
    assert table.formats["unit of y"] == "kW"


def test_any_other_number_needs_the_unit():
    with pytest.raises(GatewiseError, match=r'"5" differs in its unit.*stands for a gap'):
        read_table({"y": ["12 kW", "5", "7 kW"]}, ReadSettings(missing="-999")).numbers("y")


@pytest.mark.parametrize(
    "rows",
    [
        "a,x,1 b,y,2 Total,z,3 c,v,4 d,w,1",
        "a,x,1 b,y,2 North_Total,z,3 c,v,4 d,w,1 South_Total,u,5",
        "a,x,10 b,y,25 Total_for_May,z,35 c,v,4 d,w,1",
        "a,x,1 b,y,2 total_north,,3 c,v,4 d,w,1",
        "a,x,1 b,y,2 total_north,z,3 c,v,4 d,w,1 total_south,u,5",
        "a,x,1 b,y,2 ,,3 c,v,4 d,w,1 ,,5",
        "a,x,100 b,y,250 North,,350 c,v,4 d,w,1 South,,5 Grand_Total,,355",
        "a,x,1 b,y,2 c,v,4 d,w,1 ,,8",
    ],
)
def test_a_sum_that_proves_too_little_is_asked_about(saved, rows):
    path = saved("sku,kind,units\n" + rows.replace(" ", "\n").replace("_", " "))
    with pytest.raises(GatewiseError, match=r"row [46]: this row adds up .* may be a subtotal"):
        read_table(path)
    assert read_table(path, ReadSettings(subtotals=True)).texts("sku") == list("abcd")
    assert len(read_table(path, ReadSettings(subtotals=False))) == len(rows.split())
    assert len(read_table(path, keep_totals=True)) == len(rows.split())


def test_small_counts_with_gaps_and_reviews_are_data(read):
    rng = np.random.default_rng(0)
    odd = ["", "Total rubbish", "Just average"]
    for _ in range(60):
        names = [f"item {n}" for n in range(rng.integers(12, 40))]
        for place in rng.integers(len(names), size=3):
            names[place] = rng.choice(odd)
        rows = "".join(f"{name},{rng.poisson(1)}\n" for name in names)
        assert len(read(f"name,count\n{rows}")) == len(names)


ANSWERS = [f"{a} {b}" for a in ("slow", "kind", "rude", "fast") for b in ("staff", "desk", "help")]


@pytest.mark.parametrize(
    ("captions", "labels"),
    [
        ("your comment,sentiment", ["good", "bad"]),
        ("Comment,Rating", ["Agree", "Disagree"]),
        ("what went wrong?,topic", ["bill", "bill", "queue", "wait", "staff", "app", "web", "fee"]),
    ],
)
def test_a_caption_that_is_written_like_a_label_is_asked_about(read, captions, labels):
    rows = "".join(f"{text},{labels[n % len(labels)]}\n" for n, text in enumerate(ANSWERS))
    with pytest.raises(GatewiseError, match="second row of the header"):
        read(f"text,label\n{captions}\n{rows}")
    assert read(f"text,label\n{captions}\n{rows}", captions=True).texts("text") == ANSWERS
    assert read(f"text,label\n{rows}").texts("text") == ANSWERS


def test_the_caption_of_a_tick_box_is_no_answer(read):
    rows = "".join(f"{t},{'ab'[n % 2]},{'Red' * (n % 2)}\n" for n, t in enumerate(ANSWERS))
    with pytest.raises(GatewiseError, match="second row of the header"):
        read(f"why,grade,colour\nOpen-Ended Response,Response,Red\n{rows}")


SUNDAYS = pd.date_range("2019-06", "2026-06", freq="W-SUN", unit="us")


def numbered(days, field):
    """An epidemiological week lies in its Wednesday's year. WEEKNUM starts with 1 January."""
    if field == "%E":
        wednesdays = days + pd.Timedelta(days=3)
        return wednesdays.year, (wednesdays.day_of_year - 1) // 7 + 1
    return days.year, (days.day_of_year + 5) // 7 + 1


@pytest.mark.parametrize("field", ["%E", "%K"])
@pytest.mark.parametrize("days", [SUNDAYS, SUNDAYS[SUNDAYS.year == 2020]])
@pytest.mark.parametrize(
    "forms",
    [
        {"YEAR": "{y}", "WEEK": "{w}"},
        {"t": "Week {w} {y}"},
        {"epiweek": "{y}{w:02}"},
        {"MMWR week": "{y}-W{w:02}"},
    ],
)
def test_weeks_from_sunday_with_a_week_53_are_asked_about(forms, days, field):
    pairs = list(zip(*numbered(days, field), strict=True))
    columns = {name: [form.format(y=y, w=w) for y, w in pairs] for name, form in forms.items()}
    with pytest.raises(GatewiseError, match="how weeks are numbered") as question:
        read_times(read_table(columns), list(forms))
    flag = re.search(f'"([^"]*{field}[^"]*)"', str(question.value))[1]
    trained = read_table(columns, ReadSettings(time_format=flag))
    assert list(read_times(trained, list(forms)).written()) == list(days)
    later = read_table(columns, formats=trained.formats)
    assert list(read_times(later, list(forms)).written()) == list(days)


@pytest.mark.parametrize("field", ["%V", "%E"])
def test_a_week_that_the_year_lacks_is_refused(field):
    table = read_table({"t": ["2021-52", "2021-53"]}, ReadSettings(time_format=f"%Y-{field}"))
    with pytest.raises(GatewiseError, match='"2021-53" does not fit'):
        read_times(table, "t")


def test_weeks_with_a_short_year_are_asked_about():
    columns = {"t": ["Wk 51 20", "Wk 52 20", "Wk 53 20"]}
    with pytest.raises(GatewiseError, match='"Wk %V %y"'):
        read_times(read_table(columns), "t")
    times = read_times(read_table(columns, ReadSettings(time_format="Wk %V %y")), "t")
    assert times.show(times.values[-1]) == "2020-12-28"


def test_a_compact_pivot_table_gets_a_question_and_the_answer_holds(saved):
    rows = "Item,Sales North,52.75 tea,30.5 jam,22.25 South,41 tea,11 jam,20 oil,10 Total,93.75"
    file = saved(rows.replace(" ", "\n"))
    with pytest.raises(GatewiseError, match="row 2: this row adds up the rows below it"):
        read_table(file)
    for answer, sales in [(True, 93.75), (False, 3 * 93.75)]:
        assert read_table(file, ReadSettings(subtotals=answer)).numbers("Sales").sum() == sales


def test_ordinary_counts_are_not_taken_for_a_pivot_table(saved):
    for counts in np.random.default_rng(0).poisson(2, (60, 7)):
        file = saved("item,n\n" + "".join(f"item{'x' * i},{n}\n" for i, n in enumerate(counts)))
        assert_array_equal(read_table(file).numbers("n"), counts)
