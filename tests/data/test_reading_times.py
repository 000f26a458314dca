import numpy as np
import pandas as pd
import pytest

from gatewise.data import read_table, read_times
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings

HOURS = pd.date_range("2023-12-12 22:00", periods=40, freq="h", unit="us")
MONTHS = pd.date_range("2020-01", periods=30, freq="MS", unit="us")
QUARTERS = pd.date_range("2020-01", periods=9, freq="QS", unit="us")


def times(columns, formats=None, timezone=None, **options):
    frame = pd.DataFrame(columns if isinstance(columns, dict) else {"time": columns})
    table = read_table(frame, ReadSettings(**options), formats)
    return read_times(table, table.columns, timezone).written()


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.000000000",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H.%M.%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %I%p",
        "%a, %d %b %Y %H:%M",
        "%B %d, %Y at %I:%M %p",
        "%d-%b-%y %H:%M",
        "%d%b%Y %H:%M",
        "%Y年%m月%d日 %H:%M",
        "%Y%m%dT%H%M%S",
        "%Y%m%d %H:%M",
        "%Y-%m-%d %H",
        "%Y%m%d%H",
        "%Y%m%d%H%M",
    ],
)
def test_hours(form):
    assert times(HOURS.strftime(form)).equals(HOURS)


@pytest.mark.parametrize(
    "form", ["%Y-%m", "%Y.%m", "%m/%Y", "%b %Y", "%b-%y", "%Y %B", "%Y%m", "%YM%m", "%Y年%m月"]
)
def test_months(form):
    assert times(MONTHS.strftime(form)).equals(MONTHS)


@pytest.mark.parametrize("form", ["{y} Q{q}", "{y}Q{q}", "{y}-q{q}", "Q{q} {y}"])
def test_quarters(form):
    assert times([form.format(y=t.year, q=t.quarter) for t in QUARTERS]).equals(QUARTERS)


def test_weeks_periods_and_years():
    assert list(times(["2020-W53", "2021-W01"])) == list(
        pd.to_datetime(["2020-12-28", "2021-01-04"])
    )
    assert times(MONTHS.to_period()).equals(MONTHS)
    assert list(times(["1999", "2000"])) == [1999, 2000]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_epochs(unit):
    assert times(HOURS.as_unit(unit).astype(np.int64)).equals(HOURS.tz_localize("UTC"))


def test_spreadsheet_serials_and_counters():
    serials = (HOURS - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    assert times(serials).equals(HOURS)
    for counter in (np.arange(1, 3000), np.arange(36_000, 36_010, 0.5), np.arange(2020, 2030)):
        formats = {"time": "count"} if counter[0] == 2020 else None
        assert not read_times(read_table({"time": counter}, formats=formats), "time").dated
    assert list(times(["23:59:59", "00:00:01"])) == [86_399, 86_401]


DAYS = HOURS.normalize()
ENDING = HOURS - pd.Timedelta("1h")


@pytest.mark.parametrize(
    "columns",
    [
        {"date": DAYS, "time": HOURS.time},
        {"time": HOURS.strftime("%H:%M"), "date": DAYS.strftime("%d.%m.%Y")},
        {"date": DAYS.date, "hour": HOURS.hour},
        {"date": DAYS.strftime("%Y%m%d"), "hhmm": HOURS.hour * 100},
        {"date": (DAYS - pd.Timestamp("1899-12-30")).days, "hour": HOURS.hour},
        {"date": ENDING.date, "he": ENDING.hour + 1},
        {"date": ENDING.date, "he": [f"{hour + 1:02}:00" for hour in ENDING.hour]},
        {"date": DAYS, "span": [f"{h:02}:00-{h + 1:02}:00" for h in HOURS.hour]},
        {"day": HOURS.day, "month": HOURS.month, "year": HOURS.year, "hour": HOURS.hour},
        {"a": HOURS.year, "b": HOURS.month, "c": HOURS.day, "d": HOURS.hour, "e": HOURS.minute},
        {"year": [f"{y}.0" for y in HOURS.year], "doy": HOURS.day_of_year, "hour": HOURS.hour},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_several_columns(columns):
    assert times(columns).equals(HOURS)


def test_year_with_month_or_quarter():
    assert times({"Year": MONTHS.year, "Month": MONTHS.month_name()}).equals(MONTHS)
    assert times({"year": QUARTERS.year, "quarter": QUARTERS.quarter}).equals(QUARTERS)


def test_midnight_may_lack_its_clock_time():
    assert times([t.removesuffix(" 00:00") for t in HOURS.strftime("%d/%m/%Y %H:%M")]).equals(HOURS)


def test_mixed_offsets_are_instants():
    local = pd.date_range("2023-10-28", periods=60, freq="h", tz="Europe/Berlin", unit="us")
    for texts in ([t.isoformat() for t in local], local.strftime("%d/%m/%Y %H:%M %Z"), list(local)):
        found = times(texts)
        assert (found == local).all()
        assert found[-1].isoformat() == local[-1].isoformat()
    with pytest.raises(GatewiseError, match=r"row 1.*no UTC offset"):
        times(["2024-01-01 00:00+01:00", "2024-01-01 01:00"])


AMBIGUOUS = [f"{day:02}/03/2023" for day in range(1, 11)]


def test_two_regular_readings_need_a_format():
    with pytest.raises(
        GatewiseError, match=r'--time-format "%d/%m/%Y" or --time-format "%m/%d/%Y"'
    ):
        times(AMBIGUOUS)
    assert times(AMBIGUOUS, time_format="%m/%d/%Y")[1] == pd.Timestamp("2023-02-03")
    with_clock = {"date": AMBIGUOUS, "time": "06:00"}
    assert times(with_clock, time_format="%d/%m/%Y")[1] == pd.Timestamp("2023-03-02 06:00")


@pytest.mark.parametrize("options", [{}, {"time_format": "%d/%m/%Y"}])
def test_a_remembered_format_settles_only_what_is_ambiguous(options):
    trained = read_table({"time": ["30/01/2023", "31/01/2023"]}, ReadSettings(**options))
    read_times(trained, "time")
    assert times(AMBIGUOUS, trained.formats)[1] == pd.Timestamp("2023-03-02")
    assert times(["03/12/2023", "03/13/2023"], trained.formats)[0] == pd.Timestamp("2023-03-12")
    assert times(["2023-03-01"], trained.formats)[0] == pd.Timestamp("2023-03-01")


@pytest.mark.parametrize("bad", ["31/02/2024", "soon", "2024-01-17", "17/01/2024 25:00", ""])
def test_a_bad_time_is_named(read, bad):
    cells = ["13/01/2024", "14/01/2024", bad, "16/01/2024"]
    with pytest.raises(GatewiseError, match=f'column "time", row 4: .*{bad}'):
        read_times(read("time,y\n" + "".join(f"{cell},1\n" for cell in cells)), "time")


def test_bad_options():
    with pytest.raises(GatewiseError, match="Try Europe/Berlin"):
        times(HOURS, timezone="Berlin")
    with pytest.raises(GatewiseError, match="is not a format"):
        times(AMBIGUOUS, time_format="%Q")
    with pytest.raises(GatewiseError, match="does not fit --time-format"):
        times(AMBIGUOUS, time_format="%Y-%m-%d")
