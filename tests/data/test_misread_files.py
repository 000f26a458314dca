"""Each sample file that is easily misread gives its right reading, or the right question."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import make_grid, read_table, wide_sequences
from gatewise.errors import GatewiseError
from gatewise.settings.reading import GridSettings, ReadSettings


@pytest.fixture
def folder(shared):
    return shared / "inputs" / "misread"


@pytest.fixture
def load(folder):
    def build(name, time="t", target="y", id=(), reading=None, **settings):
        table = read_table(folder / f"{name}.csv", reading)
        time = time.split(",") if time else ()
        return make_grid(table, [target], time=time, id=id, settings=GridSettings(**settings))

    return build


@pytest.mark.parametrize(
    ("name", "options", "count", "following"),
    [
        ("month-dot-year", {}, 36, "2023-01-01"),
        ("year-week", {}, 160, "2022-01-31"),
        ("year-dash-week", {}, 160, "2022-01-31"),
        ("calendar-week", {}, 160, "2022-01-31"),
        ("months-german", {}, 36, "2023-01-01"),
        ("months-french", {}, 36, "2023-01-01"),
        ("months-spanish", {}, 36, "2023-01-01"),
        ("fiscal-quarters", {}, 36, "FY2024 Q1"),
        ("thirteen-periods", {}, 52, "2024-P01"),
        ("split-years", {}, 34, "2024/25"),
        ("day-of-year", {"time": "year,day"}, 800, "2022-03-11"),
        ("hour-ending-codes", {"time": "date,hour"}, 480, "2024-03-21 01:00:00"),
        (
            "hour-25",
            {"time": "date,hour", "timezone": "America/New_York"},
            481,
            "2023-11-14 01:00:00-05:00",
        ),
    ],
)
def test_every_row_is_one_step(load, name, options, count, following):
    grid = load(name, **options)
    assert_array_equal(grid.columns["y"], 100 + np.arange(count))
    assert grid.clock.show(grid.steps()[-1] + 1) == following


@pytest.mark.parametrize(
    ("name", "options", "question"),
    [
        ("hour-25", {"time": "date,hour"}, "--timezone"),
        ("day-month-swapped", {}, "swapped day and month"),
        ("thousands-dot", {}, "--decimal"),
        ("newest-first-no-time", {"time": None}, '--time "date"'),
        (
            "sales-log",
            {"time": "date", "target": "qty", "freq": "D", "aggregate": "qty=sum"},
            "--absent zero.*--absent gap",
        ),
        ("sales-log", {"time": "date", "target": "qty"}, "--absent"),
        ("cp1252-ids", {"time": "day", "target": "sales", "id": ["shop"]}, "--encoding"),
    ],
)
def test_two_readings_mean_a_question(load, name, options, question):
    with pytest.raises(GatewiseError, match=question):
        load(name, **options)


def test_the_flag_settles_the_question(load, folder):
    assert load("thousands-dot", reading=ReadSettings(decimal="comma")).columns["y"][1] == 1107
    assert load("newest-first-no-time", "date").columns["y"][-1] == 399
    assert load("newest-first-no-time", "none").columns["y"][-1] == 100
    shops = load("cp1252-ids", "day", "sales", ["shop"], ReadSettings(encoding="cp1252")).ids
    assert list(shops["shop"]) == ["£1 store", "£5 store"]
    sales = pd.read_csv(folder / "sales-log.csv", index_col="date", parse_dates=True)["qty"]
    for absent, filled in (("zero", 0), ("gap", np.nan)):
        grid = load("sales-log", "date", "qty", freq="D", aggregate="qty=sum", absent=absent)
        assert_array_equal(grid.columns["qty"], sales.asfreq("D").fillna(filled))


def test_each_date_keeps_its_own_24_hours(load, folder):
    grid = load("hour-ending-totals", "date,hour_ending", "mwh", freq="D", aggregate="mwh=sum")
    totals = pd.read_csv(folder / "hour-ending-totals.csv").groupby("date")["mwh"].sum()
    assert_array_equal(grid.columns["mwh"], totals)
    assert list(grid.clock.times(grid.steps()).astype(str)) == list(totals.index)


def test_wide_files(folder):
    grid = make_grid(read_table(folder / "wide-numeric-id.csv"), [], wide=True)
    assert (list(grid.ids["Artikel"]), set(grid.lengths)) == (["1001", "1002", "1007"], {30})
    grid = make_grid(read_table(folder / "wide-named-total.csv"), [], wide=True)
    assert list(grid.ids["co"]) == ["North", "South", "Total"]
    patients = wide_sequences(read_table(folder / "wide-patient-id.csv"), ["label"])
    assert set(patients.lengths) == {20}


@pytest.mark.parametrize("names", [[], ["review"]])
@pytest.mark.parametrize("name", ["text-title-row.csv", "text-sep-line.csv"])
def test_texts_below_a_title(folder, name, names):
    table = read_table(folder / name, names=names)
    assert (table.columns, len(table)) == (["label", "review"], 24)


def test_one_column_of_texts(folder):
    texts = read_table(folder / "text-one-column.csv", names=["review"]).texts("review")
    assert texts == ["lovely soup ; cold bread", "great", "", "great", "Average"]
