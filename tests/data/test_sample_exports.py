"""The sample exports and public data sets read as their READMEs say."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import make_grid, read_sequences, read_table, read_ts, wide_sequences
from gatewise.errors import GatewiseError
from gatewise.settings.reading import GridSettings, ReadSettings


@pytest.fixture
def load(shared):
    def build(name, time="time", target="load", others=(), wide=False, **settings):
        reading = {key: settings.pop(key, None) for key in ("missing", "encoding")}
        table = read_table(shared / "inputs" / name, ReadSettings(**reading))
        grid = make_grid(
            table,
            [target],
            others,
            time=time.split(","),
            wide=wide,
            settings=GridSettings(**settings),
        )
        return grid, grid.clock.times(grid.steps()), grid.columns[target]

    return build


@pytest.mark.parametrize(
    ("name", "options", "gaps"),
    [
        ("logger.csv", {"time": "Date,Time", "missing": "-999"}, 3),
        (
            "utility-gbk.csv",
            {"time": "日期,时刻", "target": "用电负荷(兆瓦)", "encoding": "gbk"},
            0,
        ),
        ("station.csv", {"time": "year,month,day,hour"}, 5),
        ("newest-first.csv", {}, 0),
        ("day-per-row.csv", {"time": "date", "wide": True}, 0),
        ("report.xlsx", {}, 0),
        ("duplicates.csv", {"duplicates": "first"}, 0),
    ],
)
def test_same_as_clean(load, name, options, gaps):
    _, clean_times, clean = load("clean.csv")
    _, times, values = load(name, **options)
    assert times.equals(clean_times)
    assert np.isnan(values).sum() == gaps
    assert_array_equal(values, np.where(np.isnan(values), np.nan, clean))


def test_placeholder_is_refused_until_named(load):
    with pytest.raises(GatewiseError, match=r"row 42.*--missing -999.*--missing none"):
        load("logger.csv", "Date,Time")
    assert load("logger.csv", "Date,Time", missing="none")[2].min() == -999


def test_text_column_is_a_category(load):
    grid, _, _ = load("station.csv", "year,month,day,hour", others=["temp", "wind"])
    assert grid.state()["categorical"] == ["wind"]


def test_total_row_is_reported(load):
    assert any("total" in line for line in load("newest-first.csv")[0].notes.lines)


def test_hour_ending(load):
    _, clean_times, clean = load("clean.csv")
    _, times, values = load("hour-ending.csv", "date,hour")
    assert times.equals(clean_times + np.timedelta64(1, "h"))
    assert_array_equal(values, clean)


def test_clock_change(load):
    assert_array_equal(load("clock-change.csv", timezone="Europe/Berlin")[2], load("clean.csv")[2])
    grid, times, _ = load("clock-change.csv")
    assert len(times) == 359
    assert any("clock change" in line for line in grid.notes.lines)


def test_conflict_names_both_rows(load):
    with pytest.raises(GatewiseError, match=r"row 153 and row 154.*--id.*--duplicates mean.*sum"):
        load("duplicates.csv")


def test_first_of_month(load):
    grid, times, _ = load("first-of-month.csv", "month", "units")
    assert (len(times), grid.clock.freq, str(times[1].date())) == (96, "MS", "2015-02-01")


def test_victoria_has_days_of_46_and_50_half_hours(shared):
    table = read_table(shared / "data/vic_elec/vic_electricity.csv")
    settings = GridSettings(freq="D", timezone="Australia/Melbourne", aggregate="Demand=sum")
    grid = make_grid(table, ["Demand"], ["Holiday"], time=["Time"], settings=settings)
    assert grid.columns["Demand"].sum() == pytest.approx(table.numbers("Demand").sum())
    assert (len(grid.steps()), grid.columns["Holiday"].sum()) == (1096, 31)


def test_many_series(shared):
    table = read_table(shared / "data/australia_tourism/australia_tourism.csv")
    grid = make_grid(table, ["Trips"], time=["date_time"], id=["Region", "Purpose"])
    assert (grid.n_series, grid.clock.freq, set(grid.lengths)) == (304, "QS", {80})
    grid = make_grid(read_table(shared / "data/m4_hourly/Hourly-train.csv"), [], wide=True)
    assert sorted(np.unique_counts(grid.lengths).counts) == [169, 245]
    assert (grid.label(0), grid.columns["value"][0]) == ("V1=H1", 605)


def test_sensor_sets(shared):
    vowels, speakers = read_ts(shared / "data/japanese_vowels/JapaneseVowels_TRAIN.ts")
    assert (len(vowels), len(vowels.channels), len(speakers.categories)) == (270, 12, 9)
    table = read_table(shared / "data/ecg200/ECG200_TRAIN")
    assert set(wide_sequences(table, ["1"]).lengths) == {96}
    assert list(table.labels("1").categories) == ["-1", "1"]
    table = read_table(shared / "data/cmapss_fd001/train_FD001.txt")
    engines = read_sequences(table, table.columns[2:], ["1"], ["2"])
    assert (len(engines), engines.values.shape) == (100, (20_631, 24))
