import gc
import json
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from doctor_samples import problems

import gatewise
from gatewise.cli import main

QUICK = {"hidden": 16, "max_steps": 40, "batch_size": 16}
FORECAST = {**QUICK, "members": 1, "target": "y", "horizon": 4}
RANDOM = np.random.default_rng(0).standard_normal((1200, 3))


def load():
    weather = pd.Series(RANDOM[:, 0]).ewm(span=6).mean()
    y = 20 + 5 * np.sin(np.arange(1200) * np.pi / 6) + 8 * weather + RANDOM[:, 1] / 4
    return pd.DataFrame({"y": y, "weather": weather})


def runs():
    level = np.repeat(RANDOM[:120, 2], 10)
    columns = {"a": level + RANDOM[:, 0], "b": RANDOM[:, 1], "run": np.arange(1200) // 10}
    return pd.DataFrame({**columns, "y": level, "état": np.where(level > 0, "haut", "bas")})


def test_the_command_writes_a_report_and_json(tmp_path, capsys):
    data, model, report = (tmp_path / name for name in ("load.csv", "load.gw", "report.html"))
    load().to_csv(data, index=False)
    gatewise.Forecaster(**FORECAST, known="weather", holdout=200).fit(
        data, output=model, max_steps=80
    )
    assert main(["diagnose", str(model), str(data), "-o", str(report), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [each for each in result["findings"] if each["severity"] != "info"] == []
    assert result["score"]["value"] == pytest.approx(
        gatewise.load(model).evaluate(data)["mae"], 1e-4
    )
    assert [each["name"] for each in result["inputs"]] == ["y", "weather"]
    page = report.read_text(encoding="utf-8")
    for title in ("Forecast against actual", "Error by horizon", "Gradient norm by layer"):
        assert title in page
    assert "members.0.encoder.layers.0<" not in page.partition("Forecast against actual")[0]
    before = data.read_bytes()
    assert main(["diagnose", str(model), str(data), "-o", str(data)]) == 1
    assert data.read_bytes() == before


@pytest.mark.parametrize(
    ("code", "data", "settings"),
    [
        ("target-leak", load().assign(copy=lambda f: f.y * 1000), {"known": "weather,copy"}),
        ("target-leak", load().assign(next=lambda f: f.y.shift(-2)), {"past": "next"}),
        ("flat-forecast", pd.DataFrame({"y": RANDOM[:, 0]}), {}),
        ("learning-rate-high", load(), {"learning_rate": 3}),
        ("forget-collapse", load(), {"cell_options": {"forget_bias": -8}}),
    ],
)
def test_faults_of_a_forecaster(code, data, settings):
    model = gatewise.Forecaster(**FORECAST, **settings).fit(data)
    assert problems(model.diagnose(data))[0] == code


@pytest.mark.parametrize(
    ("role", "make"),
    [
        ("known", lambda y: np.exp(y / 3)),
        ("known", lambda y: y * (1 + RANDOM[:, 2] / 40)),
        ("known", lambda y: y.diff()),
        ("known", lambda y: y.rolling(24).mean().round(3)),
        ("known", lambda y: y.shift(2)),
        ("past", lambda y: y.rolling(5, center=True).mean()),
    ],
)
def test_a_column_made_from_the_targets_future_leaks(role, make):
    data = load().assign(made=lambda f: make(f.y))
    model = gatewise.Forecaster(**FORECAST, **{role: "made"}).fit(data)
    first = model.diagnose(data).problems[0]
    assert (first.code, first.severity) == ("target-leak", "warning")
    assert first.advice.lower().endswith(f'train again without "made" in --{role}.')
    assert any(each.startswith("target-leak") for each in model.warnings)


def test_columns_that_follow_the_target_fairly_are_not_accused():
    cycle = 5 * np.sin(np.arange(1200) * np.pi / 6)
    data = pd.DataFrame({"y": 20 + cycle + RANDOM[:, 0] / 10, "plan": cycle})
    data = data.assign(lagged=data.y.shift(12), mean=data.y.rolling(5).mean(), twin=2 * data.y)
    model = gatewise.Forecaster(**FORECAST, known="plan,lagged", past="mean,twin").fit(data)
    assert "target-leak" not in [each.code for each in model.diagnose(data).findings]


@pytest.mark.parametrize("name", ["driver", "copy"])
def test_a_seasonal_targets_driver_is_told_from_its_noisy_copy(name):
    driver = 320 + 230 * np.cos(np.arange(96) * np.pi / 6) + 40 * RANDOM[:96, 0]
    y = driver * (1 + 0.06 * RANDOM[:96, 1])
    data = pd.DataFrame({"y": y, "driver": driver, "copy": y * (1 + 0.06 * RANDOM[:96, 2])})
    model = gatewise.Forecaster(**FORECAST, known=name, season=1).fit(data)
    assert any(each.startswith("target-leak") for each in model.warnings) == (name == "copy")


@pytest.mark.parametrize("name", ["driver", "logarithm"])
def test_on_very_short_series_only_an_exact_copy_is_a_leak(name):
    month, shop = np.tile(np.arange(10), 60), np.arange(60).repeat(10)
    driver = 320 + 230 * np.cos(month * np.pi / 6) + 40 * RANDOM[month, 0]
    y = (1 + shop / 20) * driver * (1 + 0.02 * RANDOM[:600, 1])
    data = pd.DataFrame({"shop": shop, "y": y, "driver": driver, "logarithm": np.log(y)})
    short = {"target": "y", "id": "shop", "horizon": 1, "hidden": 4, "max_steps": 2, "members": 1}
    model = gatewise.Forecaster(**short, known=name).fit(data)
    leaks = [each for each in model.diagnose(data).findings if each.code == "target-leak"]
    assert bool(leaks) == (name == "logarithm")


def test_a_close_column_leaks_only_if_the_forecast_leans_on_it():
    honest, leaking = (load().assign(other=x) for x in (RANDOM[:, 2], load().y + RANDOM[:, 2] / 4))
    for trained_on, leaks in ((honest.assign(other=20 + 5 * honest.other), False), (leaking, True)):
        # The decoder regresses each window on its known columns, so it would find the leak anew.
        head = "decoder" if leaks else "last"
        model = gatewise.Forecaster(**FORECAST, known="other", head=head).fit(trained_on)
        (found,) = [each for each in model.diagnose(leaking).findings if each.code == "target-leak"]
        assert found.severity == ("warning" if leaks else "info")
        assert ("Delayed by 12 steps" if leaks else "hardly leans") in found.evidence
        assert found.fix.startswith("Check that its values are known in time")


def test_sparse_counts_forecast_as_zero():
    data = pd.DataFrame({"y": np.random.default_rng(0).poisson(0.25, 1200)})
    findings = gatewise.Forecaster(**FORECAST, loss="mae").fit(data).diagnose(data).problems
    assert "most values are zero" in findings[0].title
    assert {each.command for each in findings} == {"--loss mse"}
    cured = gatewise.Forecaster(**FORECAST, loss="mse").fit(data)
    assert cured.predict(data)["forecast"].mean() == pytest.approx(0.25, abs=0.12)
    assert not any("--loss" in each.fix for each in cured.diagnose(data).findings)


def test_differences_are_not_offered_for_a_random_walk():
    data = pd.DataFrame({"y": RANDOM[:, 0].cumsum()})
    first = gatewise.Forecaster(**FORECAST).fit(data).diagnose(data).findings[0]
    assert (first.code, first.command) == ("lagged-forecast", "")


def test_a_crash_of_the_diagnosis_is_among_the_models_warnings(monkeypatch):
    def crash(*_):
        raise IndexError("no such gate")

    monkeypatch.setattr("gatewise.doctor.recorder.findings_of", crash)
    model = gatewise.Forecaster(**FORECAST | {"max_steps": 2}).fit(load())
    assert any("not been checked. IndexError: no such gate" in each for each in model.warnings)


@pytest.mark.parametrize("settings", [{"head": "recursive"}, {"stateful": True}])
def test_other_kinds_of_forecaster(settings):
    model = gatewise.Forecaster(**FORECAST | {"max_steps": 2}, **settings, known="weather")
    diagnosis = model.fit(load()).diagnose(load())
    assert not problems(diagnosis)
    assert [each.name for each in diagnosis.inputs] == ["y", "weather"]
    assert 'class="strip"' in diagnosis.html()


def test_training_prints_its_warnings(tmp_path, capsys):
    runs().assign(twice=lambda f: 2 * f.a).drop(columns="y").to_csv(
        tmp_path / "runs.csv", index=False
    )
    flags = "--label état --id run --hidden 16 --max-steps 40".split()
    assert (
        main(["train", "classify", str(tmp_path / "runs.csv"), *flags, "-o", f"{tmp_path}/m.gw"])
        == 0
    )
    (line,) = [each for each in capsys.readouterr().err.splitlines() if "collinear" in each]
    assert line.startswith("Warning: collinear-inputs")
    assert line.endswith("--exclude twice")


def test_a_classifier_and_data_in_other_units():
    data = runs().drop(columns="y")
    model = gatewise.Classifier(**QUICK, label="état", id="run").fit(data)
    healthy = model.diagnose(data)
    assert not problems(healthy)
    assert healthy.to_dict()["score"]["where"] == "on validation data"
    assert "Confusion matrix" in healthy.html()
    first = model.diagnose(data.assign(b=data.b * 1000)).findings[0]
    assert (first.code, first.title) == ("unscaled-input", '"b" is not scaled')


def test_a_known_column_in_another_unit_is_found_though_the_network_never_reads_it():
    data = pd.DataFrame(RANDOM[:300], columns=["load", "heat", "wind"])
    model = gatewise.Forecaster(target="load", known="heat", horizon=2, members=1, max_steps=2)
    first = model.fit(data).diagnose(data.assign(heat=data.heat * 1000)).findings[0]
    assert (first.code, first.title) == ("unscaled-input", '"heat" is not scaled')


def test_a_regressor_that_learns_noise_by_heart():
    x, y = RANDOM.reshape(120, 10, 3), np.random.default_rng(1).standard_normal(120)
    settings = {"max_steps": 200, "patience": 0, "learning_rate": 0.01, "dropout": 0, "noise": 0}
    diagnosis = gatewise.Regressor(**QUICK | settings).fit(x, y).diagnose(x, y)
    assert problems(diagnosis)[0] == "overfit"
    assert "no-skill" in problems(diagnosis)
    assert "Predicted against actual" in diagnosis.html()


def test_a_detector_that_stopped_in_time_is_not_warned_of_overfitting():
    data = pd.DataFrame(RANDOM, columns=list("abc"))
    model = gatewise.Detector(max_steps=2).fit(data)
    history, curve = model.history[0], [(10, 0.5, 0.5), (20, 0.4, 0.6), (30, 0.2, 0.8)]
    history.records[:] = [
        replace(history.records[-1], step=step, loss=loss, valid_loss=valid)
        for step, loss, valid in curve
    ]
    for stopped_early, severity in ((True, "info"), (False, "warning")):
        history.stopped_early = stopped_early
        found = {each.code: each.severity for each in model.diagnose(data).findings}
        assert found["overfit"] == severity


@pytest.mark.parametrize("task", ["classify", "tag", "generate"])
def test_text_is_shown_token_by_token(task, tmp_path):
    words = [["good", "bad"][n % 2] for n in range(40)]
    text = {
        "classify": "text,label\n" + "".join(f"a {w} café {n},{w}\n" for n, w in enumerate(words)),
        "tag": "".join(
            f"1\t{w}\t_\tADJ{'	_' * 6}\n2\tcafé\t_\tNOUN{'	_' * 6}\n\n" for w in words
        ),
        "generate": " café ".join(words),
    }[task]
    data = tmp_path / {"classify": "t.csv", "tag": "t.conllu", "generate": "t.txt"}[task]
    data.write_text(text, encoding="cp850")
    model, report, reading = tmp_path / "m.gw", tmp_path / "r.html", ["--encoding", "cp850"]
    flags = "--hidden 16 --max-steps 5" + " --text text --label label" * (task == "classify")
    assert main(["train", task, str(data), *flags.split(), *reading, "-o", str(model)]) == 0
    assert main(["diagnose", str(model), str(data), *reading, "-o", str(report)]) == 0
    page = report.read_text(encoding="utf-8")
    assert "é</span>" in page
    assert "No problems found" in page


def test_a_model_that_was_trained_and_diagnosed_is_freed():
    model = gatewise.Regressor(**QUICK, target="y", id="run").fit(runs().drop(columns="état"))
    model.diagnose(runs())
    alive = weakref.ref(model.network)
    del model
    gc.collect()
    assert alive() is None
