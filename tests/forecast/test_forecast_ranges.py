"""Inputs past their range, targets with bounds, and too few rows. All are synthetic."""

import numpy as np
import pandas as pd
import pytest
from forecast_samples import fit, hourly, numbers
from numpy.testing import assert_allclose

import gatewise
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.bounds import Bounds
from gatewise.tasks.forecast.training import calibration

HEAT = {"time": "time", "target": "load", "known": "temp", "horizon": 24}
DAY = 24


def with_two_heat_waves():
    """Up to 25 degrees the load rises with the temperature, and from there it falls."""
    data = hourly(45 * DAY)
    data["load"] -= 2 * data["temp"]
    data.loc[np.isin(data.index // DAY, (31, 32, 33, 44)), "temp"] += 20
    data["load"] -= 2 * abs(data["temp"] - 25)
    return data


DATA = with_two_heat_waves()


@pytest.fixture(scope="module")
def mild(tmp_path_factory):
    path = tmp_path_factory.mktemp("mild") / "mild.gw"
    fit(DATA[: 30 * DAY], **HEAT).save(path)
    return path


def test_an_effect_that_turns_past_the_range_is_within_the_interval(mild):
    model, end = gatewise.load(mild), 32 * DAY
    assert model.evaluate(DATA[: 34 * DAY], last=3 * DAY)["coverage"] > 0.8
    stream, future = model.stream(), DATA[["time", "temp"]]
    stream.step(DATA[: end - 1], future)
    expected = numbers(model.backtest(DATA[: end + DAY], last=DAY))
    assert_allclose(numbers(model.predict(DATA[:end], future=future)), expected, rtol=1e-5)
    # The forecast that a stream made from another future must not be taken for this one.
    stream.step(DATA[end - 1 : end], future.assign(temp=15.0))
    assert_allclose(numbers(stream.step(DATA[end - 1 : end], future)), expected, rtol=1e-5)


@pytest.mark.parametrize("way", ["update", "recent rows", "init_from", "validation"])
def test_rows_past_the_range_teach_the_effect_there(mild, way):
    rows = DATA[: 37 * DAY]
    model = {
        "update": lambda: gatewise.load(mild).update(rows),
        "recent rows": lambda: gatewise.load(mild).update(rows[16 * DAY :]),
        "init_from": lambda: gatewise.Forecaster(init_from=mild, max_steps=8).fit(rows),
        "validation": lambda: fit(rows, **HEAT),
    }[way]()
    assert gatewise.load(mild).evaluate(DATA, last=DAY)["mae"] > 15
    assert model.evaluate(DATA, last=DAY)["mae"] < 4


def test_a_stray_reading_does_not_widen_the_range(mild):
    rows, model = DATA[: 31 * DAY].copy(), gatewise.load(mild)
    rows.loc[30 * DAY + 5, "temp"] = 250
    before = model.pipeline.columns.known_ranges
    assert_allclose(model.update(rows).pipeline.columns.known_ranges, before)


@pytest.mark.parametrize("options", [{}, {"known": "wind,temp", "whiten": True}])
def test_a_known_number_in_another_unit_is_refused(options):
    model, data = fit(DATA[: 20 * DAY], **(HEAT | options)), DATA[: 21 * DAY].copy()
    data.loc[20 * DAY :, "temp"] += 273
    history, future = data[: 20 * DAY], data.drop(columns="load")
    for call in (
        lambda: model.backtest(data),
        lambda: model.predict(history, future=future),
        lambda: model.stream().step(history, future),
    ):
        with pytest.raises(GatewiseError, match=r'"temp" is 29\d.* at 2023-01-22.*Check its unit'):
            call()


def test_a_big_promotion_a_counter_and_a_new_price_are_no_other_unit():
    rng, days = np.random.default_rng(0), np.arange(560)
    promotion = np.where(days >= 553, 80, 10 * (days % 11 == 0))
    price = np.where(days >= 540, 12.99, 9.99 + days % 2 / 2)
    known = {"promotion": promotion, "day": days, "price": price}
    data = pd.DataFrame({"y": 100 + days + promotion + rng.normal(0, 2, 560), **known})
    model = fit(data[:70], target="y", known=list(known), horizon=7)
    last = model.backtest(data)[-7:]
    assert last["actual"].between(last["q0.1"], last["q0.9"]).all()
    with pytest.raises(GatewiseError, match='"price" is 1049 '):
        model.backtest(data.assign(price=100 * price))


def test_a_stream_takes_a_counter_whose_growth_it_no_longer_holds():
    days = np.arange(1020)
    data = pd.DataFrame(
        {"y": 100 + days + np.random.default_rng(0).normal(0, 2, 1020), "day": days}
    )
    model = fit(data[:70], target="y", known="day", horizon=7)
    stream, ahead = model.stream(), data[["day"]]
    for start, end in ((0, 900), (900, 995), (995, 1001)):
        streamed = stream.step(data[start:end], ahead[end : end + 7])
    expected = numbers(model.backtest(data[:1008], last=7))
    assert_allclose(numbers(streamed), expected, rtol=1e-5)
    assert_allclose(numbers(model.predict(data[:1001], future=ahead[1001:])), expected, rtol=1e-5)
    with pytest.raises(GatewiseError, match="Check its unit"):
        stream.step(data[1001:1002], 24 * ahead[1002:])


def test_a_gap_in_the_first_row_hides_no_other_unit(mild):
    data = DATA[: 31 * DAY].assign(temp=DATA["temp"][1:] + 273)
    with pytest.raises(GatewiseError, match="Check its unit"):
        gatewise.load(mild).backtest(data)


def test_a_storm_goes_on_from_the_effect_of_heavy_rain_and_not_of_light():
    rng = np.random.default_rng(0)
    rain = np.where(rng.random(380) < 0.25, rng.exponential(3, 380), 0)
    rain[-1] = 6 * rain.max()
    data = pd.DataFrame({"y": 200 - 25 * np.log1p(rain) + rng.normal(0, 5, 380), "rain": rain})
    model = fit(data[:-7], target="y", known="rain", horizon=7)
    last = model.backtest(data).iloc[-1]
    assert abs(last["forecast"] - last["actual"]) < 50
    assert 0 <= last["q0.1"] < last["actual"] < last["q0.9"] < 600
    assert model.backtest(data, allow_negative=True)["q0.1"].iloc[-1] < 0
    # The intervals are as before once it has passed.
    after = model.backtest(pd.concat([data[:-7], data[-7:][::-1], data[:7]]), last=7)
    assert (after["q0.9"] - after["q0.1"]).max() < 40


def test_one_short_episode_leaves_doubt_about_its_range(mild):
    model = gatewise.load(mild).update(DATA[: 32 * DAY], accept_changes=True)
    assert model.evaluate(DATA, last=DAY)["coverage"] >= 0.75
    model.pipeline.columns.doubts[:] = 0
    assert model.evaluate(DATA, last=DAY)["coverage"] < 0.5


def test_a_price_that_keeps_rising_leaves_the_intervals_narrow():
    rng, months = np.random.default_rng(0), np.arange(72)
    time = pd.date_range("2015", periods=72, freq="MS")
    sales = 300 + 3 * months + rng.normal(0, 4, 72)
    data = pd.DataFrame({"time": time, "y": sales, "price": 10 + months / 10})
    table = fit(data, time="time", target="y", known="price", horizon=12, holdout=12).backtest(data)
    assert (table["q0.9"] - table["q0.1"]).mean() < 25


@pytest.mark.parametrize(
    ("name", "top"), [("Yield (%)", 100), ("cpuPct", 100), ("market_share", 1)]
)
def test_a_percentage_stays_within_its_bounds(name, top):
    falling = top * (np.linspace(0.6, 0.02, 60) + np.random.default_rng(0).normal(0, 0.003, 60))
    for values, bound in ((falling, 0), (top - falling, top)):
        data = pd.DataFrame({name: values})
        model = fit(data, target=name, horizon=8)
        assert (numbers(model.predict(data))[-1] == bound).all()
    assert model.predict(1.2 * data)["forecast"].min() > 1.1 * top


def test_a_share_is_known_by_its_values_and_a_wave_or_a_change_is_none():
    rng, steps = np.random.default_rng(0), np.arange(200)
    noise = rng.normal(size=200)
    columns = {
        "calm near the top": 100 / (1 + np.exp(-3 * np.sin(steps / 9) - noise / 4)),
        "stops there": (90 + 5 * noise).round().clip(max=100),
        "wave": 75 + 20 * np.sin(steps / 4) + noise / 2,
        "grows": 30 * 1.0058**steps * (1 + noise / 100),
        "share price": steps / 3 + 20 + noise,
        "pct change": steps / 3 + 20 + noise,
    }
    bounds = Bounds.fit(np.column_stack(list(columns.values())), np.array([200]), list(columns))
    assert list(bounds.ceilings) == [100, 100, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "start", "stop"),
    [
        ("churn_pct", 0.2, 0.98),
        ("earnings_per_share", 0.2, 0.98),
        ("Budget used (%)", 40, 98),
        ("GDP (annual %)", 5, 0.2),
    ],
)
def test_what_is_no_part_of_a_whole_goes_on(name, start, stop):
    line = start + (stop - start) * np.arange(68) / 59
    data = pd.DataFrame({name: line[:60] + np.random.default_rng(0).normal(0, 0.003, 60)})
    forecast = fit(data, target=name, horizon=8).predict(data)["forecast"]
    assert_allclose(forecast, line[60:], atol=abs(stop - start) / 25)


def test_percent_signs_in_the_cells_show_a_percentage(tmp_path):
    path, values = tmp_path / "full.csv", np.linspace(40, 98, 60)
    pd.DataFrame({"full": [f"{value:.1f}%" for value in values]}).to_csv(path, index=False)
    model = fit(path, target="full", horizon=8)
    assert (numbers(model.predict(path))[-1] == 100).all()
    assert model.predict(path, allow_negative=True)["forecast"].max() > 103


def test_a_few_rows_give_a_forecast_with_wider_intervals(monkeypatch):
    sales = 100 + np.arange(6.0) + np.random.default_rng(0).normal(0, 0.3, 6)
    table = fit(sales, horizon=2).predict(sales)
    assert_allclose(table["forecast"], [106, 107], atol=1.5)
    monkeypatch.setattr(calibration, "ENOUGH_ALONE", 6)
    plain = fit(sales, horizon=2).predict(sales)
    assert_allclose(table["q0.9"] - table["q0.1"], 2**0.5 * (plain["q0.9"] - plain["q0.1"]), 0.01)
