import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, cut_at, fit, hourly, numbers, shops
from numpy.testing import assert_allclose, assert_array_equal

import gatewise
import gatewise.runtime

PAST = {"past": "wind,orders", "holdout": 240}
HIDDEN = ("load", "wind", "orders")


def following(lead, hours=1200):
    """The orders add a deviation of 12 to the load, whose own noise is 1."""
    data, orders = hourly(hours), np.random.default_rng(1).normal(20, 4, hours)
    return data.assign(
        orders=orders, load=data["load"] - 2 * data["temp"] + 3 * np.roll(orders, lead)
    )


def leads_of(model):
    columns = model.pipeline.columns
    return {columns.covariates[lead.column]: lead.lags[0] for lead in columns.leads}


@pytest.fixture(scope="module")
def data():
    return following(4)


@pytest.fixture(scope="module")
def model(data):
    return fit(data, **LOAD, **PAST)


def errors_by_step(model, data):
    table = model.backtest(data)
    return (table["forecast"] - table["actual"]).abs().to_numpy().reshape(-1, 6).mean(axis=0)


def test_a_lead_is_learned_for_the_steps_that_it_covers(model, data):
    assert leads_of(model) == {"orders": 4}
    assert '"orders" leads "load" by 4 steps.' in model.notes
    errors = errors_by_step(model, data)
    assert errors[:4].max() < 2
    assert 7 < errors[4:].mean() < 12


@pytest.mark.parametrize("settings", [{}, {"difference": 1}, {"stateful": True}])
def test_backtest_predict_and_a_stream_agree_on_a_lead_beyond_the_horizon(settings):
    data = following(30)
    model = fit(data, **LOAD, **PAST, **settings, quantiles=())
    assert errors_by_step(model, data).mean() < 3
    expected, stream = numbers(model.backtest(data, last=6)), model.stream()
    stream.step(data[:-7])
    assert_allclose(numbers(stream.step(data[-7:-6])), expected, rtol=1e-5)
    assert_allclose(numbers(model.predict(data[:-6])), expected, rtol=1e-5)


def test_past_values_after_the_origin_change_nothing(model, data):
    changed = data.assign(orders=data["orders"] + 9 * (data.index >= len(data) - 6))
    expected = numbers(model.backtest(data, last=6))
    assert_array_equal(numbers(model.backtest(changed, last=6)), expected)
    for hidden in (HIDDEN, ("load",)):
        given = cut_at(changed, data["time"].iloc[-7], hidden)
        assert_allclose(numbers(model.predict(given)), expected, rtol=1e-5)


def test_a_lead_is_saved_exported_and_explained(model, data, tmp_path):
    model.save(tmp_path / "m.gw")
    gatewise.export(model, tmp_path / "m.onnx")
    for other in (gatewise.load(tmp_path / "m.gw"), gatewise.runtime.load(tmp_path / "m.onnx")):
        assert_allclose(numbers(other.predict(data)), numbers(model.predict(data)), rtol=1e-5)
    found = model.explain(data).query("input == 'orders'")["contribution"]
    assert_allclose(found[:4], 3 * (data["orders"][-4:] - data["orders"].mean()), atol=1.5)


def test_a_jump_that_the_column_foretold_is_no_bad_reading(model, data):
    flood = data.copy()
    flood.loc[len(data) - 5, "orders"] += 100
    flood.loc[len(data) - 1, "load"] += 300
    assert not [line for line in model.predict(flood).attrs["warnings"] if "reading" in line]


def test_series_of_any_size_follow_their_own_orders_before_and_after_an_update():
    data = shops(dict.fromkeys("abcd", 300))
    size = data["shop"].map({"a": 1, "b": 30, "c": 1000, "d": 5})
    orders = np.random.default_rng(1).normal(20, 4, len(data))
    data = data.assign(
        orders=size * orders, sales=size * (data["sales"] / 4 + 3 * np.roll(orders, 7))
    )
    early = data[data["time"] < "2023-10-01"]
    roles = {"id": "shop", "time": "time", "target": "sales", "past": "orders"}
    model = fit(early[early["shop"] != "d"], **roles, horizon=7)
    for _ in range(2):
        table = model.backtest(data, last=28)
        errors = (table["forecast"] - table["actual"]).abs().groupby(table["shop"]).mean()
        assert (errors / [1, 30, 1000, 5]).max() < 2
        if model.update_report is None:
            model.update(data[data["time"] < "2023-12-01"])


def test_no_lead_is_found_in_a_shared_cycle_a_copy_or_the_rows_after_training():
    data, rng = following(4), np.random.default_rng(2)
    load = hourly(1200)["load"]
    past = {
        "orders": data["orders"],
        "temp": data["temp"],
        "cycle": np.sin(2 * np.pi * (data.index + 3) / 24) + rng.normal(0, 0.1, 1200),
        "walk": rng.normal(size=1200).cumsum(),
        "mean": load.rolling(5).mean(),
        "late": load.shift(2),
        "flat": 1.0,
    }
    data = pd.DataFrame({"time": data["time"], "load": load[:800].combine_first(data["load"])})
    model = fit(data.assign(**past), **LOAD, past=list(past), valid_size=400, max_steps=1)
    assert leads_of(model) == {}
