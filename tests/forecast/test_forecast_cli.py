import json

import pandas as pd
import pytest
from forecast_samples import cut_at, hourly

from gatewise.cli import main

TRAIN = "--time time --target load --horizon 6 --hidden 8 --members 1 --max-steps 8"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = hourly()
    cut_at(data, data["time"][593]).to_csv("load.csv", index=False)
    return tmp_path


def run(line):
    return main(line.split())


def test_train_predict_backtest_and_evaluate(folder, capsys):
    assert run(f"train forecast load.csv {TRAIN} --known temp --holdout 48 -o m.gw") == 0
    assert "seasonal naive" in capsys.readouterr().out
    assert run("predict m.gw load.csv -o next.csv --plot next.png") == 0
    assert list(pd.read_csv("next.csv")) == ["time", "forecast", "q0.1", "q0.9"]
    assert run("backtest m.gw load.csv -o past.csv --plot past.png") == 0
    assert '"temp" stand in as known' in capsys.readouterr().out
    for name in ("next.png", "past.png"):
        assert (folder / name).read_bytes().startswith(b"\x89PNG")
    assert run("evaluate m.gw load.csv --json") == 0
    past = pd.read_csv("past.csv")
    mae = (past["forecast"] - past["actual"]).abs().mean()
    assert json.loads(capsys.readouterr().out)["metrics"]["mae"] == pytest.approx(mae)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--known tmp", '"temp"'),
        ("--known load", "--target and again in --known"),
        ("--target sky", "not a number"),
        ("--lookback 610", "too few rows"),
        ("--holdout 600", "too few rows"),
        ("--lookback 999999999", "limit"),
        ("--quantiles 90", "--quantiles"),
        ("--events wind", "--cell event-lstm"),
        ("--reset-every 3", "--head recursive"),
        ("--holidays Atlantis", "not a known place"),
        ("--downtime sky", "--downtime"),
    ],
)
def test_bad_input_gets_a_message_and_harms_no_model(options, message, folder, capsys):
    (folder / "m.gw").write_text("an earlier model")
    assert run(f"train forecast load.csv {TRAIN} {options} -o m.gw") != 0
    assert message in capsys.readouterr().err
    assert (folder / "m.gw").read_text() == "an earlier model"
