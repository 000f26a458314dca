"""Series at or near zero, and what is said of inputs past their range. All are synthetic."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from forecast_samples import fit, numbers
from numpy.testing import assert_allclose

import gatewise
from gatewise.notes import collect
from gatewise.tasks.forecast.glitches import follow_routine, forget_stoppage
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.windows import Windows

SEASON = [900, 1000, 700, 200, 0, 0, 0, 0, 0, 0, 100, 700]


def monthly(values, **options):
    data = pd.DataFrame(
        {"time": pd.date_range("2020", periods=len(values), freq="MS"), "y": values}
    )
    return fit(data, time="time", target="y", **options), data


def test_closed_months_are_not_sparse_counts_but_the_same_zeros_at_random_are():
    rng = np.random.default_rng(1)
    guests = (np.tile(SEASON, 4) * rng.lognormal(0, 0.12, 48)).round()
    model, data = monthly(guests, horizon=12)
    table = model.predict(data)
    assert model.settings.model.loss == "mae"
    assert (table["q0.9"] - table["q0.1"] >= 0.1 * np.array(SEASON)).all()
    assert monthly(rng.permutation(guests), horizon=12)[0].settings.model.loss == "poisson"


def test_a_few_zeros_in_validation_leave_the_interval_most_of_its_width():
    rng = np.random.default_rng(0)
    units = np.append(rng.poisson(3, 42) * (rng.random(42) < 0.4), np.zeros(12))
    model, data = monthly(units, horizon=6)
    table = model.predict(data)
    assert (table["q0.9"] > table["forecast"] + 0.5).all()


def is_zero(table):
    return (numbers(table) == 0).all(axis=1)


def test_months_that_were_always_closed_are_forecast_as_zero():
    guests = (np.tile(SEASON, 2) * np.random.default_rng(0).lognormal(0, 0.12, 24)).round()
    model, data = monthly(guests, horizon=12)
    assert list(is_zero(model.predict(data))) == [each == 0 for each in SEASON]


def shop(end="2023-03-01"):
    """Closed on Sundays and in January."""
    time = pd.date_range("2021", end)
    is_open = (time.month > 1) & (time.day_of_week < 6)
    sales = np.random.default_rng(0).normal(200, 20, len(time)).round()
    return pd.DataFrame({"time": time, "y": sales * is_open, "open": 1 * is_open})


SHOP, DECEMBER = {"time": "time", "target": "y", "horizon": 14}, 725


@pytest.fixture(scope="module")
def closing():
    return fit(shop()[:DECEMBER], **SHOP)


def test_closures_are_zero_in_a_backtest_a_stream_an_export_and_every_path(closing, tmp_path):
    data = shop()
    past, history = closing.backtest(data), data[:DECEMBER]
    assert (is_zero(past) == (past["actual"] == 0)).all()
    gatewise.export(closing, tmp_path / "shop.onnx")
    stream = closing.stream()
    stream.step(history[:-1])
    for table in (
        closing.predict(history),
        stream.step(history[-1:]),
        gatewise.runtime.load(tmp_path / "shop.onnx").predict(history),
    ):
        assert_allclose(numbers(table), numbers(past[:14]), rtol=1e-4)
    paths = closing.predict(history, samples=50)
    assert list(paths.groupby("time")["forecast"].max() == 0) == list(is_zero(past[:14]))


def test_closed_days_neither_set_the_intervals_nor_count_as_covered():
    time = pd.date_range("2021", periods=1500)
    sales = np.random.default_rng(0).normal(200, 20, len(time)) * (time.day_of_week > 4)
    data = pd.DataFrame({"time": time, "y": sales})
    model = fit(data[:700], **SHOP)
    for each in (model, deepcopy(model).update(data[:1000])):
        past, watch = each.backtest(data).query("actual > 0"), each.watch(data)
        covered = past["actual"].between(past["q0.1"], past["q0.9"]).mean()
        assert 0.72 < covered < 0.9
        assert each.evaluate(data)["coverage"] == pytest.approx(covered)
        assert watch.advice.breakdown.steps["coverage"].mean() == pytest.approx(covered)


def test_a_closure_ends_with_its_first_sale_and_an_update_forgets_it(closing, tmp_path):
    data = shop("2023-12-27")
    data.loc[data["time"].between("2023-01-01", "2023-01-31"), "y"] = 200
    assert not is_zero(closing.predict(data[:731])).any()
    assert is_zero(closing.predict(data))[-7:].all()
    closing.save(tmp_path / "shop.gw")
    updated = gatewise.load(tmp_path / "shop.gw").update(data, accept_changes=True, max_steps=1)
    assert is_zero(updated.predict(data)).sum() == 2


def test_a_closed_day_puts_no_floor_under_the_paths_of_a_profit():
    data = shop()[40:300]
    data["y"] = data["open"] * np.random.default_rng(0).normal(200, 90, len(data))
    model = fit(data, **SHOP)
    assert data["y"].min() < 0 == numbers(model.predict(data)).min()
    assert model.predict(data, samples=200)["forecast"].min() < 0


def test_a_known_column_can_open_what_was_always_closed():
    data = shop()
    model = fit(data[:DECEMBER], known="open", **SHOP)
    future = data[DECEMBER:].drop(columns="y")
    assert is_zero(model.predict(data[:DECEMBER], future=future)).sum() == 9
    opened = model.predict(data[:DECEMBER], future=future.assign(open=1))
    assert not is_zero(opened).any()
    shares = model.explain(data[:DECEMBER], future=future.assign(open=1)).query("input == 'open'")
    assert_allclose(shares["contribution"][-9:], opened["forecast"][-9:], rtol=1e-5)


@pytest.mark.parametrize("options", [{"difference": 1}, {"head": "last"}])
def test_closures_and_their_openings_hold_where_no_direct_path_is_followed(options, tmp_path):
    data = shop()
    fit(data[:DECEMBER], known="open", **options, **SHOP).save(tmp_path / "shop.gw")
    model, history = gatewise.load(tmp_path / "shop.gw"), data[:DECEMBER]
    past, future = model.backtest(data), data[DECEMBER:].drop(columns="y")
    assert is_zero(past)[past["actual"] == 0].all()
    assert is_zero(past[:14]).sum() == 9
    for table in model.predict(history, future=future), model.stream().step(history, future=future):
        assert_allclose(numbers(table), numbers(past[:14]), rtol=1e-4, atol=1e-3)
    assert not is_zero(model.predict(history, future=future.assign(open=1))).any()


def kiosk(name, months):
    time = pd.date_range("2020-04-01", "2023-12-31")
    sales = np.random.default_rng(ord(name)).normal(100, 8, len(time)) * time.month.isin(months)
    return pd.DataFrame({"id": name, "time": time, "y": sales.round()})


SUMMER, WINTER = range(4, 11), [10, 11, 12, 1, 2, 3]


@pytest.fixture(scope="module")
def kiosks():
    data = pd.concat([kiosk(name, SUMMER) for name in "abc"])
    return fit(data[data["time"] < "2022-09"], id="id", **SHOP)


@pytest.mark.parametrize("day", ["2022-10-28", "2023-03-28", "2023-09-27"])
def test_a_new_id_closes_and_opens_as_its_own_history_shows(kiosks, day):
    data = pd.concat([kiosk("a", SUMMER), kiosk("m", SUMMER), kiosk("n", WINTER)])
    table = kiosks.predict(data[data["time"] < day])
    actual = table.merge(data, on=["id", "time"])["y"]
    assert (is_zero(table) == (actual == 0)).all()
    assert table["forecast"][actual > 0].between(80, 120).all()
    past = kiosks.backtest(data[data["time"] <= table["time"].max()], last=14)
    assert_allclose(numbers(past), numbers(table), rtol=1e-4)


@pytest.mark.parametrize("name", ["a", "n"])
def test_a_season_opens_and_closes_with_no_bad_reading(kiosks, name):
    data = kiosk(name, SUMMER)
    assert "out of line" not in str(kiosks.backtest(data, last=290, stride=1).attrs)
    for day, value in ("2023-04-01", 1000), ("2023-10-20", 0), ("2023-03-20", 100):
        spoilt = data.assign(y=data["y"].mask(data["time"] == day, value))
        assert f"is {value} at {day}" in str(kiosks.predict(spoilt[data["time"] <= day]).attrs)


@pytest.mark.parametrize("closing", ["2022-10-31", "2022-11-09"])
def test_a_season_that_closes_on_another_day_is_believed_at_its_second_zero(kiosks, closing):
    data = kiosk("a", range(4, 12)).query("'2022-04' <= time")
    data = data[: (data["time"] < closing).sum() + 2]
    table = kiosks.predict(data.assign(y=data["y"].mask(data["time"] >= closing, 0)))
    assert "out of line" not in str(table.attrs)


def test_a_stream_believes_the_first_readings_of_a_season(kiosks):
    data, stream = kiosk("a", SUMMER), kiosks.stream()
    stream.step(data[: (opening := (data["time"] < "2023-04").sum())])
    for end in range(opening + 1, opening + 4):
        table = stream.step(data[end - 1 : end])
        assert "out of line" not in str(table.attrs)
        assert_allclose(numbers(table), numbers(kiosks.predict(data[:end])), rtol=1e-4, atol=1e-3)


def test_a_backtest_of_a_new_id_learns_no_closure_from_later_rows(kiosks):
    data = kiosk("n", SUMMER).query("'2021-04' <= time")
    past = kiosks.backtest(data, stride=28)
    for origin in past["origin"].unique()[[2, -3]]:
        table = kiosks.predict(data[data["time"] <= origin])
        assert_allclose(numbers(past[past["origin"] == origin]), numbers(table), atol=1e-3)


def test_a_stream_says_that_it_cannot_keep_the_closed_months_of_a_new_id(kiosks):
    data, stream = kiosk("n", SUMMER), kiosks.stream()
    with pytest.raises(gatewise.GatewiseError, match=r"id=n .* run `update`"):
        stream.step(data)
    assert "If it closes each year" in str(stream.step(data[:560]).attrs["warnings"])
    for rows in data[560:580], data[580:581]:
        assert "closes" not in str(stream.step(rows).attrs)
    updated = deepcopy(kiosks).update(data[:900], accept_changes=True, max_steps=1)
    assert is_zero(updated.stream().step(data)).all()


@pytest.mark.parametrize("loss", ["poisson", "mae"])
def test_a_stream_takes_no_empty_month_of_a_new_spare_part_for_a_closure(loss):
    time, rng = pd.date_range("2015", periods=90, freq="MS"), np.random.default_rng(0)
    old, new = (pd.DataFrame({"id": id, "time": time, "y": rng.poisson(1, 90)}) for id in "an")
    stream = fit(old, id="id", time="time", target="y", horizon=2, lookback=6, loss=loss).stream()
    for rows in new[:80], new[80:85], new[85:]:
        assert "closes" not in str(stream.step(rows).attrs)


def test_a_new_id_that_stays_open_does_not_follow_the_others_closure(kiosks):
    data, stream = kiosk("n", range(1, 13)), kiosks.stream()
    data = data[data["time"] < "2022-10-28"].copy()
    data.loc[data["time"].between("2021-11", "2022-04"), "y"] = np.nan  # only old rows show it open
    table = kiosks.predict(data)
    assert table["forecast"].between(90, 110).all()
    stream.step(data[:-1])
    assert_allclose(numbers(last := stream.step(data[-1:])), numbers(table), rtol=1e-4)
    assert "update" not in str(last.attrs)


@pytest.mark.parametrize("kind", ["gaps", "a refund"])
def test_a_stream_takes_no_summary_of_old_rows_for_a_sale_in_winter(kiosks, kind, monkeypatch):
    data = kiosk("n", SUMMER).query("'2021-06' <= time < '2022-10-28'").reset_index(drop=True)
    if kind == "gaps":
        data["y"] = data["y"].where(data["y"] > 0)
    else:
        data.loc[5, "y"] = -1
    # So short a training hardly reads the month, so the inputs show more than the forecasts.
    read, calendars = Windows._calendar_ahead, []
    monkeypatch.setattr(
        Windows, "_calendar_ahead", lambda *args: calendars.append(read(*args)) or calendars[-1]
    )
    stream, table = kiosks.stream(), kiosks.predict(data)
    stream.step(data[:-1])
    assert_allclose(numbers(stream.step(data[-1:])), numbers(table), rtol=1e-4, atol=1e-3)
    assert (calendars[-1][-1] == calendars[0][-1]).all()


def test_the_first_closed_sunday_after_a_closed_month_is_no_bad_reading(closing):
    data = shop()
    data["y"] = data["open"] * np.random.default_rng(0).normal(200, 5, len(data))
    for day in "2023-02-05", "2023-02-06", "2023-02-07":
        table = closing.predict(data[data["time"] <= day])
        assert "out of line" not in str(table.attrs)
        assert table["forecast"].max() < 230


@pytest.mark.parametrize("kind", ["late launch", "two sales", "sparse", "two holidays"])
def test_zeros_that_may_be_chance_close_nothing(kind):
    rng, hours = np.random.default_rng(0), np.arange(4 * 168)
    values, freq = {
        "late launch": (np.append(np.zeros(15), rng.normal(50, 5, 9)), "MS"),
        "two sales": (np.isin(np.arange(36), (14, 26)), "MS"),
        "sparse": (rng.poisson(0.3, 200), "D"),
        "two holidays": (rng.normal(50, 5, len(hours)) * ~np.isin(hours // 24, (14, 21)), "h"),
    }[kind]
    data = pd.DataFrame({"time": pd.date_range("2020", periods=len(values), freq=freq)})
    data["y"] = 1.0 * values
    assert not is_zero(fit(data, time="time", target="y", horizon=7).predict(data)).any()


@pytest.mark.parametrize(("freq", "horizon"), [("D", 14), ("6h", 56)])
def test_a_season_that_always_opened_is_foreseen_from_a_window_of_zeros(freq, horizon, tmp_path):
    time = pd.date_range("2020-04-01", "2023-05-30", freq=freq)
    mean = (60 + 30 * (time.day_of_week >= 5)) * time.month.isin(range(4, 11)) * (time.hour < 18)
    noise = np.random.default_rng(0).lognormal(0, 0.1, len(time))
    data = pd.DataFrame({"time": time, "y": mean * noise})
    fit(data[time < "2022-09"], time="time", target="y", horizon=horizon).save(tmp_path / "m.gw")
    model, origin = gatewise.load(tmp_path / "m.gw"), (time < "2023-03-25").sum()
    table = model.predict(data[:origin])
    assert_allclose(table["forecast"], mean[origin:][:horizon], rtol=0.1)
    assert (table["q0.1"] >= 0.6 * table["forecast"]).all()
    assert_allclose(numbers(model.stream().step(data[:origin])), numbers(table))
    past = model.backtest(data[: origin + horizon], last=horizon)
    assert_allclose(numbers(past), numbers(table))
    shut = data.assign(y=data["y"] * (time < "2023"))
    late = model.predict(shut[time < "2023-04-05"])
    assert (late["q0.1"] == 0).all()
    assert late["forecast"].max() > 50
    assert model.predict(shut)["forecast"].max() < 5


def test_a_season_that_opens_within_a_month_is_foreseen_from_that_day():
    time = pd.date_range("2021-01-01", "2023-05-31")
    is_open = time.strftime("%m%d").astype(int).isin(range(515, 1000))
    data = pd.DataFrame({"time": time, "y": np.random.default_rng(0).normal(100, 5, len(time))})
    data["y"] *= is_open
    model = fit(data[time < "2023"], time="time", target="y", horizon=7)
    table = model.predict(data[time < "2023-05-12"])
    assert_allclose(table["forecast"], [0] * 3 + [100] * 4, rtol=0.1)
    assert (table["q0.1"] == 0).all()
    assert (table["q0.9"] > 100).all()
    data.loc[time == "2023-05-11", "y"] = 100
    assert_allclose(model.predict(data[time < "2023-05-12"])["forecast"], 100, rtol=0.1)


@pytest.mark.parametrize(("opening", "wait"), [(1, 0), (15, 14)])
def test_days_with_no_rows_do_not_move_a_season_s_opening(kiosks, opening, wait):
    data, pipeline = kiosk("a", SUMMER), kiosks.pipeline
    data.loc[(data["time"].dt.month == 4) & (data["time"].dt.day < opening), "y"] = 0
    columns, gap = pipeline.columns, data["time"].between("2023-04-01", "2023-04-09")
    for rows in data[~gap], data[data["time"] >= "2023-04-10"]:
        panel = pipeline.panel(pipeline.source.read_all(rows))
        columns = columns.with_closures(panel, pipeline.layout, 3)
        assert columns.reopening.waits[1, 0, 3] == wait
        assert columns.reopening.months[1, 0, 3, 0] == pytest.approx(100, abs=5)


def test_the_opening_of_a_season_has_no_floor_if_it_has_made_losses():
    time = pd.date_range("2021-04-01", "2023-03-31")
    profit = np.random.default_rng(0).normal(30, 60, len(time)) * time.month.isin(range(4, 11))
    data = pd.DataFrame({"time": time, "y": profit})
    table = fit(data, **SHOP).predict(data)
    assert (table["forecast"] > 0).all()
    assert (table["q0.1"] < -10).all()


def test_explain_says_why_inputs_get_no_share_of_the_opening_of_a_season():
    time, rng = pd.date_range("2021-01-01", "2023-04-30"), np.random.default_rng(0)
    data = pd.DataFrame({"time": time, "promo": 1 * (rng.random(len(time)) < 0.3)})
    data["y"] = rng.normal(100 + 40 * data["promo"], 5) * time.month.isin(range(4, 11))
    model = fit(data[time < "2023"], time="time", target="y", known="promo", horizon=7)
    for day, is_opening in ("2023-03-29", True), ("2023-04-20", False):
        with collect() as said:
            table = model.explain(data.assign(y=data["y"].where(time < day)))
        assert ("no share of 4 steps" in str(said)) == is_opening
        assert table.query("input == 'promo'")["contribution"].any() != is_opening


def restocked(days_out):
    """An item that sells about 20 a day, and is out of stock after its first 200."""
    units = np.random.default_rng(0).poisson(20, 400).astype(float)
    units = np.concatenate([units[:200], np.zeros(days_out), [13, 27, 21, 21, 27], units[200:240]])
    return pd.DataFrame({"time": pd.date_range("2023", periods=len(units)), "y": units})


@pytest.fixture(scope="module")
def item():
    return fit(restocked(0)[:200], time="time", target="y", horizon=7)


def test_a_restart_after_a_stoppage_is_no_trend_and_no_bad_reading(item):
    data, stream = restocked(120), item.stream()
    first = stream.step(data[:321])
    assert (first["q0.9"] > 12).all()
    for end in range(322, 328):
        table = item.predict(data[:end])
        assert table["forecast"].between(12, 35).all()
        assert "out of line" not in str(table.attrs)
        assert_allclose(numbers(stream.step(data[end - 1 : end])), numbers(table), atol=1e-3)
    assert item.evaluate(data, last=35, stride=1)["coverage"] > 0.7


def test_a_restart_is_as_young_as_a_new_series(item):
    pipeline = item.pipeline
    panel = pipeline.panel(pipeline.source.read_all(restocked(120)))
    young = pipeline.young_series(panel, Origins.at(np.array([319, 322, 350]), 1), 15)
    assert (young.places.tolist(), young.ages.tolist()) == ([1], [3])


def test_stray_sales_do_not_end_a_stoppage(item):
    data = restocked(120)[:320].copy()
    data.loc[[305, 312], "y"] = 15
    assert (item.predict(data)["forecast"] < 5).all()


def test_a_stoppage_is_a_gap_unless_a_known_column_explains_it(item):
    sales = restocked(40)["y"].to_numpy()[None, 180:245]
    weather = np.random.default_rng(0).normal(np.linspace(0, 5, 65), 1)[None]
    for effect, gaps in (weather, 40), (weather + 20 * (sales > 0), 0):
        window = sales.copy()
        forget_stoppage(window, effect, item.pipeline.layout)
        assert np.isnan(window).sum() == gaps


@pytest.mark.parametrize("off_season", [0, 0.25])
def test_training_reads_the_start_of_a_season_as_a_forecast_does(off_season):
    time, rng = pd.date_range("2021-01-01", "2022-12-31"), np.random.default_rng(0)
    data = pd.DataFrame({"time": time, "wind": rng.normal(0, 1, len(time))})
    share = np.where(time.month.isin(range(5, 10)), 1, off_season)
    data["y"] = rng.normal(100 + 4 * data["wind"], 2) * share
    pipeline = fit(data, time="time", target="y", known="wind", horizon=7).pipeline
    windows = pipeline.windows(pipeline.panel(pipeline.source.read_all(data)))
    origins = Origins.at(np.flatnonzero(time == "2022-05-10"), 1)
    trained, asked = (windows.scaled(origins, kept)[1] for kept in (np.array([1000]), None))
    assert asked.mean > 80
    assert_allclose(trained.mean, asked.mean, rtol=0.05)


def office(hours):
    """Open on weekdays from 9 to 17, and at other `hours` from the seventh Wednesday."""
    time = pd.date_range("2024-01-01", periods=9 * 168, freq="h")
    is_open = np.where(time < "2024-02-14", time.hour.isin(range(9, 17)), time.hour.isin(hours))
    mean = 40 * is_open * (time.day_of_week < 5)
    return pd.DataFrame({"time": time, "y": 1.0 * np.random.default_rng(0).poisson(mean)}), mean


@pytest.fixture(scope="module")
def visits():
    return fit(office([])[0][: 6 * 168], time="time", target="y", horizon=24)


def test_a_new_shop_that_begins_while_closed_may_yet_open():
    data = office([])[0][: 4 * 168].assign(shop="old")
    model = fit(data, time="time", id="shop", target="y", horizon=24)
    new = data[6 * 24 :].assign(shop="new")
    # Its rows begin on a Sunday, and the first sales on Monday may be bad readings.
    for hours, least in (1, 0.9 * data["y"].mean()), (33, 0.9 * data["y"].mean()), (35, 25):
        assert (model.predict(new[:hours])["q0.9"] > least).all()
    assert (model.predict(new.assign(y=0.0))["q0.9"] < 1).all()


def test_a_flag_opens_a_new_shop_that_has_only_zeros():
    step, rng = np.arange(300), np.random.default_rng(0)
    data = pd.DataFrame({"time": pd.date_range("2023", periods=300), "open": 1 * (step % 50 > 19)})
    data = data.assign(shop="old", y=rng.normal(100, 5, 300) * data["open"])
    model = fit(data, time="time", id="shop", target="y", known="open", horizon=7)
    new = data[:127].assign(shop="new", y=np.where(step[:127] < 120, 0, np.nan))
    table = model.predict(new.assign(open=1 * (step[:127] >= 120)))
    assert (table["forecast"] > 30).all()
    assert ((table["q0.1"] < 90) & (table["q0.9"] > 90)).all()
    assert (model.predict(new.assign(open=0))["q0.9"] < 1).all()


def test_a_new_shop_s_zeros_still_count_when_a_known_number_is_past_its_range():
    step, rng = np.arange(300), np.random.default_rng(0)
    data = pd.DataFrame({"time": pd.date_range("2023", periods=300), "open": 1 * (step % 50 > 19)})
    data = data.assign(shop="old", warmth=rng.uniform(10, 20, 300))
    data["y"] = rng.normal(70 + 2 * data["warmth"], 3) * data["open"]
    model = fit(data, time="time", id="shop", target="y", known="open,warmth", horizon=7)
    new = data[:67].assign(shop="new", y=np.where(step[:67] < 60, 0, np.nan), warmth=23)
    table = model.predict(new.assign(open=1 * (step[:67] >= 60)))
    assert (table["q0.9"] - table["q0.1"] > 80).all()


@pytest.mark.parametrize("hours", [range(9, 20), range(9, 14), range(12, 20)])
def test_new_opening_hours_are_followed_after_three_days(visits, hours):
    data, mean = office(hours)
    past = visits.backtest(data, last=2 * 168)
    assert abs(past["forecast"] - mean[-2 * 168 :]).max() < 15


def test_an_hour_that_has_just_opened_is_not_closed_on_the_next_day(visits):
    data = office(range(9, 18))[0]
    table = visits.predict(data[data["time"] < "2024-02-15"])
    assert list(np.flatnonzero(~is_zero(table))) == list(range(9, 18))


@pytest.mark.parametrize("day", ["2024-02-15", "2024-02-16"])
def test_the_interval_reaches_what_a_new_hour_has_just_had(visits, day):
    data = office(range(9, 20))[0]
    history = data[data["time"] < day]
    assert (visits.predict(history)["q0.9"][17:20] >= history["y"][-7:-4].to_numpy()).all()
    # Not at the weekend, nor once a working day has gone without.
    assert (visits.predict(data[data["time"] < "2024-02-17"])["q0.9"] < 25).all()
    once = data.assign(
        y=data["y"].mask((data["time"] > "2024-02-15") & (data["time"].dt.hour > 16), 0)
    )
    assert (visits.predict(once[once["time"] < "2024-02-16"])["q0.9"][17:20] < 25).all()


def test_three_closed_days_are_no_new_routine(visits):
    window = office([])[0]["y"].to_numpy()[None, 3 * 168 : 7 * 168]
    follow_routine(moved := window.copy(), None, visits.pipeline.layout)
    assert_allclose(moved, window)


def heated(name):
    """The target falls with the warmth, which training sees up to 15 and the last week at 40."""
    rng = np.random.default_rng(0)
    warmth = np.append(1.25 * abs(np.arange(120) % 24 - 12), np.full(7, 40.0))
    data = pd.DataFrame({"time": pd.date_range("2023", periods=127), "warmth": warmth})
    data[name] = np.append(250 - 12 * warmth[:120] + rng.normal(0, 2, 120), np.full(7, np.nan))
    return fit(data, time="time", target=name, known="warmth", horizon=7), data


@pytest.fixture(scope="module")
def gas():
    return heated("gas")


def test_a_guessed_effect_takes_only_the_interval_below_zero_until_a_value_has_been_there(gas):
    model, data = gas
    table = model.predict(data)
    assert not model.pipeline.columns.bounds.amounts.any()
    assert (table["forecast"] == 0).all()
    assert (table["q0.1"] < 250 - 12 * 38).all()
    assert (table["q0.9"] > 20).all()
    assert any("Raised 7 forecasts" in line for line in table.attrs["notes"])
    assert (model.predict(data, allow_negative=True)["forecast"] < 0).all()
    named, same = heated("temperature")
    assert_allclose(numbers(named.predict(same)), numbers(table))
    crossed = data.copy()
    crossed.loc[120, "gas"] = 250 - 12 * 40
    future = pd.DataFrame({"time": pd.date_range("2023-05-02", periods=7), "warmth": 40})
    assert (model.predict(crossed[:121], future=future)["forecast"] < -100).all()


def test_a_guessed_effect_takes_nothing_of_an_amount_below_zero(gas):
    data = gas[1].round({"gas": 0})
    model = fit(data, time="time", target="gas", known="warmth", horizon=7)
    assert (model.predict(data)[["forecast", "q0.1"]] == 0).all(axis=None)
    assert model.predict(data, samples=20).select_dtypes("number").min(axis=None) >= 0


@pytest.mark.parametrize(("knee", "error"), [(15, 6), (99, 4)])
def test_a_guessed_effect_goes_on_only_as_far_as_the_window_bears_it_out(gas, knee, error):
    rng, (model, data) = np.random.default_rng(0), gas
    warmth = rng.uniform(15, 20, 42)
    use = 250 - 12 * warmth.clip(max=knee) + rng.normal(0, 2, 42)
    time = pd.date_range("2023-05-01", periods=42)
    summer = pd.DataFrame({"time": time, "warmth": warmth, "gas": use})
    assert model.evaluate(pd.concat([data[:120], summer]), last=14)["mae"] < error


def test_a_guessed_effect_levels_off_though_the_window_also_holds_its_slope(gas):
    rng, (model, data) = np.random.default_rng(0), gas
    warmth = np.append(np.linspace(13, 22, 70), np.full(14, 22)) + rng.normal(0, 1.5, 84)
    use = 250 - 12 * warmth.clip(max=18) + rng.normal(0, 1, 84)
    time = pd.date_range("2023-05-01", periods=84)
    summer = pd.DataFrame({"time": time, "warmth": warmth, "gas": use})
    assert model.evaluate(pd.concat([data[:120], summer]), last=14)["mae"] < 2.5


@pytest.mark.parametrize("days_outside", [7, 100])
def test_a_guessed_effect_goes_on_for_a_new_id_too(days_outside):
    def stall(name, size, hot=0):
        rng = np.random.default_rng(ord(name))
        warmth = np.append(rng.uniform(10, 25, 200 - hot), rng.uniform(28, 35, hot))
        sales = size * (0.3 + 0.04 * warmth + rng.normal(0, 0.02, 200))
        time = pd.date_range("2024" if hot else "2023", periods=200)
        return pd.DataFrame({"id": name, "time": time, "warmth": warmth, "y": sales})

    model = fit(pd.concat([stall("a", 80), stall("b", 120)]), id="id", known="warmth", **SHOP)
    data = stall("n", 1000, days_outside + 7)
    past, given = model.backtest(data, last=14), data.assign(y=data["y"][:-14])
    assert abs(past["forecast"] - past["actual"]).mean() < 40
    for table in model.predict(given), model.stream().step(given):
        assert_allclose(numbers(table), numbers(past), rtol=1e-4)


@pytest.mark.parametrize(
    ("warmth", "advice"),
    [(25, "is a guess"), (np.linspace(20, 60, 7), "is a guess"), (60, "Check its unit")],
)
def test_only_a_jump_out_of_range_casts_doubt_on_the_unit(gas, warmth, advice):
    model, data = gas[0], gas[1].copy()
    data.loc[120:, "warmth"] = warmth
    (line,) = model.predict(data).attrs["warnings"]
    assert "outside its training range" in line
    assert advice in line


@pytest.mark.parametrize("skewed", [True, False])
def test_medians_are_blamed_for_a_bias_only_where_skew_explains_it(skewed):
    rng, steps = np.random.default_rng(0), np.arange(1200)
    falling = 100 - 4 * (steps % 24) * (steps >= 600) * (steps // 24 % 4 > 0)
    values = rng.lognormal(0, 2, 1200) if skewed else falling + rng.normal(0, 1, 1200)
    report = fit(values, horizon=24, lookback=20, holdout=600).evaluate(values)
    (line,) = [line for line in report.warnings if line.startswith("Biased")]
    assert ("medians" in line) == skewed


def output(later=0.0):
    """It piles up at 0 on three days a week. From step 200 to 213 those days have `later`."""
    rng, steps = np.random.default_rng(0), np.arange(420)
    values = (10 + 30 * np.sin(2 * np.pi * steps / 7) + rng.normal(0, 12, 420)).clip(0)
    values[(values == 0) & (steps >= 200) & (steps < 214)] = later
    return pd.DataFrame({"time": pd.date_range("2022", periods=420), "y": values})


@pytest.fixture(scope="module")
def idling():
    return fit(output()[:200], loss="mae", **SHOP)


@pytest.mark.parametrize("later", [-0.3, -20])
def test_a_negative_value_lifts_a_floor_that_values_pile_up_at_for_good(idling, later):
    data, stream = output(later), idling.stream()
    assert idling.pipeline.columns.bounds.piled[0].all()
    assert numbers(idling.predict(output())).min() == 0
    # A value within the pile only moves the floor.
    free = numbers(idling.predict(data, allow_negative=True))
    expected = free.clip(later) if later > -1 else free
    assert expected.min() < 0
    stream.step(data[:-1])
    for table in idling.predict(data), stream.step(data[-1:]):
        assert_allclose(numbers(table), expected, atol=1e-3)
        assert "never negative" not in str(table.attrs)
    past = idling.backtest(data[:228], last=28, stride=14).groupby("origin")["q0.1"].min()
    assert past.iloc[0] == 0 > past.iloc[1]
    updated = deepcopy(idling).update(data[:230], accept_changes=True, max_steps=1)
    assert numbers(updated.predict(data[230:])).min() < 0


def test_a_model_of_counts_names_a_negative_value_and_is_updated_despite_it():
    data = output().assign(y=1.0 * np.random.default_rng(0).poisson(0.7, 420))[:260]
    model = fit(data[:200], **SHOP)
    data.loc[205::5, "y"] = -1
    assert "holds -1, but a model of counts" in str(model.predict(data).attrs["warnings"])
    model.update(data, accept_changes=True, max_steps=4)
    assert "holds -1, but a model of counts" in str(model.update_report.warnings)
    assert np.isfinite(numbers(model.predict(data))).all()
