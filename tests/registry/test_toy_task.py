"""A task in one folder, registered in one line, gets everything that the built-in ones get."""

import numpy as np
import pandas as pd
import pytest

import gatewise
from gatewise.cli import main
from gatewise.registry import TASKS
from gatewise.runtime.server.protocol import Request
from gatewise.runtime.server.service import Service
from gatewise.settings.export import ServeSettings

QUICK = {"valid": "valid.csv", "hidden": 8, "max_steps": 60, "learning_rate": 0.05}


@pytest.fixture(autouse=True)
def _with_the_toy_task(monkeypatch, tmp_path):
    monkeypatch.setitem(TASKS, "toy", "toy_task:TASK")
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("train", "valid")):
        x = pd.Series(np.random.default_rng(seed).normal(size=60))
        pd.DataFrame({"x": 5 * x, "y": x.shift(fill_value=0)}).to_csv(f"{name}.csv", index=False)


def test_it_trains_saves_exports_streams_and_serves(capsys):
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in QUICK.items())
    assert main(f"train toy train.csv {flags} -o toy.gw".split()) == 0
    model = gatewise.load("toy.gw")
    assert model.report["mae"] < model.report.baselines["zero"]["mae"] / 2
    assert [model.evaluate(name).learned for name in ("train.csv", "valid.csv")] == [60, 0]
    expected = model.predict("valid.csv")["prediction"]

    for line in (
        "predict toy.gw valid.csv --encoding utf-8",
        "evaluate toy.gw valid.csv --encoding utf-8",
        "diagnose toy.gw valid.csv --encoding utf-8",
        "export toy.gw -o t.onnx",
    ):
        assert main(line.split()) == 0, capsys.readouterr().err
    shipped, x = gatewise.runtime.load("t.onnx"), pd.read_csv("valid.csv")["x"].to_numpy()
    stream, service = shipped.stream(), Service(shipped, ServeSettings(), 0)
    streamed = pd.concat([stream.step(x[:7]), stream.step(x[7:])])
    served, _ = service.answer(Request({"x": x}, None, None, False, False, None, False), 0.0)
    for table in (shipped.predict("valid.csv"), streamed, served):
        np.testing.assert_allclose(table["prediction"], expected, atol=1e-5)


def test_it_is_compared_and_tuned():
    models = "lstm,linear,transformer"
    comparison = gatewise.compare(
        "toy", "train.csv", models=models, seeds=1, isolate=False, **QUICK
    )
    assert [each.failure for each in comparison.standings] == [None] * 4
    assert comparison.standings[-1].name == "zero"
    tuning = gatewise.tune("toy", "train.csv", trials=2, **QUICK)
    assert tuning.metric == "hit_rate"
    assert tuning.score >= tuning.first_score


def test_it_is_tuned_by_the_validation_loss():
    quick = QUICK | {"max_steps": 5, "cell": "lstm"}
    tuning = gatewise.tune("toy", "train.csv", trials=2, metric="valid_loss", **quick)
    assert tuning.trials == {"complete": 2}
    assert tuning.score <= tuning.first_score
