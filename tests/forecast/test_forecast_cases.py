"""Mistakes that forecasting tools have made, one test each."""

import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, SHOPS, TINY, cut_at, fit, hourly, numbers, shops
from numpy.testing import assert_allclose, assert_array_equal

import gatewise
from gatewise.errors import GatewiseError

INPUTS = {"known": "temp,sky", "past": "wind", "holdout": 60}


@pytest.fixture(scope="module")
def data():
    return hourly()


@pytest.fixture(scope="module")
def model(data):
    return fit(data, **LOAD, **INPUTS)


def test_holdout_values_leave_no_trace_in_the_model_file(data, model, tmp_path):
    changed = data.copy()
    changed.loc[540:, ["load", "temp", "wind"]] *= -1000
    changed.loc[540:, "sky"] = "hail"
    model.save(tmp_path / "a.gw")
    fit(changed, **LOAD, **INPUTS).save(tmp_path / "b.gw")
    assert (tmp_path / "a.gw").read_bytes() == (tmp_path / "b.gw").read_bytes()


@pytest.mark.parametrize("options", [{}, {"freq": "2h", "holdout": 30}, {"stateful": True}])
def test_values_after_an_origin_do_not_change_its_forecast(data, options):
    data = data.copy()
    data.loc[560:567, "wind"] = np.nan
    data.loc[562:567, "load"] = np.nan
    model = fit(data, **(LOAD | INPUTS | options))
    changed = data.copy()
    changed.loc[564:, ["load", "wind"]] = -3 * changed.loc[564:, ["load", "wind"]]
    before, after = model.backtest(data, stride=1), model.backtest(changed, stride=1)
    early = before["origin"] < data["time"][564]
    assert_array_equal(numbers(before[early]), numbers(after[early]))
    assert not np.allclose(numbers(before[~early]), numbers(after[~early]))


@pytest.mark.parametrize(
    "options",
    [{}, {"gap": 3}, {"stateful": True}, {"head": "recursive"}, {"difference": 24, "log": True}],
)
def test_backtest_equals_predict_on_the_file_cut_at_its_origin(data, options):
    model = fit(data, **LOAD, **INPUTS, **options)
    backtest = model.backtest(data)
    origin = backtest["origin"].unique()[3]
    replayed, predicted = (
        backtest[backtest["origin"] == origin],
        model.predict(cut_at(data, origin)),
    )
    assert list(predicted["time"]) == list(replayed["time"])
    assert_allclose(numbers(predicted), numbers(replayed), rtol=1e-5)


def test_predictions_repeat_and_survive_saving(data, model, tmp_path):
    history = cut_at(data, data["time"][580])
    model.save(tmp_path / "m.gw")
    for again in (model, gatewise.load(tmp_path / "m.gw")):
        pd.testing.assert_frame_equal(
            again.predict(history), model.predict(history), check_exact=True
        )


def test_a_series_alone_gets_the_forecast_that_it_gets_in_a_batch():
    data = shops({"a": 260, "b": 260, "c": 250})
    model = fit(data, **SHOPS, lookback=28)
    together = model.predict(data).query("shop == 'b'")
    assert_allclose(numbers(model.predict(data.query("shop == 'b'"))), numbers(together), rtol=1e-5)


def test_a_ramp_goes_on_above_the_training_range():
    ramp = np.arange(1, 101)
    forecast = gatewise.Forecaster(horizon=5, members=1, max_steps=60).fit(ramp).predict(ramp)
    assert_allclose(forecast["forecast"], [101, 102, 103, 104, 105], atol=1)


@pytest.mark.parametrize("seed", [0, 1, 2, 9])
def test_a_random_walk_gets_no_claim_of_skill(seed):
    walk = np.random.default_rng(seed).normal(size=1500).cumsum()
    report = fit(walk, horizon=5, max_steps=30).report
    assert report.notes[0].startswith("No ")
    assert 0.85 < report["mae"] / report.baselines["last value"]["mae"] < 1.05


@pytest.mark.parametrize("value", [0.0, 0.1, -7e9])
def test_a_constant_series_gets_the_constant(value):
    data = hourly(200).assign(load=value, temp=3.0)
    forecast = fit(data, **LOAD, past="temp", whiten=True).predict(data)
    assert_allclose(numbers(forecast), value, rtol=1e-12)


@pytest.mark.parametrize("place", [100, 190, 199])
def test_zeros_with_one_spike_get_finite_forecasts(place):
    data = hourly(200).assign(load=0.0)
    data.loc[place, "load"] = 500.0
    forecast = numbers(fit(data, **LOAD).predict(data))
    assert np.isfinite(forecast).all()
    assert forecast.min() >= 0


def test_short_series_get_forecasts_and_are_named(caplog):
    data = shops({"long": 200, "short": 9, "single": 1})
    model = fit(data, **SHOPS, lookback=28)
    caplog.clear()
    forecast = model.predict(data)
    assert "shop=short; shop=single" in caplog.text
    assert_allclose(forecast.groupby("shop")["forecast"].mean(), [53, 106, 160], rtol=0.2)
    assert (forecast["q0.9"] > forecast["q0.1"]).all()


def test_a_new_id_gets_a_forecast_and_a_line(caplog):
    model = fit(shops({"a": 260, "b": 260}), **SHOPS, lookback=28)
    forecast = model.predict(shops({"a": 60, "b": 60, "new": 60})).query("shop == 'new'")
    assert "Not seen in training, so forecast from history alone: shop=new" in caplog.text
    assert_allclose(forecast["forecast"], [150] * 5 + [180] * 2, rtol=0.06)


def test_a_new_category_gets_a_forecast_and_a_line(data, model, caplog):
    forecast = model.predict(cut_at(data, data["time"][580]).assign(sky="hail"))
    assert '"sky" holds "hail", not seen in training' in caplog.text
    assert np.isfinite(numbers(forecast)).all()


def test_an_integer_target_is_a_number(data):
    data = data.assign(load=(data["load"] / 20).astype(int))
    forecast = fit(data, **LOAD).predict(data)["forecast"]
    assert (forecast != forecast.round()).all()


def test_the_daily_pattern_follows_the_local_clock_across_both_changes():
    time = pd.date_range("2023-02-20", "2023-11-05", freq="h", tz="Europe/Berlin")
    data = pd.DataFrame({"time": time.tz_localize(None), "load": 10.0 + 50 * (time.hour == 8)})
    model = fit(data, **(LOAD | {"horizon": 24}), timezone="Europe/Berlin", holdout=5500)
    backtest = model.backtest(data)
    assert list(backtest["time"]) == list(time[-5500:])
    assert_allclose(backtest["forecast"], backtest["actual"], atol=8)


def test_trading_days_get_no_weekends():
    days = pd.bdate_range("2022-01-03", "2023-03-30").delete([40, 100, 101, 300])
    data = pd.DataFrame({"time": days, "load": 50 + np.sin(np.arange(len(days)))})
    model = fit(data, **(LOAD | {"horizon": 3}), holdout=30)
    assert list(model.predict(data)["time"].dt.day_name()) == ["Friday", "Monday", "Tuesday"]
    assert list(model.backtest(data)["time"]) == list(days[-30:])


def test_gaps_keep_time_aligned_and_are_never_actuals(data, model):
    gappy = data.drop(index=range(550, 555))
    backtest = model.backtest(gappy)
    assert list(backtest["time"]) == list(data["time"][540:])
    assert list(np.flatnonzero(backtest["actual"].isna())) == [10, 11, 12, 13, 14]
    whole, holed = (model.predict(cut_at(frame, data["time"][580])) for frame in (data, gappy))
    assert list(holed["time"]) == list(whole["time"])
    assert_allclose(holed["forecast"], whole["forecast"], rtol=0.1)


def test_gaps_are_never_training_targets(data, model):
    gappy = data.assign(load=data["load"].where(data.index % 3 > 0))
    batch = model.batch(gappy[:401], rows=TINY["batch_size"])
    assert (batch.weight.sum(axis=1) <= 4).all()


def test_known_columns_that_stop_short_are_refused(data, model):
    with pytest.raises(GatewiseError, match=r'"temp".*2 of the 6.*27 00:00:00 to 2023-01-27 01:00'):
        model.predict(cut_at(data, data["time"][595]))
