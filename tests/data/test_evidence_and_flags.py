"""A row goes only on evidence, a flag beats inference, and a model remembers what it inferred."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import make_grid, read_table, read_times, read_ts, wide_sequences
from gatewise.data.text.tagged import read_tagged
from gatewise.errors import GatewiseError
from gatewise.settings.reading import GridSettings, ReadSettings
from gatewise.settings.tag_columns import TagColumns

NEW_YORK = "America/New_York"


def span(start, periods, freq="h", **options):
    return pd.date_range(start, periods=periods, freq=freq, unit="us", **options)


def grid_from(data, time, state=None, formats=None, **settings):
    table = read_table(data, formats=formats)
    return make_grid(table, ["y"], time=time, settings=GridSettings(**settings), state=state)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("review,stars\nbad,1\nfine,3\ngreat,5\nAverage.,3\n", 4),
        ("review,stars\nbad,1\nfine,3\ngreat,5\nTotal,4\n", 4),
        ("shop,a,b\nx,1,2.5\ny,3,4\nTotal,4,6.5\n", 2),
        ('shop;a\nx;1.000,5\ny;2,25\nSumme;"1.002,75"\n', 2),
        ("shop,a,b,c\nx,1,2,3\ny,3,4,6\nTotal,4,6,9\nAverage,2,3,4.5\n", 2),
        ("day,y\n2024-01-01,1\n2024-01-02,2\n2024-01-03,2\nUkupno,5\n", 3),
        ("day,y\n2024-01-01,1\n2024-01-02,2\n2024-01-03,2\nsoon,4\n", 4),
    ],
)
def test_a_total_is_a_row_that_adds_up(saved, text, rows):
    table, given = read_table(saved(text)), text.count("\n") - 1
    assert len(table) == rows
    assert sum(note.is_warning for note in table.notes) == given - rows
    assert len(read_table(saved(text), keep_totals=True)) == given


def test_named_columns_show_the_header_and_the_separator(saved):
    text = "sentence,word,tag\ns1,the,DET\ns1,word,NOUN\ns2,a,DET\ns2,tag,NOUN\n"
    sentences = read_tagged(saved(text), None, TagColumns(), ReadSettings())
    assert sentences.tokens == [["the", "word"], ["a", "tag"]]
    table = read_table(saved("review\nhot, fresh\ncold, stale\nlate, wet\n"), names=["review"])
    assert table.texts("review") == ["hot, fresh", "cold, stale", "late, wet"]
    text = "Exported by,Ann\nmood,text\nup,fine\ndown,poor\nup,good\n"
    assert read_table(saved(text), names=["mood", "text"]).columns == ["mood", "text"]


def test_the_sheet_is_found_by_its_columns_and_remembered(saved):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as book:
        pd.DataFrame({"x": range(50)}).to_excel(book, sheet_name="Large", index=False)
        pd.DataFrame({"load": [1, 2]}).to_excel(book, sheet_name="Small", index=False)
    path = saved(buffer.getvalue(), "a.xlsx")
    trained = read_table(path, names=["load"])
    assert trained.columns == read_table(path, formats=trained.formats).columns == ["load"]
    with pytest.raises(GatewiseError, match=r'^\S+ has no sheet "Other", only "Large"'):
        read_table(path, ReadSettings(sheet="Other"))


def test_a_model_remembers_that_no_row_named_the_columns(read):
    trained = read("ham\tsee you\nspam\twin now\nham\tok\n")
    assert len(read("ham\tlater\nspam\tprize\n", trained.formats)) == 2


@pytest.mark.parametrize("saturdays", [0, 4])
def test_freq_d_means_every_day(grid_of, saturdays):
    days = span("2023-01-02", 260, "B").union(span("2023-01-07", saturdays, "4W-SAT"))
    grid = grid_of(days, freq="D")
    assert grid.clock.freq == "D"
    assert_array_equal(grid.columns["y"], pd.Series(range(len(days)), days).asfreq("D"))
    assert grid_of(days[-20:], state=grid.state(), freq="D").clock.freq == "D"


def test_a_model_of_the_first_release_keeps_its_grid(grid_of):
    days = span("2023-01-02", 60, "B")
    state = {k: v for k, v in grid_of(days).state().items() if k not in ("step", "ending")}
    assert grid_of(days, state=state, freq="D").clock.freq == "B"


@pytest.mark.parametrize(("count", "first"), [(48, 1), (48, 0), (96, 1), (288, 1)])
def test_a_model_remembers_the_length_of_a_period(count, first):
    trained = read_table({"date": "2024-01-01", "period": np.arange(count) + first})
    step = pd.Timedelta("1D") / count
    assert read_times(trained, ["date", "period"]).written().equals(span("2024", count, step))
    later = read_table({"date": "2024-01-02", "period": [11 + first]}, formats=trained.formats)
    assert read_times(later, ["date", "period"]).written()[0] == span("2024-01-02", 12, step)[-1]


@pytest.mark.parametrize(
    ("day", "hours"),
    [
        ("2023-11-05", [*range(1, 26)]),
        ("2023-11-05", [1, 2, *range(2, 25)]),
        ("2023-11-05", [1, *range(1, 25)]),
        ("2023-03-12", [*range(1, 24)]),
        ("2023-03-12", [1, 2, *range(4, 25)]),
        ("2023-03-12", [1, *range(3, 25)]),
    ],
)
def test_hours_are_numbered_through_a_clock_change_in_any_way(day, hours):
    dates = [day] * len(hours) + [str(np.datetime64(day) + np.timedelta64(1, "D"))] * 24
    table = read_table({"date": dates, "hour": [*hours, *range(1, 25)]})
    expected = span(day, len(dates) + 1, tz=NEW_YORK)[1:]
    assert read_times(table, ["date", "hour"], NEW_YORK).written().equals(expected)


def test_stamps_may_mark_the_end_of_an_interval(grid_of):
    ends, values = span("2024-01-01 00:15", 96 * 3, "15min"), np.repeat([1, 2, 3], 96)
    daily = grid_of(ends, values, freq="D", aggregate="sum", stamps="end")
    assert daily.clock.times(daily.steps()).equals(span("2024-01-01", 3, "D"))
    assert list(daily.columns["y"]) == [96, 192, 288]
    hourly = grid_of(ends, values, freq="h", stamps="end")
    assert hourly.clock.times(hourly.steps()).equals(span("2024-01-01 01:00", 72))
    assert_array_equal(hourly.columns["y"], values[::4])


def test_a_model_remembers_that_hours_end():
    clocks = [f"{hour:02}:00" for hour in range(1, 25)] * 2
    frame = pd.DataFrame({"date": span("2024", 2, "D").repeat(24), "time": clocks, "y": 1})
    options = {"freq": "D", "aggregate": "sum"}
    trained = grid_from(frame, ["date", "time"], **options)
    later = grid_from(
        {"t": span("2024-01-01 01:00", 24), "y": 1}, ["t"], trained.state(), **options
    )
    assert (list(trained.columns["y"]), list(later.columns["y"])) == ([24, 24], [24])


def test_times_that_were_filled_down_are_whole_hours(grid_of):
    hours = span("2024-01-01", 200)
    grid = grid_of(hours - pd.to_timedelta((np.arange(200) > 20) + np.arange(200) // 150, "ms"))
    assert grid.clock.times(grid.steps()).equals(hours)


@pytest.mark.parametrize(("days", "order"), [(60, list), (60, sorted), (366, list)])
def test_swapped_days_and_months_are_refused(days, order):
    true = span("2024-01-01", days, "D")
    texts = order(f"{day:%Y-%d-%m}" if day.day <= 12 else f"{day:%Y-%m-%d}" for day in true)
    with pytest.raises(GatewiseError, match="swapped day and month"):
        read_times(read_table({"t": texts}), "t")
    assert read_times(read_table({"t": texts}, ReadSettings(time_format="%Y-%m-%d")), "t").dated


@pytest.mark.parametrize(
    ("labels", "following", "seasons"),
    [
        (["Q3 FY21", "Q4 FY21", "Q1 FY22"], "Q2 FY22", (4,)),
        (["2019-20 Q3", "2019-20 Q4"], "2020-21 Q1", (4,)),
        (["2009-10", "2010-11", "2011-12"], "2012-13", ()),
        (["1998/1999", "1999/2000"], "2000/2001", ()),
        (["2020 H2", "2021 H1"], "2021 H2", (2,)),
        (["P12/2020", "P13/2020", "P1/2021"], "P2/2021", (13,)),
    ],
)
def test_periods_continue_their_labels(grid_of, labels, following, seasons):
    grid = grid_of(labels)
    assert list(grid.clock.times([*grid.steps(), grid.steps()[-1] + 1])) == [*labels, following]
    assert grid.clock.seasons == seasons


@pytest.mark.parametrize("form", ["{y}{q}", "{y}.{q}", "{y}-{q}", "{q}/{y}"])
def test_quarters_with_no_marker(grid_of, form):
    quarters = span("2018", 14, "QS")
    grid = grid_of([form.format(y=time.year, q=time.quarter) for time in quarters])
    assert grid.clock.times(grid.steps()).equals(quarters)


def test_dates_that_were_parsed_as_numbers(grid_of):
    months, days, weeks = span("2020", 30, "MS"), span("2023", 90, "D"), span("2020", 120, "W-MON")
    for times, form in (
        (months, "%Y.%m"),
        (days, "%Y%m%d"),
        (weeks[1::2].union(weeks[-20:]), "%G%V"),
    ):
        grid = grid_of(pd.to_numeric(times.strftime(form)))
        assert grid.clock.times(grid.steps())[~np.isnan(grid.columns["y"])].equals(times)
    with pytest.raises(GatewiseError, match="--time-format"):
        grid_of(pd.to_numeric(months.strftime("%m.%Y")))


@pytest.mark.parametrize("header", ["", "V1,V2,V3,V4\n", "Nr,Mär 20,Apr 20,Mai 20\n"])
def test_an_article_number_is_no_step(read, header):
    trained = read(f"{header}1001,8,5,7\n1007,3,9,4\n")
    assert list(make_grid(trained, [], wide=True).columns["value"]) == [8, 5, 7, 3, 9, 4]
    later = make_grid(read(f"{header}12,8,5,7\n", trained.formats), [], wide=True)
    assert (list(later.columns["value"]), later.clock.dated) == ([8, 5, 7], "Apr" in header)


def test_numbered_steps_are_put_in_order(read):
    for header, values in (
        ("d2,d1,d0", [4, 9, 5]),
        ("w51,w52,w1", [5, 9, 4]),
        ("t-3,t-2,t-1", [5, 9, 4]),
    ):
        assert list(wide_sequences(read(f"{header}\n5,9,4\n")).values[:, 0]) == values


def test_a_mistyped_month_is_not_a_week(grid_of):
    months = list(span("2020", 36, "MS").strftime("%Y-%m"))
    for texts in (months, [month.replace("-", "") for month in months]):
        with pytest.raises(GatewiseError, match="row 5"):
            grid_of([*texts[:5], texts[5][:-2] + "16", *texts[6:]])


@pytest.mark.parametrize("index", [span("2024", 9, "D"), span("2024", 9, "D").to_period()])
def test_a_date_index_is_the_time(index):
    grid = make_grid(read_table(pd.Series(range(9), index, name="y")), ["y"])
    assert grid.clock.show(grid.steps()[-1]) == "2024-01-09"


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%Y%m%d", "%b %Y", "%m.%Y"])
def test_dates_that_no_option_names_are_asked_about(form):
    frame = pd.DataFrame({"when": span("2020", 30, "MS").strftime(form), "y": range(30)})
    with pytest.raises(GatewiseError, match=r'--time "when".*--time none'):
        grid_from(frame, [])
    assert not grid_from(frame, ["none"]).clock.dated


def test_a_log_of_sales_with_zeros():
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-03") + pd.to_timedelta(rng.integers(0, 60 * 24 * 60, 90), "min")
    log = pd.DataFrame({"t": times.repeat(2), "y": 2.5, "item": "a"})
    log.loc[log["t"].nsmallest(30).index[::3], "item"] = "stopped"
    with pytest.raises(GatewiseError, match=r"--absent zero.*--absent gap"):
        grid_from(log, ["t"], duplicates="sum", freq="D", aggregate="sum")
    for freq, theirs in (("D", "D"), ("W", "W-MON")):
        settings = {"freq": freq, "aggregate": "sum"}
        zeros = GridSettings(absent="zero", **settings)
        grid = make_grid(read_table(log), ["y"], time=["t"], id=["item"], settings=zeros)
        totals = pd.Series(grid.columns["y"]).groupby(grid.steps()).sum()
        true = log.set_index("t")["y"].resample(theirs, closed="left").sum()
        assert_array_equal(totals[1:-1], true[1:-1])
        assert np.isnan(grid.columns["y"][grid.lengths[0] - 1])  # the log ends inside that bin
        assert grid.columns["y"][-1] == 0


def test_a_week_with_no_sale_before_an_incomplete_one_is_zero(grid_of):
    days = span("2024-01-01", 23, "D").delete(range(14, 22))
    grid = grid_of(days, np.ones(15), freq="W", aggregate="sum", absent="zero")
    assert_array_equal(grid.columns["y"], [7, 7, 0, np.nan])


def test_a_mean_counts_the_zeros(grid_of):
    hours = span("2024", 48).delete(range(3, 15))
    assert list(grid_of(hours, np.full(36, 4), freq="D", absent="zero").columns["y"]) == [2, 4]


def test_an_outage_of_a_meter_is_no_question(grid_of):
    hours = span("2024", 240).delete(range(30, 36))
    totals = grid_of(hours, np.full(234, 2.5), freq="D", aggregate="sum").columns["y"]
    assert_array_equal(totals, [60, np.nan, *[60] * 8])


@pytest.mark.parametrize(
    "steps",
    [
        ["d1", "d2", "d3"],
        ["1", "2", "3"],
        ["2020", "2021", "2022"],
        ["01.2020", "02.2020", "03.2020"],
    ],
)
def test_columns_outside_the_pattern_are_no_steps(read, steps):
    text = f"Artikel,{','.join(steps)},price\n1001,5,3,8,9.5\n1002,4,9,1,7.5\n"
    grid = make_grid(read(text, header=True), [], wide=True)
    assert (list(grid.columns["value"]), list(grid.ids)) == ([5, 3, 8, 4, 9, 1], ["Artikel"])
    assert any(note.is_warning and '"price"' in note.text for note in grid.notes)


@pytest.mark.parametrize(
    "names", [["t0", "t1", "t2", "t3"], list("wxyz"), ["lag4", "lag3", "lag2", "lag1"]]
)
def test_steps_are_matched_by_name(names):
    frame = pd.DataFrame([[1.0, 2, 3, 4]], columns=names)
    trained = read_table(frame)
    wide_sequences(trained)
    later = read_table(frame.assign(age=50).iloc[:, ::-1], formats=trained.formats)
    assert list(wide_sequences(later).values[:, 0]) == [1, 2, 3, 4]
    with pytest.raises(GatewiseError, match=f'the model reads "{names[1]}"'):
        wide_sequences(read_table(frame.drop(columns=names[1]), formats=trained.formats))


def test_channels_of_a_ts_file_are_aligned_by_stamp(saved):
    text = "@timeStamps true\n@data\n(1,5),(2,6),(10,7):(10,9),(2,8)\n"
    assert_array_equal(read_ts(saved(text, "a.ts"))[0][0], [[5, np.nan], [6, 8], [7, 9]])
