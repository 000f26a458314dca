"""Readings that would shift, merge or drop a value without a word."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import make_grid, read_sequences, read_table, read_times
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings


def span(start, periods, freq):
    return pd.date_range(start, periods=periods, freq=freq, unit="us")


def series(times, formats=None, state=None, **options):
    frame = pd.DataFrame({"t": times, "y": np.arange(len(times)) + 0.5})
    table = read_table(frame, ReadSettings(**options), formats)
    return table, make_grid(table, ["y"], time=["t"], state=state)


def wide(table, **options):
    return list(make_grid(table, [], wide=True, **options).columns["value"])


@pytest.mark.parametrize(
    ("times", "form", "kind"),
    [
        (span("2022", 30, "MS"), "%y%m", int),
        (span("2019", 24, "MS"), "%y%m", int),  # 1901 to 2012 could be years
        (span("2008", 30, "MS"), "%y%m", int),  # 801 has lost its zero
        (span("2020-02", 60, "D"), "%m%d%Y", int),
        (span("2023", 365, "D"), "%d%m%y", str),  # as %y%m%d, a regular grid of months
        (span("2023", 90, "D"), "%y%m%d", int),
        (span("2023", 90, "D"), "%m%d%y", int),
        (span("1998", 30, "MS"), "%m%Y", int),
        (span("2019-06", 120, "W-MON"), "%Y-%W", str),
        (span("2019-06", 120, "W-MON"), "%Y%W", int),
        (span("2019-06", 120, "W-SUN"), "%Y-%U", str),
    ],
)
def test_dates_with_false_gaps_are_asked_about_and_remembered(times, form, kind):
    written = times.strftime(form).astype(kind)
    with pytest.raises(GatewiseError, match=f"--time-format .*{form}"):
        series(written)
    table, grid = series(written, time_format=form)
    assert grid.clock.times(grid.steps()).equals(times)
    later = series(written[3:8], table.formats, grid.state())[1]
    assert later.clock.times(later.steps()).equals(times[3:8])


@pytest.mark.parametrize(
    "counter",
    [
        np.delete(np.arange(300), range(60, 100)),
        np.arange(0, 2000, 50),
        np.arange(0, 20_000, 100),
        np.arange(1950, 2024),
        np.arange(1800, 2021, 20),
    ],
)
def test_a_true_counter_is_no_question(counter):
    grid = series(counter)[1]
    assert_array_equal(grid.clock.times(grid.steps())[~np.isnan(grid.columns["y"])], counter)


def test_a_marker_of_gaps_is_real_in_ids_and_times(read):
    table = read("id,date,hour,y\n0,2024-01-01,0,5\n0,2024-01-01,1,0\n", missing="0")
    grid = make_grid(table, ["y"], time=["date", "hour"], id=["id"])
    assert list(grid.ids["id"]) == ["0"]
    assert_array_equal(grid.columns["y"], [5, np.nan])


def test_a_decimal_comma_is_not_for_stored_numbers(saved):
    path = saved('{"x": 1.234, "y": "1.234"}\n{"x": 2.5, "y": "980"}\n', "a.jsonl")
    table = read_table(path, ReadSettings(decimal="comma"))
    assert table.matrix(["x", "y"]).tolist() == [[1.234, 1234], [2.5, 980]]


@pytest.mark.parametrize("first", ["A,kg,", "C,,NA", "A,l,-", "w/o,,"])
def test_a_first_row_with_no_value_is_no_row_of_units(read, first):
    assert len(read(f"shop,unit,y\n{first}\nB,kg,5\nC,kg,6\nD,l,8\n")) == 4


def test_serial_dates_beside_hours_take_their_flag():
    table = read_table({"d": 45000, "h": [1, 2]}, ReadSettings(time_format="excel"))
    assert read_times(table, ["d", "h"]).written().equals(span("2023-03-15 01:00", 2, "h"))


def test_clock_times_pass_midnight_within_their_own_series():
    table = read_table({"id": list("aabb"), "t": ["23:00", "01:00", "20:00", "21:00"], "x": 1})
    assert list(read_sequences(table, ["x"], ["id"], ["t"]).times / 3600) == [23, 25, 20, 21]
    with pytest.raises(GatewiseError, match="--time date,time"):
        series(["21:00", "03:00", "09:00", "00:00", "18:00", "06:00"])


def test_the_times_of_a_recording_stay_exact():
    times = span("2024", 5, "s") + pd.to_timedelta([0, 3, 1, 0, 2], "ms").as_unit("us")
    assert read_sequences(read_table({"t": times, "x": 1}), ["x"], time=["t"]).times.equals(times)


def test_rows_that_differ_in_a_category_are_no_repeats():
    table = read_table({"t": [1, 2, 2], "x": 0.0, "event": ["start", "open", "close"]})
    with pytest.raises(GatewiseError, match=r'"open" and "close".*--time none'):
        read_sequences(table, ["x"], time=["t"], categories=["event"])


@pytest.mark.parametrize(
    "names", ["w1 w2 w3 w1 w2 w3", "w1 w2 w3 w1.1 w2.1 w3.1", "Jan Feb Mar Apr May Jun Jul Jan Feb"]
)
def test_steps_whose_names_come_again_keep_their_order(read, names):
    values = [n * n for n in range(len(names.split()))]
    text = f"id,{names.replace(' ', ',')}\na,{','.join(map(str, values))}\n"
    trained = read(text)
    assert wide(trained) == wide(read(text, trained.formats)) == values


def test_an_absent_column_is_a_gap(read):
    assert_array_equal(wide(read("id,d1,d2,d3,d5,d6\na,7,5,4,9,6\n")), [7, 5, 4, np.nan, 9, 6])


def test_a_large_first_step_is_no_id_where_there_is_one(read):
    text = "film,d1,d2,d3\na,900,8,3\nb,700,9,2\n"
    assert wide(read(text)) == wide(read(text), id=["film"]) == [900, 8, 3, 700, 9, 2]
    assert wide(read("film,article,x,y,z\na,900,8,3,1\nb,700,9,2,1\n")) == [8, 3, 1, 9, 2, 1]
    trained = read("5,8,3\n7,9,2\n")
    wide(trained)
    assert wide(read("900,8,3\n700,9,2\n", trained.formats)) == [900, 8, 3, 700, 9, 2]


def test_a_blank_line_in_one_column_is_a_gap(read):
    assert_array_equal(
        make_grid(read("y\n1.5\n2\n\n3\n\n"), ["y"]).columns["y"], [1.5, 2, np.nan, 3]
    )


@pytest.mark.parametrize("quote", ["", '"'])  # a space before a quote takes the other splitter
def test_a_row_of_empty_cells_is_a_gap_where_rows_have_no_keys(saved, quote):
    path = saved(f"y,n\n,\n5, {quote}7{quote}\n\n,\n6,9\n,\n,\n")
    assert_array_equal(read_table(path, keys=["none"]).numbers("y"), [np.nan, 5, np.nan, 6])
    assert_array_equal(read_table(path, keys=["N"]).numbers("y"), [5, 6])


def test_a_blank_line_under_the_header_of_one_column_is_a_row(read):
    assert read("review\n\ngood\nbad\n").texts("review") == ["", "good", "bad"]
    assert read("review\n\ngood\n\nbad\n").texts("review") == ["good", "bad"]


@pytest.mark.parametrize("in_workbook", [False, True])
def test_stored_numbers_keep_their_value_beside_decimal_commas(tmp_path, in_workbook):
    source = pd.DataFrame({"a": [1.234, "2,5", "1.250", 7], "b": [1.234, 2.345, 3.456, 4.567]})
    if in_workbook:
        source.to_excel(tmp_path / "mixed.xlsx", index=False, startcol=1, startrow=2)
        source = tmp_path / "mixed.xlsx"
    table = read_table(source)
    assert list(table.numbers("a")) == [1.234, 2.5, 1250, 7]
    assert list(table.matrix(["a", "b"], pooled=True)[0]) == [1.234, 1.234]


@pytest.mark.parametrize("mark", ["-", ""])
def test_thirteen_periods_are_read_with_the_flag_that_is_suggested(mark):
    times = [f"{year}{mark}{n:02}" for year in (2019, 2020) for n in range(1, 14)]
    with pytest.raises(GatewiseError, match="--time-format period"):
        series(times)
    table, grid = series(times, time_format="period")
    assert list(grid.clock.times(grid.steps())[12:14]) == ["2019-P13", "2020-P01"]
    later = series(times[-3:], table.formats, grid.state())[1]
    assert list(later.clock.times(later.steps())) == ["2020-P11", "2020-P12", "2020-P13"]


def test_dates_as_text_in_an_unnamed_index_are_the_time():
    times = span("2024-01-01", 5, "D")
    grid = make_grid(read_table(pd.DataFrame({"y": 5.5}, times.astype(str))), ["y"])
    assert list(grid.clock.times(grid.steps())) == list(times)


@pytest.mark.parametrize("halves", [("오전", "오후"), ("上午", "下午")])
def test_a_word_for_the_half_of_the_day_may_come_before_the_time(halves):
    times = span("2024-01-01", 30, "h")
    grid = series([f"{t:%Y-%m-%d} {halves[t.hour // 12]} {t:%I:%M}" for t in times])[1]
    assert list(grid.clock.times(grid.steps())) == list(times)


@pytest.mark.parametrize("captions", ["TS,RN,kW\n,,Avg", "Start date,Record,Mean power"])
def test_captions_under_the_header_are_no_data(saved, captions):
    rows = "".join(f"2024-01-0{day},{day},5.5\n" for day in range(1, 8))
    assert len(read_table(saved(f"t,n,p\n{captions}\n{rows}"), names=["t", "p"])) == 7


def test_the_advice_for_text_among_numbers_covers_every_such_cell():
    with pytest.raises(GatewiseError, match='--missing "-1,ERR,off"'):
        read_table({"y": ["5", "ERR", "off"]}, ReadSettings(missing="-1")).numbers("y")
    with pytest.raises(GatewiseError, match="Leave only a number"):
        read_table({"y": [f"{n} to {n + 1}" for n in range(9)]}).numbers("y")


def test_the_empty_part_of_a_time_is_named(read):
    with pytest.raises(GatewiseError, match='column "day", row 3: the time is empty'):
        read_times(read("day,hour\n2024-01-01,0\n,1\n,2\n"), ["day", "hour"])


def test_an_index_of_durations_is_the_time():
    frame = pd.DataFrame({"y": np.arange(6.0)}, pd.to_timedelta([0, 1, 2, 4, 5, 6], unit="h"))
    assert np.isnan(make_grid(read_table(frame), ["y"]).columns["y"]).nonzero()[0].tolist() == [3]
