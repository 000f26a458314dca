"""Kinds of series that need more than a median read off a long history. All are synthetic."""

import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, SHOPS, cut_at, fit, hourly, numbers, shops
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import gatewise
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.glitches import follow_shift
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.regression import WindowRegression
from gatewise.tasks.forecast.smoother import CANDIDATES, NOISE_HALF_LIFE, ROOT, TRUST, Smoother
from gatewise.tasks.forecast.training.examples import WindowExamples


def coverage(table):
    return table["actual"].between(table["q0.1"], table["q0.9"]).mean()


@pytest.mark.parametrize(("freq", "length", "season"), [("MS", 30, 12), ("W", 104, 52)])
def test_a_short_series_uses_its_season(freq, length, season):
    rng, steps, ratios = np.random.default_rng(0), np.arange(length + 12), []
    time = pd.date_range("2020", periods=len(steps), freq=freq)
    for shape in (
        np.sin(2 * np.pi * steps / season),
        *rng.normal(size=(2, season))[:, steps % season],
    ):
        sales = 200 + 0.3 * steps + 30 * shape + rng.normal(0, 4, len(steps))
        data = pd.DataFrame({"time": time, "y": sales})
        report = fit(data, time="time", target="y", horizon=12, holdout=12).evaluate(data)
        ratios.append(report["mae"] / report.baselines["seasonal naive"]["mae"])
    assert np.mean(ratios) < 1
    undated = fit(sales[:length], horizon=12)
    assert undated.pipeline.layout.seasons == (season,)
    assert gatewise.Forecaster(init_from=undated, max_steps=2).fit(sales).report


@pytest.mark.parametrize("length", [20, 9])
def test_the_smoother_equals_its_plain_twin(length):
    smoother, rng = Smoother.draw(20, 4, 3), np.random.default_rng(0)
    values = 30 + rng.normal(size=length).cumsum() + 3 * (np.arange(length) % 4)
    latest, steps = values[-1], np.append(np.arange(1 - length, 0), [1, 2, 3])
    roots = ROOT * latest * ((values[:-1] / latest) ** (1 / ROOT) - 1)
    stretching = (1 / ROOT - 1) * np.log(values / latest).sum()
    fits, changes = np.empty((2, CANDIDATES)), np.empty((2, CANDIDATES, 3))
    variances, recency = np.empty_like(changes), 0.5 ** (np.arange(length - 1) / NOISE_HALF_LIFE)
    for candidate, v in enumerate(smoother._change_variances()):
        both = (v[abs(steps), None] + v[abs(steps)] - v[abs(steps[:, None] - steps)]) / 2
        for form, x in enumerate([values[:-1] - latest, roots]):
            solved = np.linalg.solve(both[:-3, :-3], x)
            size = np.linalg.slogdet(both[:-3, :-3])[1] + len(x) * np.log(x @ solved)
            fits[form, candidate] = form * stretching - size / 2
            changes[form, candidate] = both[-3:, :-3] @ solved
            innovations = np.linalg.solve(np.linalg.cholesky(both[-4::-1, -4::-1]), x[::-1])
            left = both[-3:, -3:] - both[-3:, :-3] @ np.linalg.solve(both[:-3, :-3], both[:-3, -3:])
            variances[form, candidate] = (
                recency @ innovations**2 / (recency.sum() - 2) * left.diagonal()
            )
    say = np.exp(TRUST * (fits - fits.max()))
    plain, rooted = (np.average(c, axis=0, weights=w) for c, w in zip(changes, say, strict=True))
    forms = [latest + plain, latest * (1 + rooted / ROOT / latest) ** ROOT]
    window = np.pad(values, (20 - length, 0), constant_values=np.nan)[None]
    forecast, deviation = smoother.forecast(window, np.zeros((1, 1)))
    assert_allclose(forecast[0], np.average(forms, axis=0, weights=say.sum(axis=1)), rtol=1e-5)
    variances += (changes - np.array([plain, rooted])[:, None]) ** 2
    variances[1] *= (forms[1] / latest) ** (2 - 2 / ROOT)
    variances += (forms - forecast)[:, None] ** 2
    variance = np.average(variances, axis=(0, 1), weights=say)
    assert_allclose(deviation[0], variance**0.5 + 1 / length, rtol=1e-4)


def test_a_panel_teaches_the_smoother_its_kind_of_series_and_one_series_does_not():
    walks, zero = np.random.default_rng(0).normal(size=(800, 16)).cumsum(axis=1), np.zeros((400, 1))
    plain = Smoother.draw(10, 1, 6)
    alone, taught = (plain.fitted(walks[:400, :10], zero, series) for series in (1, 400))
    before, little, much = (
        abs(each.forecast(walks[400:, :10], zero)[0] - walks[400:, 10:]).mean()
        for each in (plain, alone, taught)
    )
    assert much < 0.99 * before
    assert little == pytest.approx(before, rel=0.01)


def test_the_regression_equals_its_plain_twin():
    """That is one Gaussian process, whose covariance has a term for the known columns."""
    model, rng = WindowRegression.start(40, (4, 12), 5), np.random.default_rng(0)
    known, steps = rng.normal(size=(2, 45)), np.arange(45)
    values = 0.3 * known[0, :40] + np.sin(steps[:40]) + rng.normal(0, 0.2, 40)
    centre = np.sort(values)[20]
    unit = model.proportions["spike"] * np.sort(abs(values - centre))[20]
    x = model.proportions["slope"] * (known - known[:, :40].mean(axis=1, keepdims=True))
    both = model._covariances(steps)[abs(steps[:, None] - steps)] + x.T @ x
    ahead = both[40:, :40] @ np.linalg.solve(both[:40, :40], np.arcsinh((values - centre) / unit))
    assert_allclose(model.forecast(values[None], known[None])[0], centre + unit * np.sinh(ahead))


def test_spikes_and_gaps_do_not_hide_a_known_columns_effect():
    data, rng = hourly(1100), np.random.default_rng(1)
    usual = data["load"][-240:].to_numpy(copy=True)
    data["load"] += np.where(rng.random(1100) < 0.02, 800, 0)
    data.loc[rng.random(1100) < 0.1, "load"] = np.nan
    model = fit(data, time="time", target="load", known="temp", horizon=24, holdout=240)
    assert abs(model.backtest(data)["forecast"] - usual).mean() < 4


@pytest.mark.parametrize(("freq", "season", "marks"), [("D", 7, (1, 0)), ("h", 24, ("yes", "no"))])
def test_a_rare_occasion_has_its_effect_though_no_recent_step_shows_it(freq, season, marks):
    steps = np.arange(45 * season)
    on = np.isin(steps // season, (3, 9, 15, 21, 44)) & (steps % season < 4)
    usual = 100 + 10 * np.sin(2 * np.pi * steps / season) + 60 * on
    data = pd.DataFrame(
        {
            "time": pd.date_range("2023-01-02", periods=len(steps), freq=freq),
            "y": usual + np.random.default_rng(0).normal(0, 2, len(steps)),
            "offer": np.where(on, *marks),
        }
    )
    model = fit(data, time="time", target="y", known="offer", horizon=season, holdout=season)
    assert_allclose(model.backtest(data)["forecast"], usual[-season:], atol=8)


def test_two_weeks_of_quarter_hours_show_the_weekend():
    time = pd.date_range("2023-03-10", periods=18 * 96, freq="15min")
    usual = 50 + 40 * ((time.hour >= 8) & (time.hour < 18) & (time.day_of_week < 5))
    data = pd.DataFrame({"time": time, "y": np.random.default_rng(0).normal(usual, 2)})
    model = fit(data, time="time", target="y", horizon=96, holdout=3 * 96)
    assert abs(model.backtest(data)["forecast"] - usual[-3 * 96 :]).mean() < 3


def test_a_short_series_does_not_take_its_clock_from_the_series_before_it():
    winter = hourly(start="2023-03-10", tz="Europe/Berlin").assign(site="a")
    model = fit(winter, **LOAD, id="site")
    late = hourly(10, start="2023-12-01", tz="Europe/Berlin").assign(site="b")
    together = model.predict(pd.concat([winter, late]))
    assert_allclose(numbers(together[-6:]), numbers(model.predict(late)), rtol=1e-5)


def test_what_an_evening_says_of_the_next_noon_is_learned_from_the_window():
    """Each day's peak follows the evening before: upwards in training, and later downwards."""
    rng, hour = np.random.default_rng(0), np.arange(24)
    evenings, sign = rng.normal(0, 10, (121, 1)), np.where(np.arange(120) < 80, 2, -2)[:, None]
    peaks = (30 + sign * evenings[:-1]) * np.exp(-(((hour - 12) / 3) ** 2))
    load = 100 + peaks + evenings[1:] * (hour >= 20) + rng.normal(0, 1, (120, 24))
    data = hourly(120 * 24).assign(load=load.ravel())
    model = fit(data, time="time", target="load", horizon=24, holdout=40 * 24)
    assert model.pipeline.layout.analogues == 27
    noons = model.backtest(data, last=10 * 24)[12::24]
    assert np.corrcoef(noons["forecast"], noons["actual"])[0, 1] > 0.8
    stream = model.stream()
    stream.step(data[:-25])
    expected = numbers(model.backtest(data, last=24))
    assert_allclose(numbers(stream.step(data[-25:-24])), expected, rtol=1e-5)


def test_growth_that_a_panel_has_lately_shared_goes_on():
    rng, time = np.random.default_rng(0), pd.date_range("2000", periods=68, freq="QS")
    growth = 1.02 ** (np.arange(68) - 48).clip(0)
    sales = rng.lognormal(4, 1, (150, 1)) * growth * rng.lognormal(0, 0.2, (150, 68))
    data = pd.DataFrame({"shop": np.arange(150).repeat(68), "time": np.tile(time, 150)})
    data["sales"] = sales.ravel()
    table = fit(data, **(SHOPS | {"horizon": 4}), holdout=4, max_steps=100).backtest(data)
    assert table["forecast"].sum() / table["actual"].sum() > 0.9


def test_sparse_counts_get_their_mean_and_true_quantiles():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-1.2, 0.7, (300, 1)), (300, 36))
    data = pd.DataFrame({"part": np.arange(300).repeat(36), "sold": counts.ravel()})
    model = fit(data, id="part", target="sold", horizon=6, holdout=6)
    table = model.backtest(data)
    assert model.settings.model.loss == "poisson"
    assert table["forecast"].sum() == pytest.approx(table["actual"].sum(), rel=0.1)
    assert (table["actual"] > table["q0.9"]).mean() == pytest.approx(0.1, abs=0.03)
    assert (table["actual"] < table["q0.1"]).mean() < 0.1
    assert model.report.headline == "rmse"


def test_the_count_loss_refuses_negative_values():
    with pytest.raises(GatewiseError, match="holds -1, and --loss poisson"):
        fit(np.arange(-1.0, 60), horizon=2, loss="poisson")


def test_a_turbine_is_still_in_a_calm_and_keeps_to_its_rating():
    rng = np.random.default_rng(0)
    speed = abs(7 + 40 * pd.Series(rng.normal(size=1800)).ewm(span=60).mean()[200:].to_numpy())
    power = (2.1 * speed**3 * rng.lognormal(0, 0.05, 1600) - 60).clip(0, 3600)
    data = hourly(1600).assign(load=power, wind=speed)
    table = fit(data, **LOAD, known="wind", holdout=500).backtest(data)
    assert table["forecast"][table["actual"] == 0].median() < 15
    assert (table["forecast"] - table["actual"]).abs().mean() < 0.1 * power.std()
    assert table["q0.9"].max() == 3600


def test_a_limit_lifts_once_the_series_has_passed_it():
    data = hourly().assign(load=lambda d: d["load"].clip(upper=145))
    model = fit(data, **(LOAD | {"horizon": 24}))
    assert numbers(model.predict(data)).max() == 145
    assert model.predict(data.assign(load=data["load"] + 50))["forecast"].max() > 180


def test_a_temperature_may_fall_below_zero():
    rng, hours = np.random.default_rng(0), np.arange(900)
    temperature = 14 + 7 * np.sin(hours / 40) + rng.normal(0, 0.1, 900)
    history = np.append(temperature, np.linspace(temperature[-1], 0.3, 40))
    assert fit(temperature, horizon=6, season=1).predict(history)["forecast"].iloc[-1] < -0.3


@pytest.fixture(scope="module")
def load():
    data = hourly(2000)
    data["load"] = 30 * (data["load"] - 2 * data["temp"])
    return data, fit(data[:1000], **LOAD)


@pytest.mark.parametrize(("factor", "bad"), [(0, [-1]), (0.5, [-1]), (0, [-2]), (0, [-2, -1])])
def test_a_bad_last_reading_is_named_and_does_not_carry_the_forecast(load, factor, bad):
    data, model = load[0][:1000], load[1]
    spoiled = data.copy()
    spoiled.loc[data.index[bad], "load"] *= factor
    clean, forecast = model.predict(data), model.predict(spoiled)
    assert_allclose(forecast["forecast"], clean["forecast"], rtol=0.02)
    assert not clean.attrs["warnings"]
    assert f'"load" is {spoiled["load"].iloc[bad[0]]:g} at 2023-02-12' in str(forecast.attrs)


@pytest.mark.parametrize(
    "options",
    [
        {"difference": 1},
        {"difference": 24},
        {"difference": 1, "log": True},
        {"stateful": True},
        {"past": "load"},
        {"head": "recursive"},
    ],
)
def test_a_bad_last_reading_is_mended_under_any_preparation(load, options):
    data = load[0][:1000]
    model = fit(data, **LOAD, **options, max_steps=30)
    clean = model.predict(data)
    for factor, bad in [(0, [999]), (0.5, [999]), (3, [999]), (0, [998]), (0, [998, 999])]:
        spoiled = data.copy()
        spoiled.loc[bad, "load"] *= factor
        forecast = model.predict(spoiled)
        assert_allclose(forecast["forecast"], clean["forecast"], rtol=0.03)
        assert "out of line" in str(forecast.attrs)


def test_a_lasting_change_of_level_is_believed(load):
    data, model = load[0][:1000].copy(), load[1]
    data.loc[994:, "load"] += 3000
    assert "out of line" not in str(model.predict(data).attrs)


@pytest.mark.parametrize("change", ["noise", "calm", "growth"])
def test_intervals_follow_the_recent_errors_and_the_level(load, change):
    data, model = load[0].copy(), load[1]
    later = data["load"][1000:]
    shape = 30 * (100 + 20 * np.sin(2 * np.pi * data["time"].dt.hour[1000:] / 24))
    data.loc[1000:, "load"] = {
        "noise": shape + 4 * (later - shape),
        "calm": shape + (later - shape) / 3,
        "growth": later * np.linspace(1, 2, 1000),
    }[change]
    assert 0.72 < coverage(model.backtest(data, last=750)) < 0.88


@pytest.mark.parametrize(("hours", "lasts"), [(4, True), (12, True), (12, False)])
def test_intervals_allow_for_a_leap_of_level_that_may_last_or_not(hours, lasts):
    data = hourly(24 * 30)
    model = fit(data, time="time", target="load", known="temp", horizon=24, holdout=24)
    data.loc[len(data) - 24 - hours : len(data) - (1 if lasts else 25), "load"] += 100
    past = model.backtest(data)
    assert past["actual"].between(past["q0.1"], past["q0.9"]).mean() > 0.7


def test_intervals_are_wider_in_the_hottest_hours():
    data = hourly(3000)
    heat = (data["temp"] - 17).clip(0)
    data["load"] += heat * np.random.default_rng(1).normal(3, 2, 3000)
    model = fit(data, **LOAD, known="temp", holdout=1200, hidden=16, max_steps=200, batch_size=48)
    table = model.backtest(data)
    widths = (table["q0.9"] - table["q0.1"]).groupby(heat[-1200:].to_numpy() > 2).mean()
    assert widths[True] > 1.5 * widths[False]


def test_backtest_predict_and_a_stream_adjust_intervals_alike(load):
    data, model = load[0][:1400].copy(), load[1]
    data.loc[1200:, "load"] += np.random.default_rng(1).normal(0, 100, 200)
    stream = model.stream()
    stream.step(data[:1393])
    expected = numbers(model.predict(data[:1394]))
    assert_allclose(numbers(model.backtest(data, last=6)), expected, rtol=1e-5)
    assert_allclose(numbers(stream.step(data[1393:1394])), expected, rtol=1e-5)


def test_closed_days_are_skipped_and_other_holidays_are_not():
    shut = ["2022-12-26", "2023-04-07", "2023-07-04", "2023-09-04", "2023-11-23"]
    days = pd.bdate_range("2022-12-01", "2024-10-10").difference(pd.to_datetime(shut))
    data = pd.DataFrame({"time": days, "load": 50 + np.sin(np.arange(len(days)))})
    model = fit(data[days < "2023-12-22"], **(LOAD | {"horizon": 3}), holidays="US")

    def ahead(until):
        return list(model.predict(data[days < until])["time"].dt.strftime("%m-%d"))

    assert ahead("2023-12-22") == ["12-22", "12-26", "12-27"]
    assert ahead("2024-03-28") == ["03-28", "04-01", "04-02"]  # Good Friday
    assert ahead("2024-10-11") == ["10-11", "10-14", "10-15"]  # Columbus Day


@pytest.mark.parametrize("known", [(), "offer"])
def test_a_series_that_stopped_is_named_and_left_out(known):
    data = shops({"a": 200, "b": 200, "gone": 200}).assign(offer=lambda d: d.index % 5)
    data = data[(data["shop"] != "gone") | (data["time"] < "2023-10-01")]
    forecast = fit(data, **SHOPS, known=known).predict(cut_at(data, "2023-12-24", ["sales"]))
    assert set(forecast["shop"]) == {"a", "b"}
    assert "stopped before the other series: shop=gone" in str(forecast.attrs)


def test_series_from_different_times_are_each_forecast():
    data = shops({"a": 100, "b": 100})
    data.loc[data["shop"] == "a", "time"] -= pd.Timedelta(days=364)
    assert set(fit(data, **SHOPS).predict(data)["shop"]) == {"a", "b"}


@pytest.fixture(scope="module")
def items():
    """Each kind of item has its level, and shop s2 sells twice as much as s1."""
    rng, time = np.random.default_rng(0), pd.date_range(end="2023-12-31", periods=60)
    data = pd.MultiIndex.from_product([["s1", "s2"], range(20), time]).to_frame(
        index=False, name=["shop", "item", "time"]
    )
    data["kind"] = np.where(data["item"] % 2, "large", "small")
    level = np.where(data["kind"] == "large", 500, 40) * np.where(data["shop"] == "s2", 2, 1)
    data["sales"] = level * rng.lognormal(0, 0.1, len(data))
    return data, fit(data, **(SHOPS | {"id": "shop,item"}), static="shop,kind")


@pytest.mark.parametrize("first", ["2023-12-01", "2024-01-01", "future"])
def test_a_new_item_is_forecast_from_its_attributes(items, first, tmp_path):
    data, model = items
    model.save(tmp_path / "m.gw")
    time = pd.date_range("2024-01-01" if first == "future" else first, "2024-01-07")
    new = pd.DataFrame({"shop": "s2", "item": 99, "time": time, "kind": "large"})
    given = {"data": data, "future": new} if first == "future" else {"data": pd.concat([data, new])}
    table = gatewise.load(tmp_path / "m.gw").predict(**given)
    own = table["item"].astype(int) == 99
    assert list(table["time"][own]) == list(time[-7:])
    assert_allclose(table["forecast"][own], 1000, rtol=0.25)
    assert (table["q0.9"] > table["q0.1"])[own].all()
    assert_allclose(numbers(table[~own]), numbers(model.predict(data)), rtol=1e-5)
    assert "attributes alone: shop=s2, item=99" in str(table.attrs)


@pytest.mark.parametrize("option", [{"log": True}, {"loss": "poisson"}])
def test_a_new_item_has_an_interval_of_a_sensible_width(items, option):
    model = fit(items[0], **(SHOPS | {"id": "shop,item"}), static="shop,kind", **option)
    new = {"shop": ["s2"], "item": 99, "time": pd.Timestamp("2024-01-01"), "kind": "large"}
    table = model.predict(pd.DataFrame(new).assign(sales=np.nan))
    assert (table["q0.9"] / table["forecast"]).between(1.1, 3).all()


@pytest.mark.parametrize("stateful", [False, True])
def test_a_target_that_a_series_lacks_is_named_and_left_out(stateful, tmp_path):
    data = shops({"a": 100, "b": 100})
    data["fuel"] = data["sales"].where(data["shop"] == "a")
    options = SHOPS | {"target": "sales,fuel", "lookback": 14, "holdout": 14}
    model = fit(data, **options, stateful=stateful)
    table = model.predict(data)
    assert "no values to forecast from: shop=b" in str(table.attrs)
    for each in (table, model.backtest(data), model.stream().step(data)):
        assert set(each["shop"] + " " + each["target"]) == {"a sales", "a fuel", "b sales"}
    assert np.isfinite(model.evaluate(data[data["shop"] == "b"])["mae"])
    model.plot(data, table, tmp_path / "forecast.png")


@pytest.fixture(scope="module")
def two_targets():
    data = shops({"a": 200}).assign(fuel=lambda d: 2 * d["sales"])
    return data, fit(data[:100], **(SHOPS | {"target": "sales,fuel", "lookback": 28}))


@pytest.mark.parametrize(
    ("silence", "every", "kept"),
    [(5, 1, True), (8, 1, False), (90, 1, False), (9, 10, True), (39, 10, False)],
)
def test_a_target_that_stopped_is_named_and_left_out(two_targets, silence, every, kept):
    data, model = two_targets
    age = 199 - silence - data.index
    data = data.assign(fuel=data["fuel"].where((age >= 0) & (age % every == 0)))
    data = pd.concat([data, data[-7:].assign(time=data["time"] + pd.Timedelta(days=7))])
    stream = model.stream()
    stream.step(data[:199])
    table = model.predict(data[:200])
    assert ('"fuel" where it stopped before the other targets' in str(table.attrs)) != kept
    for each in (table, model.backtest(data, last=7), stream.step(data[199:200])):
        assert set(each["target"]) == ({"sales", "fuel"} if kept else {"sales"})


def test_a_static_column_that_changes_is_refused(items):
    data = items[0].assign(kind=lambda d: d["kind"].where(d.index != 5, "huge"))
    with pytest.raises(GatewiseError, match='"kind" is both small and huge in shop=s1, item=0'):
        fit(data, **(SHOPS | {"id": "shop,item"}), static="kind")


def test_weights_decide_what_is_learned_and_are_not_needed_later():
    data = hourly(1200)
    spoiled = (data.index // 100 % 3 != 2) & (data.index < 1100)
    data["load"] += np.where(spoiled, -6, 6) * np.where(data["sky"] == "clear", 1, -1)
    data["load"] -= 2 * data["temp"]
    options = LOAD | {"known": "sky", "holdout": 48}
    plain = fit(data, **options).evaluate(data)
    weighted = fit(data.assign(trust=1.0 * ~spoiled), **options, weight="trust").evaluate(data)
    assert weighted["mae"] < 0.5 * plain["mae"]


def test_equal_weights_change_nothing():
    data = hourly(300).assign(trust=1.0)
    forecasts = (fit(data, **LOAD, weight=name).predict(data) for name in (None, "trust"))
    assert_array_equal(*map(numbers, forecasts))


@pytest.mark.parametrize(("value", "message"), [(-1, "holds -1"), (0, "is 0 on every")])
def test_weights_that_leave_nothing_to_learn_are_refused(value, message):
    with pytest.raises(GatewiseError, match=message):
        fit(hourly(300).assign(trust=value), **LOAD, weight="trust")


def test_a_smooth_series_goes_on_from_where_it_ends():
    """Inflation climbs for 16 years, and then falls by two thirds."""
    rates = np.interp(np.arange(112), [0, 24, 88, 96], [0.003, 0.004, 0.03, 0.01])
    prices = 30 * np.exp((rates + np.random.default_rng(0).normal(0, 0.002, 112)).cumsum())
    model = fit(prices, horizon=8, season=4, holdout=16, max_steps=40)
    past = model.backtest(prices, stride=1)
    errors = abs(past["forecast"] - past["actual"])
    change = np.diff(prices[-16:]).mean()
    assert errors[::8].mean() < change
    assert errors.mean() < 3 * change
    assert coverage(past) > 0.7


def test_a_small_data_sets_intervals_hold_the_smoothers_wherever_the_forecast_lies():
    prices = 500 + lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=90)).cumsum()
    model = fit(prices, horizon=8, season=1, max_steps=40)
    pipeline, origin = model.pipeline, Origins.at(np.array([89]), 1)
    inputs, _, scaling = pipeline.windows(pipeline.panel(pipeline.source.read(prices))).ahead(
        origin
    )
    smoothed = (scaling.mean + scaling.scale * inputs["references"][..., -1])[0, -1]
    reach = 1.28 * scaling.scale.item() * inputs["deviation"][0, -1, 0]
    model.network.members[0].output.bias.data[0] += 0.3
    last = model.predict(prices).iloc[-1]
    assert last["forecast"] > smoothed + reach / 10
    assert last["q0.1"] < smoothed - reach < smoothed + reach < last["q0.9"]


def test_the_smoothers_deviation_grows_with_a_lasting_slope():
    shocks = np.random.default_rng(0).normal(size=(300, 140))
    series = lfilter([1], [1, -0.8], shocks).cumsum(axis=1)[:, -68:]
    series /= series[:, :60].std(axis=1, keepdims=True)
    forecast, deviation = Smoother.draw(60, 1, 8).forecast(series[:, :60], np.full((300, 1), 1e3))
    assert 0.7 < (abs(forecast - series[:, 60:]) < 1.28 * deviation)[:, -1].mean() < 0.9


def with_heat(data, degrees):
    """The last day lies ahead, and is this much hotter than any hour before."""
    data = cut_at(data, data["time"].iloc[-25])
    data.loc[data.index[-24:], "temp"] = data["temp"].max() + degrees
    return data


@pytest.mark.parametrize("options", [{}, {"difference": 24}, {"head": "last"}])
def test_a_known_number_past_its_range_never_turns_the_forecast_back(options):
    data = hourly(24 * 30)
    # The last week is cool, so its own slope says that warmth lowers the load.
    data["temp"] += np.where(data.index < 24 * 20, 6, -5)
    data["load"] += 0.3 * (data["temp"] - 15) ** 2 - 2 * hourly(24 * 30)["temp"]
    model = fit(data, time="time", target="load", known="temp", horizon=24, **options)
    days = [model.predict(with_heat(data, degrees)) for degrees in (-10, 0, 5, 15, 80)]
    rises = np.diff([day["forecast"] for day in days], axis=0)
    if options:
        assert_array_equal(rises[1:], 0)
    else:
        assert (rises > 10).all()
    widths = [day["q0.9"] - day["q0.1"] for day in days]
    assert (np.diff([widths[1], *widths[3:]], axis=0) > 20).all()


def daily_errors(model, data):
    past = model.backtest(data)
    return abs(past["forecast"] - past["actual"]).groupby(past["origin"]).mean().to_numpy()


def test_a_long_heat_wave_is_counted_once_and_leaves_no_trace():
    data = hourly(24 * 30)
    data.loc[24 * 25 : 24 * 28 - 1, ["temp", "load"]] += [30, 60]
    model = fit(data, time="time", target="load", known="temp", horizon=24, holdout=24 * 5)
    assert (daily_errors(model, data) < 12).all()


@pytest.fixture(scope="module")
def weeks():
    data = hourly(24 * 40)
    data["load"] -= 15 * (data["time"].dt.day_of_week >= 5)
    return data, fit(data[: 24 * 28], time="time", target="load", known="temp", horizon=24)


def test_four_weeks_with_a_known_temperature_show_the_weekend(weeks):
    assert daily_errors(weeks[1], weeks[0]).max() < 4


@pytest.mark.parametrize(("factor", "amount"), [(1, 15), (1, -60), (1.3, 0)])
def test_a_shift_of_level_is_followed_once_it_outlasts_a_day(weeks, factor, amount):
    data, model = weeks[0].copy(), weeks[1]
    data.loc[24 * 29 - 6 :, "load"] = factor * data["load"] + amount
    assert (daily_errors(model, data) < 1.5 * daily_errors(*weeks[::-1]))[2:].all()
    stream, end, future = model.stream(), 24 * 39, data[["time", "temp"]]
    stream.step(data[: end - 1], future)
    streamed = stream.step(data[end - 1 : end], future)
    assert_allclose(numbers(streamed), numbers(model.backtest(data, last=24)), rtol=1e-5)


@pytest.mark.parametrize("days", [1, 2])
def test_a_shutdown_that_has_ended_is_no_shift_of_level(weeks, days):
    load, layout = weeks[0]["load"] - 2 * weeks[0]["temp"], weeks[1].pipeline.layout
    load[24 * 20 : 24 * (20 + days)] -= 60
    windows = sliding_window_view(load[24 * (6 + days) + 4 :], layout.shift_history)
    follow_shift(moved := windows.copy(), None, layout)
    assert_array_equal(moved[:, -168:], windows[:, -168:])


@pytest.mark.parametrize("weeks_given", [2, 4])
def test_a_trend_is_no_shift_of_level(weeks, weeks_given):
    load, layout = weeks[0]["load"] - 2 * weeks[0]["temp"], weeks[1].pipeline.layout
    windows = sliding_window_view(load + 0.2 * load.index, layout.shift_history)[::5].copy()
    windows[:, : -168 * weeks_given] = np.nan
    follow_shift(moved := windows.copy(), None, layout)
    assert_array_equal(moved, windows)


@pytest.mark.parametrize("days", [[37], [21, 22, 36, 37]])
def test_a_closure_of_a_day_or_like_one_that_passed_is_no_shift_of_level(weeks, days):
    load, layout = weeks[0]["load"] - 2 * weeks[0]["temp"], weeks[1].pipeline.layout
    load[(load.index // 24).isin(days)] -= 30
    windows = sliding_window_view(load[: 24 * 38], layout.shift_history)[-24:]
    follow_shift(moved := windows.copy(), None, layout)
    assert_array_equal(moved, windows)


@pytest.mark.parametrize(("hours", "weeks_given"), [(3, 4), (30, 4), (30, 2)])
def test_an_outage_does_not_come_back_beside_a_known_temperature(weeks, hours, weeks_given):
    data, model, end = weeks[0].copy(), weeks[1], 24 * 31 + 15
    data.loc[end - hours : end - 1, "load"] = 0
    for origin in end + np.array([4, 24 * 5 + 12, 24 * 6 + 12]):
        given = cut_at(data[origin - 168 * weeks_given : origin + 24], data["time"][origin - 1])
        errors = model.predict(given)["forecast"] - data["load"].to_numpy()[origin : origin + 24]
        assert abs(errors).max() < 8


@pytest.fixture(scope="module")
def load_alone():
    data = hourly(24 * 84)
    data["load"] -= 2 * data["temp"] + 15 * (data["time"].dt.day_of_week >= 5)
    return data, fit(data[: 24 * 63], time="time", target="load", horizon=24)


@pytest.mark.parametrize(("days", "factor"), [(1, 1.6), (2, 0), (7, 0.6)])
def test_an_episode_that_has_ended_does_not_come_back(load_alone, days, factor):
    data, model, end = load_alone[0].copy(), load_alone[1], 24 * 73
    data.loc[end - 24 * days : end - 1, "load"] *= factor
    for hours in (2, 24, 24 * 5, 24 * 6):
        forecast = model.predict(data[: end + hours])
        actual = data["load"].to_numpy()[end + hours :][:24]
        assert abs(forecast["forecast"] - actual).mean() < 5
        assert "out of line" not in str(forecast.attrs)


def test_weekends_do_not_hide_a_leap_of_level(load_alone):
    data, model = load_alone[0][: 24 * 74 + 12].copy(), load_alone[1]
    data.loc[24 * 73 :, "load"] += 40
    assert coverage(model.backtest(data, last=24)) > 0.7


@pytest.mark.parametrize("days", [400, 110])
def test_a_daily_series_with_a_known_price_follows_a_shift_of_level(days):
    data = shops({"a": days}).assign(price=np.random.default_rng(1).normal(10, 1, days))
    data["sales"] -= 3 * data["price"]
    model = fit(data[:-50], **SHOPS, known="price")
    data.loc[days - 42 :, "sales"] += 20
    past = model.backtest(data, last=35)
    assert abs(past["forecast"] - past["actual"]).mean() < 2


def test_training_on_keeps_the_effect_past_the_first_range(weeks, tmp_path):
    data, model = weeks[0].copy(), weeks[1]
    data.loc[24 * 30 : 24 * 31, ["temp", "load"]] += [30, 60]
    model.save(tmp_path / "first.gw")
    later = gatewise.Forecaster(init_from=tmp_path / "first.gw", max_steps=2).fit(data)
    mild, hot = (later.predict(with_heat(data, less))["forecast"].mean() for less in (-20, 0))
    assert hot - mild > 20


def test_training_on_does_not_learn_the_effect_past_the_range_a_second_time(weeks):
    data, pipeline, day = weeks[0].copy(), weeks[1].pipeline, 24 * 30
    data.loc[day : day + 23, ["temp", "load"]] += [20, 40]
    panel, origin = pipeline.panel(pipeline.source.read(data)), Origins.at(np.array([day - 1]), 1)
    batch = WindowExamples(pipeline, panel, np.array([0]), np.array([len(data)])).batch(origin)
    windows, perfect = pipeline.windows(panel), np.asarray(batch.target)[..., None]
    restored = windows.restore(perfect, origin, windows.scaled(origin)[1])
    assert_allclose(restored.ravel(), data["load"][day : day + 24], rtol=1e-5)


@pytest.mark.parametrize(("freq", "season", "log"), [("h", 24, False), ("MS", 12, True)])
def test_intervals_hold_for_a_series_of_a_few_rows(freq, season, log):
    rng, steps = np.random.default_rng(0), np.arange(15 * season)
    shapes = np.sin(2 * np.pi * (steps / season + rng.random((70, 1))))
    values = np.exp(rng.normal(5, 1, (70, 1)) + 0.2 * shapes + rng.normal(0, 0.03, shapes.shape))
    time = pd.date_range("2001", periods=len(steps), freq=freq)
    data = pd.DataFrame(values.T, time).rename_axis("time").reset_index().melt("time", None, "id")
    settings = {"time": "time", "id": "id", "target": "value", "horizon": 6, "log": log}
    model = fit(data[data["id"] < 10], **settings)
    for rows in (1, 3, 6):
        young = data[(data["id"] >= 10) & (data["time"] >= time[-6 - rows])]
        assert 0.72 < coverage(model.backtest(young, last=6, include_seen=True)) < 0.92


def heating(effect, freq="MS", season=12, length=96, series=1):
    """Degree days follow the season, and so does whatever part of the use they do not drive."""
    rng, steps = np.random.default_rng(0), np.tile(np.arange(length), series)
    winter = 250 + 230 * np.cos(2 * np.pi * steps / season)
    days = winter + rng.normal(0, 40, len(steps))
    oil = (40_000 + effect * days + (300 - effect) * winter) * rng.normal(1, 0.05, len(steps))
    time = pd.date_range("2015", periods=length, freq=freq)[steps]
    site = np.repeat(np.arange(series), length)
    other = winter + rng.normal(0, 40, len(steps))
    return pd.DataFrame({"time": time, "site": site, "oil": oil, "days": days, "other": other})


HEATING = {"time": "time", "id": "site", "target": "oil", "horizon": 4, "members": 1}


@pytest.mark.parametrize(
    ("effect", "shape"),
    [(300, ()), (-200, ()), (300, ("QS", 4, 48)), (200, ("W", 52, 156)), (200, ("MS", 12, 48, 4))],
)
def test_a_short_series_follows_a_known_number_that_shares_its_season(effect, shape):
    data = heating(effect, *shape)
    model = gatewise.Forecaster(**HEATING, known="days,other").fit(data, max_steps=2)
    ahead = data["time"] > data["time"].iloc[-5]
    data.loc[ahead, "oil"] = np.nan
    milder = data.assign(days=data["days"] - 20 * ahead)
    change = model.predict(milder)["forecast"] - model.predict(data)["forecast"]
    assert change.mean() == pytest.approx(-20 * effect, rel=0.25)
    assert model.pipeline.columns.occasional == (0,)


def promoted(name, size, offset=0, lift=0.3, days=307):
    rng = np.random.default_rng(ord(name))
    data = pd.DataFrame({"shop": name, "time": pd.date_range("2022", periods=days), "kind": "a"})
    data["sale"] = 1.0 * (rng.random(days) < 0.1)
    data.loc[days - 7 :, "sale"] = [0, 0, 1, 0, 0, 1, 0]
    return data.assign(sales=offset + size * (rng.normal(1, 0.03, days) + lift * data["sale"]))


@pytest.fixture(scope="module")
def promotions():
    data = pd.concat([promoted(name, 80 + 10 * n)[:-7] for n, name in enumerate("abcde")])
    return fit(data, **SHOPS, known="sale", static="kind")


def lift_of(table):
    return table["forecast"].iloc[[2, 5]].mean() - table["forecast"].median()


@pytest.mark.parametrize(
    ("size", "offset", "lift"),
    [(100, 0, 0.3), (1e5, 0, 0.3), (100, 5000, 0.3), (100, -110, 0.3), (100, 0, 0)],
)
def test_a_known_column_has_its_effect_on_a_new_id_of_any_size(promotions, size, offset, lift):
    past = promotions.backtest(promoted("n", size, offset, lift), last=7)
    assert lift_of(past) / size == pytest.approx(lift, abs=0.06)


@pytest.mark.parametrize("days", [0, 3])
def test_a_known_column_has_its_effect_on_a_new_item(promotions, days):
    data = promoted("n", 100)[-7 - days :]
    table = promotions.predict(cut_at(data, pd.Timestamp("2022-10-27"), ["sales"]))
    assert lift_of(table) == pytest.approx(30, abs=8)


def test_a_young_id_s_interval_is_not_widened_for_an_effect_that_it_is_given():
    data = pd.concat([promoted(name, 100, lift=0) for name in "abn"], ignore_index=True)
    data["sale"] = 1.0 * (np.random.default_rng(0).random(len(data)) < 0.3)
    data["sales"] += 60 * data["sale"]
    model = fit(data[data["shop"] != "n"], **SHOPS, known="sale")
    table = model.predict(cut_at(data[-8:], pd.Timestamp("2022-10-27"), ["sales"]))
    assert data["sales"][-7:].between(*table[["q0.1", "q0.9"]].to_numpy().T).all()
    assert (table["q0.9"] - table["q0.1"]).mean() < 100


def test_a_bad_reading_does_not_swell_the_effect_on_a_new_id(promotions):
    data = promoted("n", 100, -110)
    data.loc[299, "sales"] = 4321
    assert 15 < lift_of(promotions.backtest(data, last=7)) < 45


def test_every_way_to_forecast_a_new_id_gives_the_same_effect(promotions, tmp_path):
    data = promoted("n", 1000)
    past, given = promotions.backtest(data, last=7), cut_at(data, data["time"][299], ["sales"])
    gatewise.export(promotions, tmp_path / "m.onnx")
    for model in promotions, gatewise.runtime.load(tmp_path / "m.onnx"):
        assert_allclose(numbers(model.predict(given)), numbers(past), rtol=1e-4)
    stream = promotions.stream()
    stream.step(cut_at(data, data["time"][298], ["sales"]))
    assert_allclose(numbers(stream.step(given[299:])), numbers(past), rtol=1e-4)
    parts = promotions.explain(given)
    assert_allclose(parts.groupby("time")["contribution"].sum(), past["forecast"], rtol=1e-4)
    sale = parts.query("input == 'sale'")["contribution"].to_numpy()
    assert sale[2] - sale[1] == pytest.approx(300, abs=60)
