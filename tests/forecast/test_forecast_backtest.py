import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, fit, hourly, numbers, shops
from numpy.testing import assert_allclose, assert_array_equal

from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.schedule import choose_period
from gatewise.tasks.forecast.settings import BacktestSettings


@pytest.fixture(scope="module")
def data():
    return hourly()


@pytest.fixture(scope="module")
def model(data):
    return fit(data, **LOAD, holdout=96)


def test_windows_cover_the_last_steps_once(data, model):
    backtest = model.backtest(data, last=40)
    assert list(backtest) == ["origin", "time", "actual", "forecast", "q0.1", "q0.9"]
    assert list(backtest["time"]) == list(data["time"][-40:])
    assert_array_equal(backtest["actual"], data["load"][-40:])


def test_stride_one_gives_every_whole_window(data, model):
    sizes = model.backtest(data, stride=1).groupby("origin").size()
    assert list(sizes) == [6] * (96 - 6 + 1)


def test_seen_steps_are_refused_or_marked(data, model):
    with pytest.raises(GatewiseError, match="--last 96 or less"):
        model.backtest(data, last=97)
    with pytest.raises(GatewiseError, match="--holdout"):
        model.evaluate(data[:500])
    assert (
        list(model.backtest(data, last=100, include_seen=True)["seen"]) == [True] * 4 + [False] * 96
    )


def test_seen_steps_are_found_in_an_undated_file_that_starts_elsewhere(data):
    load = data["load"].to_numpy()
    model = fit(load[100:500], horizon=6)
    for start in (0, 100, 300):
        assert_array_equal(model.backtest(load[start:])["actual"], load[500:])


def test_a_counter_tells_unseen_steps_in_a_later_file(data):
    data = data.assign(time=np.arange(600) + 1000)
    model = fit(data[:400], **LOAD)
    assert list(model.backtest(data[450:])["time"]) == list(range(1498, 1600))


def test_one_cutoff_serves_all_dated_series():
    data = shops({"a": 150, "b": 150})
    data = data[(data["shop"] == "a") | (data["time"] <= "2023-12-20")]
    model = fit(data, time="time", id="shop", target="sales", horizon=7, holdout=21)
    backtest = model.backtest(data).groupby("shop")["time"]
    assert list(backtest.min()) == [pd.Timestamp("2023-12-11")] * 2
    assert list(backtest.size()) == [21, 10]
    assert list(model.evaluate(data).tables["by_series"]["shop"]) == ["a", "b"]


def test_bids_close_at_a_local_time_before_the_day():
    data = hourly(700, start="2023-03-01", tz="Europe/Berlin")
    model = fit(data, **(LOAD | {"horizon": 24}), gap=13, timezone="Europe/Berlin", holdout=240)
    backtest = model.backtest(data, origin_at="10:00")
    assert set(backtest["origin"].dt.strftime("%H:%M")) == {"10:00"}
    first = backtest.groupby("origin")["time"].min()
    assert set(first - first.index) == {pd.Timedelta(hours=14)}
    with pytest.raises(GatewiseError, match="10:30"):
        model.backtest(data, origin_at="10:30")


def test_a_refit_is_a_model_trained_up_to_its_first_origin(data, model):
    plain, refitted = model.backtest(data), model.backtest(data, refit_every=48)
    assert_array_equal(numbers(refitted[:48]), numbers(plain[:48]))
    by_hand = type(model)(**model.settings.keywords()).fit(data[:-48], holdout=0).backtest(data)
    assert_allclose(numbers(refitted[48:]), numbers(by_hand), rtol=1e-6)


def test_scores_match_the_backtest_table(data, model):
    table, report = model.backtest(data), model.evaluate(data)
    error, load = table["forecast"] - table["actual"], data["load"]
    peaks = table.groupby(table["time"].dt.date)[["forecast", "actual"]].max()
    under = {q: table["actual"] - table[f"q{q}"] for q in (0.1, 0.9)}
    assert report.metrics == pytest.approx(
        {
            "mae": error.abs().mean(),
            "rmse": np.sqrt((error**2).mean()),
            "mape": 100 * (error / table["actual"]).abs().mean(),
            "mase": error.abs().mean() / load[:504].diff(24).abs().mean(),
            "bias": error.mean(),
            "coverage": table["actual"].between(table["q0.1"], table["q0.9"]).mean(),
            "pinball": np.mean([np.maximum(q * u, (q - 1) * u) for q, u in under.items()]),
            "peak_mae": (peaks["forecast"] - peaks["actual"]).abs().mean(),
        }
    )
    naive = min(load.diff(season)[504:].abs().mean() for season in (24, 168))
    assert report.baselines["seasonal naive"]["mae"] == pytest.approx(naive)
    assert_allclose(report.tables["by_step"]["mae"], error.abs().to_numpy().reshape(-1, 6).mean(0))


def test_a_refused_backtest_advises_only_what_would_pass(data):
    panel = pd.concat(
        [data.assign(id="a"), data.assign(id="b", load=data["load"].to_numpy()[::-1])]
    )
    model = fit(panel.groupby("id").head(500), id="id", time="time", target="load", horizon=6)
    for unseen, advice in (20, "--last 20 or less"), (0, "id=b: none .* Leave --last out"):
        seen = np.array([500, len(data) - unseen])
        asked = model.pipeline.source.read_all(panel), seen, model.pipeline.layout
        with pytest.raises(GatewiseError, match=advice):
            choose_period(*asked, BacktestSettings(last=30))
