"""Explanations of synthetic series, whose effects are known."""

import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, cut_at, fit, hourly, shops

import gatewise
from gatewise.tasks.forecast.explaining import explanation


def by_input(table):
    keys = list(table.columns[:-2])
    wide = table.pivot(index=keys, columns="input", values="contribution")
    return wide.loc[table.set_index(keys).index.unique()]


def error(found, true):
    return np.abs(np.asarray(found) - np.asarray(true)).mean() / np.abs(true).mean()


@pytest.fixture(scope="module")
def known_effects():
    """The temperature has a daily cycle of its own, which is not the calendar's."""
    data = hourly(1200)
    angle = 2 * np.pi * data["time"].dt.hour / 24
    data["temp"] += 4 * np.cos(angle)
    data["sale"] = 1.0 * (np.random.default_rng(1).random(len(data)) < 0.3)
    data["load"] += 8 * np.cos(angle) + 15 * data["sale"]
    model = fit(data[:-24], **LOAD | {"horizon": 24}, known="temp,sale,wind")
    return model, cut_at(data, data["time"].iloc[-25], ["load"]), 20 * np.sin(angle)


def test_known_effects_are_recovered_within_a_tenth(known_effects):
    model, data, calendar = known_effects
    table = model.explain(data)
    found, temp = by_input(table), 2 * (data["temp"][-24:] - data["temp"][:-24].mean())
    assert list(table) == ["time", "input", "contribution"]
    assert error(found["temp"], temp) < 0.1
    assert error(found["sale"], 15 * data["sale"][-24:]) < 0.1
    assert error(found["calendar"], calendar[-24:]) < 0.1
    assert found["wind"].abs().mean() < 0.05 * temp.abs().mean()
    assert found["history"].abs().mean() < 0.2 * temp.abs().mean()
    assert '"sale" against 0' in table.attrs["notes"][-1]


def test_a_new_level_belongs_to_the_history(known_effects):
    model, data, _ = known_effects
    raised = data.assign(load=data["load"] + 30 * (data.index >= len(data) - 24 - 48))
    change = by_input(model.explain(raised)) - by_input(model.explain(data))
    assert error(change["history"], np.full(24, 30)) < 0.1


def test_a_shorter_horizon_needs_only_its_own_rows(known_effects):
    model, data, _ = known_effects
    found = by_input(model.explain(data[:-20], horizon=4))
    np.testing.assert_allclose(found.sum(axis=1), model.predict(data[:-20], horizon=4)["forecast"])
    assert error(found["temp"], by_input(model.explain(data))["temp"][:4]) < 0.1


def test_an_onnx_file_and_a_future_file_give_the_same(known_effects, tmp_path):
    model, data, _ = known_effects
    gatewise.export(model, tmp_path / "load.onnx")
    exported = gatewise.runtime.load(tmp_path / "load.onnx")
    found = exported.explain(data[:-24], future=data[-24:].drop(columns="load"))
    pd.testing.assert_frame_equal(found, model.explain(data), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"log": True, "whiten": True, "gap": 2, "holidays": "DE", "static": "input"},
        {"head": "attention", "difference": 1, "target": "load,wind", "past": "wind"},
        {"head": "recursive", "cell": "event-lstm", "events": "alarm", "downtime": "off"},
        {"stateful": True, "past": "wind", "difference": 24},
    ],
    ids=["log", "targets", "events", "stateful"],
)
def test_with_every_input_present_the_answer_is_the_forecast(options, monkeypatch):
    """The history takes what is left, so the sum alone would hide a wrong answer."""
    lengths = {"a": 400, "b": 330}
    data = pd.concat(hourly(400, seed=n)[-n:].assign(input=name) for name, n in lengths.items())
    data = data.assign(alarm=1.0 * (data["wind"] > 6), off=1 * (data.index == 370))
    model = fit(data, **LOAD | {"id": "input", "known": "temp,sky", "max_steps": 2} | options)
    data["temp"] = data["temp"].mask((data.index > 250) & (data.index < 375))
    data = pd.concat([data, data[data["input"] == "b"][-20:].assign(input="short")])
    data = cut_at(data, data["time"].iloc[-9])
    whole, contributions = [], explanation.contributions

    def spy(parts, steps, answer):
        whole.append(answer(np.arange(len(parts)), np.ones((len(parts), parts[0]), bool)))
        return contributions(parts, steps, answer)

    monkeypatch.setattr(explanation, "contributions", spy)
    table, forecast = model.explain(data), model.predict(data)["forecast"]
    np.testing.assert_allclose(whole[0].ravel(), forecast, rtol=1e-4)
    np.testing.assert_allclose(by_input(table).sum(axis=1, skipna=False), forecast, rtol=1e-12)
    assert table.columns[0] == "input_id"


def test_an_attribute_explains_a_new_item():
    data = shops(dict.fromkeys("abcdefgh", 60))
    data["base"] = data["shop"].map(ord) - ord("a") + 1
    model = fit(data, id="shop", time="time", target="sales", static="base", horizon=7)
    new = pd.DataFrame({"shop": ["z"], "time": [pd.Timestamp("2024-01-01")], "base": [8]})
    found = by_input(model.explain(pd.concat([data, new])))
    assert (found.loc["z", "base (column)"] > 100).all()
    assert (found.loc["z", "history"] == 0).all()
    assert (found.loc["h", "base (column)"].abs() < 10).all()


def test_a_flag_that_repeats_the_calendar_is_counted_once():
    data = shops({"a": 210}).assign(weekend=lambda rows: 1 * (rows["time"].dt.day_of_week >= 5))
    model = fit(data[:-7], time="time", target="sales", known="weekend", horizon=7)
    found = by_input(model.explain(cut_at(data, data["time"].iloc[-8], ["sales"])))
    both = found["weekend"] + found["calendar"]
    assert both[-2:].mean() - both[:5].mean() == pytest.approx(10, abs=1)


def test_a_past_input_is_not_credited_with_what_the_target_already_shows():
    """The network stands in for one that has learned the rule, and reads the level through it."""
    data = hourly()
    data["load"] = 100 + 8 * data["wind"].shift(2)
    model = fit(data, **LOAD | {"horizon": 2}, past="wind", head="last", max_steps=1)
    pipeline, wind = model.pipeline, data["wind"]
    history = data["load"].to_numpy()[-48:]
    scale = np.hypot(history.std(), pipeline.columns.window_std[0, 0]) / np.sqrt(2)

    def network(inputs):
        steps = inputs["history"].reshape(len(inputs["history"]), -1, 3)
        effect = 8 * steps[..., 2] * pipeline.columns.past.scaler.scale / scale
        forecast = steps[:, -1:, 0] - effect[:, -3:-2] + effect[:, -2:]
        return np.stack([forecast, 0 * forecast + 1, 0 * forecast + 1], axis=-1)[:, None]

    found = by_input(model.with_runner(network).explain(data))
    np.testing.assert_allclose(found["wind"], 8 * (wind[-2:] - wind.mean()), rtol=0.02)
