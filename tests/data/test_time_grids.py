import json
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gatewise.data import make_grid, read_table
from gatewise.errors import GatewiseError
from gatewise.settings.reading import GridSettings

BERLIN = "Europe/Berlin"


def span(start, periods, freq="h", **options):
    return pd.date_range(start, periods=periods, freq=freq, unit="us", **options)


def written(*indexes):
    """Each time with its offset and zone, whichever library holds the zone's rules."""
    return [(time.isoformat(), str(time.tz)) for index in indexes for time in index]


def ahead(grid, count):
    return grid.clock.times(grid.steps()[-1] + 1 + np.arange(count))


def noted(grid, words):
    return any(words in line for line in grid.notes.lines)


@pytest.mark.parametrize("zone", [None, BERLIN])
@pytest.mark.parametrize(
    ("freq", "name", "seasons"),
    [
        ("10ms", "10ms", (100, 6000)),
        ("s", "s", (60, 3600)),
        ("15min", "15min", (96, 672)),
        ("h", "h", (24, 168)),
        ("D", "D", (7,)),
        ("B", "B", (5,)),
        ("bh", "h", (8, 40)),
        ("W-WED", "W", (52,)),
        ("4W", "4W", ()),
        ("MS", "MS", (12,)),
        ("ME", "ME", (12,)),
        ("QS-FEB", "QS", (4,)),
        ("QE", "QE", (4,)),
        ("YE-JUN", "YE", ()),
    ],
)
def test_frequency_is_inferred_and_continued(grid_of, freq, name, seasons, zone):
    times = span("2023-03-20", 100, freq, tz=zone and ZoneInfo(zone))
    grid = grid_of(times[:70])
    assert (grid.clock.freq, grid.clock.seasons) == (name, seasons)
    assert written(grid.clock.times(grid.steps()), ahead(grid, 30)) == written(times)
    assert_array_equal(grid.columns["y"], np.arange(70))
    stamp = json.loads(json.dumps(grid.clock.stamp(grid.steps()[40])))
    later = grid_of(times[38:41], state=json.loads(json.dumps(grid.state())))
    assert later.clock.step_at(stamp) == later.steps()[-1]
    assert written(ahead(later, 9)) == written(times[41:50])


@pytest.mark.parametrize("freq", ["h", "D", "W", "ME"])
def test_gaps_keep_time_aligned_in_any_order(grid_of, freq):
    rng = np.random.default_rng(0)
    kept = rng.permutation([0, 199, *rng.choice(np.arange(1, 199), 130, replace=False)])
    grid = grid_of(span("2001-01-01", 200, freq)[kept], kept)
    assert_array_equal(
        grid.columns["y"], np.where(np.isin(np.arange(200), kept), np.arange(200), np.nan)
    )
    assert noted(grid, "no row for 68 steps")


def test_holidays_are_no_steps_and_an_outage_is_a_gap(grid_of):
    days = span("2023-11-01", 120, "B")
    open_days = days.drop(pd.to_datetime(["2023-12-25", "2024-01-01"]))
    grid = grid_of(open_days)
    assert grid.clock.times(grid.steps()).equals(open_days)
    before = grid_of(open_days[open_days < "2023-12-23"], state=grid.state())
    assert ahead(before, 1)[0] == pd.Timestamp("2023-12-26")
    assert np.isnan(grid_of(days.delete(range(50, 65))).columns["y"]).sum() == 15


def test_a_last_trading_day_of_the_month_is_monthly(grid_of):
    grid = grid_of(span("2020-01", 30, "BME"))
    assert (grid.clock.freq, len(grid.steps())) == ("ME", 30)


@pytest.mark.parametrize("order", [1, -1])
def test_local_times_across_both_clock_changes(grid_of, order):
    true = span("2023-03-20", 11_000, "30min", tz=BERLIN)
    grid = grid_of(true.tz_localize(None)[::order], np.arange(11_000)[::order], timezone=BERLIN)
    assert_array_equal(grid.columns["y"], np.arange(11_000))
    assert grid.clock.local(grid.steps()).equals(true.tz_localize(None))


def test_local_times_with_no_zone_are_reported(grid_of):
    grid = grid_of(span("2023-03-20", 5500, tz=BERLIN).tz_localize(None))
    assert noted(grid, "clock change")
    assert noted(grid, "no row for 1 step")


def test_offsets_give_the_local_clock(grid_of):
    true = span("2023-03-20", 400, tz=BERLIN)
    grid = grid_of([time.isoformat() for time in true])
    assert grid.clock.local(grid.steps()).equals(true.tz_localize(None))
    assert ahead(grid, 6000).equals(span("2023-03-20", 6400, tz=BERLIN)[400:])
    assert list(map(str, grid.clock.times(grid.steps()))) == list(map(str, true))
    in_utc = grid_of(true[-9:].tz_convert("UTC"), state=grid.state())
    assert in_utc.clock.local(in_utc.steps()).equals(true[-9:].tz_localize(None))


def test_offsets_of_no_listed_zone_still_give_the_local_clock(grid_of):
    true = span("2023-03-08", 200, tz="America/St_Johns")
    grid = grid_of([time.isoformat() for time in true])
    assert grid.clock.local(grid.steps()).equals(true.tz_localize(None))


def test_two_digit_years_lie_in_the_past(grid_of):
    months = span("1960", 200, "MS")
    grid = grid_of(months.strftime("%b-%y"))
    assert grid.clock.times(grid.steps()).equals(months)


def test_a_column_may_have_its_own_rate(grid_of):
    grid = grid_of(span("2024", 60, "30min"), [1, np.nan] * 30, freq="h", aggregate="sum")
    assert list(grid.columns["y"]) == [1] * 30


def test_each_series_has_its_own_repeated_hour():
    wall = span("2023-10-29", 6, tz=BERLIN).tz_localize(None)
    table = read_table({"t": wall.repeat(2), "id": ["a", "b"] * 6, "y": np.arange(12)})
    grid = make_grid(table, ["y"], time=["t"], id=["id"], settings=GridSettings(timezone=BERLIN))
    assert_array_equal(grid.columns["y"], [0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11])


def test_a_file_that_ignores_daylight_saving_is_told_so(grid_of):
    with pytest.raises(GatewiseError, match=r"row 2: the clock skips.*fixed offset"):
        grid_of(span("2023-03-26", 9), timezone=BERLIN)
    assert str(ahead(grid_of(span("2023-03-26", 9), timezone="+01:00"), 1)[0]).endswith(
        "09:00:00+01:00"
    )


def test_jitter_is_snapped(grid_of):
    times = span("2024-01-01", 500, "min")
    grid = grid_of(times + pd.to_timedelta(np.random.default_rng(0).uniform(-3, 3, 500), "s"))
    assert grid.clock.times(grid.steps()).equals(times)
    at_30_hz = times[0] + pd.to_timedelta((np.arange(3000) * 1000 / 30).round(), "ms")
    assert_array_equal(grid_of(at_30_hz).columns["y"], np.arange(3000))


def test_counters_and_years(grid_of):
    assert list(ahead(grid_of([5, 10, 20, 25]), 2)) == [30, 35]
    assert list(ahead(grid_of(np.arange(50) / 10), 2)) == [5.0, 5.1]
    assert list(ahead(grid_of([2019, 2020, 2021]), 2)) == [2022, 2023]
    assert list(ahead(make_grid(read_table(np.ones(4)), ["1"]), 1)) == [5]


def test_times_off_the_grid_are_refused(grid_of):
    times = span("2024-01-01", 99).insert(5, pd.Timestamp("2024-01-01 04:30"))
    with pytest.raises(GatewiseError, match=r"row 5: 2024-01-01 04:30:00.*--freq h"):
        grid_of(times)
    assert grid_of(times, freq="h").columns["y"][4] == 4.5


@pytest.mark.parametrize("year", ["2032", "2025", "1924", "0224", "9024"])
@pytest.mark.parametrize("freq", ["s", "h", "D"])
def test_a_mistyped_year_names_its_row(grid_of, year, freq):
    texts = list(span("2024-01-01", 60, freq).strftime("%Y-%m-%d %H:%M:%S"))
    texts[30] = year + texts[30][4:]
    with pytest.raises(GatewiseError, match=r"row 30: .* far from"):
        grid_of(texts)


def test_a_mistyped_day_of_rows_allocates_nothing(grid_of):
    times = span("2024-01-01", 500, "s").append(span("2042-01-01", 20, "s"))
    with pytest.raises(GatewiseError, match=r"row 500: 2042.*steps of s"):
        grid_of(times)


@pytest.mark.parametrize(
    ("rule", "values"), [("mean", [7, 3]), ("sum", [14, 6]), ("first", [7, 1]), ("last", [7, 5])]
)
def test_duplicates(grid_of, rule, values):
    times = span("2024-01-01", 30)[[0, 0, 1, 1, *range(2, 30)]]
    grid = grid_of(times, [7, 7, 1, 5, *range(28)], duplicates=rule)
    assert (list(grid.columns["y"][:2]), grid.repeats) == (values, 2)


def test_a_log_of_sales_adds_up_equal_rows_and_not_the_weather():
    table = read_table({"t": span("2024-01-01", 4, "D").repeat(3), "y": 1, "temp": 20})
    grid = make_grid(table, ["y"], ["temp"], time=["t"], settings=GridSettings(duplicates="sum"))
    assert (set(grid.columns["y"]), set(grid.columns["temp"])) == ({3}, {20})


@pytest.mark.parametrize("rule", ["mean", "sum", "min", "max", "first", "last"])
@pytest.mark.parametrize(("freq", "theirs"), [("h", "h"), ("D", "D"), ("W", "W-MON"), ("M", "MS")])
def test_resampling_matches_pandas_and_drops_incomplete_bins(grid_of, rule, freq, theirs):
    whole = span("2023-01-01", 9000, "30min", tz=BERLIN)
    series = pd.Series(np.random.default_rng(0).normal(size=9000), whole)
    series.iloc[[*range(401), 6000, *range(8601, 9000)]] = np.nan
    bins = series.resample(theirs, closed="left", label="left")
    expected = bins.agg(rule).where(bins.count() == bins.size())
    given = series.dropna()
    grid = grid_of(given.index, given.to_numpy(), freq=freq, aggregate=f"Y={rule}")
    assert_allclose(grid.columns["y"], expected[grid.clock.times(grid.steps())])
    assert np.isfinite(grid.columns["y"]).sum() == expected.count()
    assert noted(grid, "incomplete bin")


def test_coverage_can_be_relaxed(grid_of):
    times = span("2024-01-01", 24 * 9).delete([*range(5, 200, 23), 215])
    with pytest.raises(GatewiseError, match="--min-coverage"):
        grid_of(times, freq="D")
    assert np.isfinite(grid_of(times, freq="D", min_coverage=0.9).columns["y"]).all()


def test_a_week_of_trading_days_is_whole(grid_of):
    grid = grid_of(span("2024-01-01", 23, "B").delete(7), np.ones(22), freq="W", aggregate="sum")
    assert_array_equal(grid.columns["y"], [5, 4, 5, 5, np.nan])


def test_bins_start_on_the_local_hour(grid_of):
    grid = grid_of(span("2024-01-01", 20, "30min", tz="UTC"), freq="h", timezone="Asia/Kolkata")
    assert set(grid.clock.local(grid.steps()).minute) == {0}


def test_irregular_times_need_a_frequency(grid_of):
    seconds = np.random.default_rng(0).uniform(0, 36_000, 300)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    with pytest.raises(GatewiseError, match=r"irregular.*--freq"):
        grid_of(times)
    assert_array_equal(
        grid_of(times, np.ones(300), freq="h").columns["y"], [np.nan, *[1] * 8, np.nan]
    )


def test_later_rows_change_no_earlier_bin(grid_of):
    times = span("2024-01-01", 200, "15min")
    whole = grid_of(times, freq="h")
    cut = grid_of(times[:102], state=whole.state(), freq="h")
    assert_array_equal(cut.columns["y"], [*whole.columns["y"][:25], np.nan])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freq": "min"}, "invent"),
        ({"freq": "5m"}, "not a frequency"),
        ({"aggregate": "y=avg"}, "COL="),
    ],
)
def test_bad_settings(grid_of, settings, message):
    with pytest.raises(GatewiseError, match=message):
        grid_of(span("2024-01-01", 9), **settings)


@pytest.mark.parametrize(
    "times", [span("2024-01-01", 20, "D"), span("2024", 20, "30min"), range(20)]
)
def test_a_later_file_must_have_the_trained_step(grid_of, times):
    with pytest.raises(GatewiseError, match="model"):
        grid_of(times, state=grid_of(span("2024-01-01", 20)).state())


def test_series_share_one_clock():
    days = span("2024-01-01", 5, "D")
    table = read_table({"t": days[[3, 0, 1, 4, 2]], "id": [9, 7, 7, 9, 5], "y": range(5)})
    grid = make_grid(table, ["y"], time=["t"], id=["id"])
    assert (list(grid.ids["id"]), list(grid.lengths)) == ([9, 7, 5], [2, 2, 1])
    assert grid.clock.times(grid.starts).equals(days[[3, 0, 2]])


def test_wide_layouts(read):
    grid = make_grid(
        read("sku,2020-01,2020-02,2020-03,Total\n007,1,,3,4\n8,4,5,,9\n"), [], wide=True
    )
    assert_array_equal(grid.columns["value"], [1, np.nan, 3, 4, 5])
    assert (list(grid.ids["sku"]), ahead(grid, 1)[0]) == (["007", "8"], pd.Timestamp("2020-03"))
    table = read("date,H1,H2,H3,H4,note\n2024-01-01,1,2,3,4,ok\n2024-01-02,5,6,7,8,ok\n")
    grid = make_grid(table, ["load"], time=["date"], wide=True)
    assert grid.clock.times(grid.steps()).equals(span("2024-01-01", 8, "6h"))
    assert_array_equal(grid.columns["load"], np.arange(1, 9))
    months = ",".join(span("2020", 12, "MS").strftime("%b"))
    table = read(f"Year,{months}\n2020{',5' * 12}\n2021{',6' * 12}\n")
    assert ahead(make_grid(table, [], time=["year"], wide=True), 1)[0] == pd.Timestamp("2022")


def test_bins_keep_to_trading_hours(grid_of):
    minutes = span("2024-01-01", 96 * 12, "15min")
    minutes = minutes[minutes.indexer_between_time("09:30", "15:45")]
    minutes = minutes[minutes.day_of_week < 5]
    assert ahead(grid_of(minutes, freq="h"), 1)[0] == pd.Timestamp("2024-01-15 09:00")
    daily = grid_of(minutes, np.ones(len(minutes)), freq="B", aggregate="sum")
    assert (daily.clock.freq, list(daily.columns["y"])) == ("B", [26] * 10)


def test_series_may_have_different_rates():
    times = span("2024-01-01", 120, "15min").append(span("2024-01-01", 59, "30min"))
    table = read_table({"t": times, "id": ["a"] * 120 + ["b"] * 59, "y": 1})
    settings = GridSettings(freq="h", aggregate="sum")
    grid = make_grid(table, ["y"], time=["t"], id=["id"], settings=settings)
    assert_array_equal(grid.columns["y"], [4] * 30 + [2] * 29 + [np.nan])


def test_known_values_may_come_at_the_resampled_step():
    times = span("2024-01-01", 20, "30min").append(span("2024-01-01 10:00", 3))
    table = read_table({"t": times, "y": [1] * 20 + [None] * 3, "temp": 5})
    grid = make_grid(table, ["y"], ["temp"], time=["t"], settings=GridSettings(freq="h"))
    assert list(grid.columns["temp"]) == [5] * 13
