"""A forecaster's scores stand beside the best simple rule, on steps that it has not learned."""

import json

import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, SHOPS, fit, hourly, shops
from numpy.testing import assert_allclose

import gatewise
from gatewise.artifact import Artifact
from gatewise.errors import GatewiseError


@pytest.mark.parametrize("noise", ["normal", "exponential"])
@pytest.mark.parametrize(("loss", "headline"), [("mae", "mae"), ("mse", "rmse")])
def test_white_noise_shows_no_skill_by_the_loss_asked_for(noise, loss, headline):
    values = getattr(np.random.default_rng(0), noise)(size=1500) + 10
    model = fit(values, horizon=5, loss=loss, holdout=400, max_steps=20)
    for report in (model.report, model.evaluate(values)):
        assert report.headline == headline
        assert report.verdict.startswith("No ")
        assert headline.upper() in report.verdict
        assert report[headline] < 0.9 * report.baselines["last value"][headline]
    error = np.abs(values[1100:] - values[:1100].mean()).mean()
    assert report.baselines["mean"]["mae"] == pytest.approx(error)


def test_sparse_sales_forecast_as_zero_show_no_skill_and_a_bias():
    sales = np.random.default_rng(0).poisson(0.15, (40, 60)).astype(float)
    data = pd.DataFrame({"part": np.repeat(np.arange(40), 60), "sales": sales.ravel()})
    model = fit(data, id="part", target="sales", horizon=6, holdout=12, loss="mae")
    nothing = model.with_runner(lambda inputs: np.full_like(model.runner(inputs), -100.0))
    report = nothing.evaluate(data)
    assert report.baselines["zero"]["mae"] == pytest.approx(sales[:, -12:].mean())
    assert report.verdict.startswith("No skill")
    assert any("add up to 0% of the actual total" in line for line in report.warnings)


@pytest.mark.parametrize("history", [800, 50])
def test_a_curve_through_a_known_column_is_a_baseline(history):
    rng = np.random.default_rng(0)
    speed = rng.weibull(2, 1400) * 8
    data = pd.DataFrame({"time": np.arange(1400), "speed": speed})
    data["power"] = (speed**3).clip(27, 1500) + rng.normal(0, 5, 1400)
    model = fit(
        data, time="time", target="power", known="speed", horizon=6, holdout=600, head="last"
    )
    report = model.evaluate(data[800 - history :])
    assert report.baselines["fit on known"]["mae"] < 0.1 * report.baselines["median"]["mae"]
    assert '"fit on known"' in report.verdict
    assert report.verdict.startswith("No skill")


def test_no_baseline_reads_past_its_origin():
    data = hourly()
    model = fit(data[:100], **LOAD, known="temp,sky", gap=2)
    changed = data.assign(load=data["load"].where(data.index < 400, 2 * data["load"]))
    before, after = model.replay(data), model.replay(changed)
    early = before.forecasts.origins.rows < 400
    for name, values in before.scores.baselines.items():
        if name != "seasonal naive":  # whose season is picked on the scored steps
            assert_allclose(after.scores.baselines[name][early], values[early])


def test_coverage_is_given_only_on_steps_that_did_not_set_the_intervals():
    model = fit(hourly(), **LOAD, holdout=60)
    assert "coverage" not in model.report.summary()
    assert "coverage" in model.evaluate(hourly()).metrics


def test_series_that_end_before_the_holdout_are_named():
    data = shops({"a": 150, "b": 150, "c": 150})
    data = data[(data["shop"] == "a") | (data["time"] <= "2023-10-01")]
    model = fit(data, **SHOPS, holdout=21)
    for report in (model.report, model.evaluate(data)):
        (line,) = (each for each in report.notes if "Scored 1 of 3 series" in each)
        assert "shop=b; shop=c" in line
    assert line in report.warnings


@pytest.mark.parametrize("time", ["time", "none"])
def test_going_on_from_a_model_validates_only_on_later_steps(time, tmp_path):
    data = hourly()
    fit(data[:570], **LOAD | {"time": time}).save(tmp_path / "m.gw")
    parent = gatewise.load(tmp_path / "m.gw")
    child = gatewise.Forecaster(init_from=parent, max_steps=4, refit=False).fit(data)
    assert child.report.title == "Validation: the last 30 steps"
    windows = [data["load"][row : row + 6] - data["load"][row - 1] for row in range(570, 600)]
    assert child.report.baselines["last value"]["mae"] == pytest.approx(
        pd.concat(windows).abs().mean()
    )

    stretch = parent.pipeline.stretch.copy()
    again = gatewise.Forecaster(init_from=parent, max_steps=4).fit(data[:570])
    assert again.report is None
    assert any("no score" in line for line in again.warnings)
    assert_allclose(parent.pipeline.stretch, stretch)


def test_a_series_under_another_id_is_still_learned():
    data = shops({"a": 150, "b": 150}).drop(columns="time")
    model = fit(data, id="shop", target="sales", horizon=7, holdout=20)
    renamed = data.assign(shop=data["shop"].str.upper())
    assert model.backtest(renamed).groupby("shop").size().tolist() == [20, 20]
    child = gatewise.Forecaster(init_from=model, max_steps=4, holdout=0).fit(renamed)
    assert child.report.title == "Validation: the last 20 steps"
    with pytest.raises(GatewiseError, match="none of its steps"):
        child.evaluate(renamed)
    assert child.evaluate(renamed, include_seen=True).verdict is None


def moved(data, hours):
    return data.assign(time=data["time"] + pd.Timedelta(hours=hours))


@pytest.mark.parametrize(("hours", "unit"), [(3, 1), (200, 1), (9000, 1), (200, 1.8), (9000, 1.8)])
def test_a_series_moved_to_later_dates_is_still_learned(hours, unit):
    data = hourly()
    model = fit(data[:500], **LOAD)
    later = moved(data, hours).assign(load=unit * data["load"])
    assert model.backtest(later)["time"].tolist() == later["time"][500:].tolist()
    with pytest.raises(GatewiseError, match="none of its steps"):
        model.evaluate(later[:500])


@pytest.mark.parametrize("kind", ["wave", "sine", "saw", "growth", "revised", "week filled in"])
def test_new_steps_that_resemble_learned_ones_are_new(kind):
    data, steps = hourly(), np.arange(600)
    regular = {"wave": steps % 24.0, "sine": np.sin(np.pi * steps / 25), "saw": steps % 260.0}
    data["load"] = (regular | {"growth": steps**1.5}).get(kind, data["load"])
    model = fit(data[:300], **LOAD)
    if kind == "revised":
        data.loc[299, "load"] += 1
    if kind == "week filled in":
        data.loc[540:579, "load"] = data["load"][100:140].to_numpy()
    assert len(model.backtest(data)) == 300


def test_the_model_file_holds_no_value_of_a_series(tmp_path):
    values = np.random.default_rng(0).integers(10**6, 10**7, 300)
    fit(values, horizon=3).save(tmp_path / "m.gw")
    stored = json.dumps(Artifact.read(tmp_path / "m.gw").pipeline)
    assert not any(f"{value}." in stored for value in values[-8:])
