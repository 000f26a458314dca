import numpy as np
import pandas as pd
import pytest
import torch
from forecast_samples import LOAD, cut_at, fit, hourly, numbers, shops
from numpy.testing import assert_allclose, assert_array_equal

import gatewise
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.layout import detect_seasons

VARIANTS = {
    "last": {"head": "last", "hidden": (8, 4)},
    "mean": {"head": "mean", "known": "temp,sky"},
    "attention": {"head": "attention", "loss": "huber"},
    "recursive": {"head": "recursive", "reset_every": 2, "warm_up": 5, "past": "wind,sky"},
    "stateful": {"stateful": True, "cell": "gru", "hidden": (8, 4), "known": "temp"},
    "prepared": {"known": "temp", "past": "wind", "whiten": True, "affine": True, "clamp": 5},
    "events": {"cell": "event-lstm", "events": "wind,temp", "known": "temp"},
    "targets": {"target": "load,wind", "past": "wind", "members": 2, "loss": "mse"},
    "long": {"horizon": 50, "gap": 3, "lookback": 31, "segment": 4, "quantiles": ()},
}


@pytest.fixture(scope="module")
def data():
    return hourly()


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_trains_and_reloads(name, data, tmp_path):
    model = fit(data, **(LOAD | VARIANTS[name]))
    model.save(tmp_path / "m.gw")
    history = cut_at(data, data["time"][500])
    forecast = model.predict(history)
    assert_array_equal(
        numbers(gatewise.load(tmp_path / "m.gw").predict(history)), numbers(forecast)
    )
    assert 50 < forecast["forecast"][0] < 200
    real, probe = (
        model.batch(data, 3).inputs,
        model.pipeline.probe(3, model.pipeline.layout.segments),
    )
    assert {k: (x.shape, x.dtype) for k, x in real.items()} == {
        k: (x.shape, x.dtype) for k, x in probe.items()
    }


def test_a_known_column_is_learned_and_the_interval_covers():
    data = hourly(2500)
    model = fit(data, **LOAD, known="temp", holdout=600, hidden=16, max_steps=250, batch_size=32)
    report = model.evaluate(data)
    assert report["mae"] < 0.3 * report.baselines["seasonal naive"]["mae"]
    assert 0.7 < report["coverage"] < 0.9
    assert report.notes[0].startswith("The model has skill")


def test_eight_years_of_months_are_enough_to_beat_the_seasonal_naive_forecast():
    ratios = []
    for seed in range(4):
        rng, months = np.random.default_rng(seed), np.arange(108)
        sales = 200 + months + 15 * rng.normal(size=12)[months % 12] + rng.normal(0, 4, 108)
        report = fit(sales, horizon=12, season=12, holdout=12).evaluate(sales)
        ratios.append(report["mae"] / report.baselines["seasonal naive"]["mae"])
    assert np.mean(ratios) < 0.7


def test_a_memory_reset_forgets_all_but_the_warm_up(data):
    model = fit(data, **LOAD, head="recursive", reset_every=3, warm_up=2)
    calls = []
    encoder = model.network.members[0].encoder
    encoder.register_forward_pre_hook(lambda _, args: calls.append(args))
    model.predict(data)
    assert [args[0].shape[1] for args in calls] == [48, 1, 1, 2, 1, 1]
    assert calls[3][1] is None
    assert torch.equal(calls[3][0][:, :1], calls[2][0])


def test_a_stateful_model_steps_to_the_result_of_the_whole_history(data):
    model = fit(data, **LOAD, stateful=True, difference=1)
    pipeline = model.pipeline
    _, memory = pipeline.advance(data[:500], model.runner)
    for end in range(501, 504):
        recent = data[end - pipeline.history_steps : end]
        forecasts, memory = pipeline.advance(recent, model.runner, memory, fresh=1)
        stepped = forecasts.table()
    assert_allclose(numbers(stepped), numbers(model.predict(data[:503])), rtol=1e-5)


@pytest.mark.parametrize("stateful", [False, True])
def test_nothing_before_downtime_reaches_a_forecast(data, stateful):
    data = data.assign(down=data.index.isin([200, 580, 581]))
    model = fit(data, **LOAD, past="wind", downtime="down", stateful=stateful, holdout=30)
    changed = data.copy()
    changed.loc[:581, ["load", "wind"]] *= 2
    assert_array_equal(numbers(model.predict(changed)), numbers(model.predict(data)))
    assert model.backtest(data)["actual"].isna().sum() == 2


@pytest.mark.parametrize(
    "options", [{"log": True}, {"log": True, "difference": 1}, {"difference": 12}]
)
def test_log_and_differences_are_undone(options):
    months = np.arange(132)
    sales = 1000 * 1.004**months * (1 + 0.2 * np.sin(2 * np.pi * months / 12))
    forecast = fit(sales[:120], horizon=12, season=12, **options).predict(sales[:120])
    assert_allclose(forecast["forecast"], sales[120:], rtol=0.03)


def test_a_series_that_was_never_negative_stops_at_zero(caplog):
    caplog.set_level("INFO")
    falling = np.arange(100.0, 0, -1)
    model = fit(falling, horizon=5)
    assert numbers(model.predict(falling)).min() == 0
    assert "--allow-negative" in caplog.text
    assert model.predict(falling, allow_negative=True)["forecast"].min() < -2
    assert model.predict(falling - 2)["forecast"].max() < 0
    assert fit(falling, horizon=5, allow_negative=True).predict(falling)["forecast"].min() < -2


def test_quantiles_never_cross_and_are_calibrated_at_each_step():
    rng, quantiles = np.random.default_rng(0), (0.05, 0.25, 0.5, 0.6, 0.95)
    outputs = np.concatenate([np.zeros((8000, 3, 1)), rng.uniform(1, 2, (8000, 3, 6))], axis=-1)
    outputs[..., 1:4].sort()
    outputs[..., 4:].sort()
    actual = rng.normal(size=(8000, 3)) * [1, 3, 9]
    stretch = intervals.calibrate(outputs[:4000], actual[:4000], quantiles)
    bounds = intervals.with_quantiles(outputs[4000:], stretch, quantiles)[..., 1:]
    assert (np.diff(bounds) >= 0).all()
    assert_allclose((actual[4000:, :, None] <= bounds).mean(axis=0), [quantiles] * 3, atol=0.03)


def test_the_future_may_come_in_a_file_of_its_own(data):
    model = fit(data, **LOAD, known="temp,sky")
    weather = data.loc[550:, ["time", "sky", "temp"]]
    apart = model.predict(data[:580], future=weather)
    pd.testing.assert_frame_equal(apart, model.predict(cut_at(data, data["time"][579])))
    with pytest.raises(GatewiseError, match='"temp"'):
        model.predict(data[:580], future=weather[:33])


def test_one_future_file_serves_every_series():
    data = shops({"a": 100, "b": 100})
    data["offer"] = data["time"].dt.day % 5
    model = fit(data, time="time", id="shop", target="sales", known="offer", horizon=3)
    past, offers = data[data["time"] < "2023-12-29"], data[["time", "offer"]].drop_duplicates()
    expected = model.predict(cut_at(data, "2023-12-28", hidden=["sales"]))
    pd.testing.assert_frame_equal(model.predict(past, future=offers), expected)


def test_holidays_are_a_known_input():
    data = shops({"a": 400})
    model = fit(data, time="time", target="sales", horizon=3, holidays="de-by")
    panel = model.pipeline.panel(model.pipeline.source.read(data))
    marked = panel.grid.clock.times(panel.grid.steps())[panel.covariates[:, 0] > 0]
    assert {"2023-01-06", "2023-10-03", "2024-01-01"} <= set(marked.strftime("%Y-%m-%d"))
    assert len(model.predict(data)) == 3
    with pytest.raises(GatewiseError, match=r"DE has .*BY"):
        fit(data, time="time", target="sales", horizon=3, holidays="DE-XX")


@pytest.mark.parametrize(
    ("periods", "expected"), [((), ()), ((12,), (12,)), ((50,), (50,)), ((24, 168), (24, 168))]
)
def test_seasons_are_found_in_the_data(periods, expected):
    rng, steps = np.random.default_rng(1), np.arange(2000)
    shapes = [
        rng.normal(size=period)[steps % period] / 2**rank for rank, period in enumerate(periods)
    ]
    assert detect_seasons([sum(shapes) + 0.01 * steps + rng.normal(0, 0.3, 2000)]) == expected


def test_an_input_far_outside_its_training_range_is_named(data, caplog):
    model = fit(data, **LOAD, past="wind")
    model.predict(data)
    assert "far outside" not in caplog.text
    model.predict(data.assign(wind=1000 * data["wind"]))
    assert '"wind" reaches' in caplog.text


def test_training_goes_on_from_a_model(data):
    first = fit(data[:400], **LOAD)
    second = gatewise.Forecaster(init_from=first, max_steps=4, holdout=50).fit(data)
    assert len(second.backtest(data)) == 50
