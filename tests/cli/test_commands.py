import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gatewise
from gatewise.cli import main
from gatewise.registry import TASKS, settings_of
from gatewise.settings.fields import flag

TRAIN = "train classify runs.csv --label state --id run --hidden 4 --max-steps 10"


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = np.repeat(np.arange(20), 5)
    x = np.random.default_rng(0).normal(size=(2, 100))
    frame = pd.DataFrame({"run": run, "a": x[0], "b": x[1], "state": np.where(run % 2, "01", "=2")})
    frame.to_csv("runs.csv", index=False)


def run(line):
    return main(line.split())


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from gatewise.cli import main; main(['--help']); "
        "main(['train', 'classify', '--help']); "
        "sys.exit(sorted({'torch', 'numpy', 'pandas'} & set(sys.modules)) or None)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("task", TASKS)
def test_every_setting_is_a_flag(task, capsys):
    assert run(f"train {task} --help") == 0
    shown = capsys.readouterr().out
    declared = settings_of(task).declared().keys()
    assert {name for name in declared if flag(name) not in shown} == declared & {"channels_first"}


def test_train_predict_and_evaluate(capsys):
    assert run(f"{TRAIN} -o m.gw") == 0
    out, err = capsys.readouterr()
    assert "commonest class" in out
    assert "Saved m.gw" in out
    assert 'Inputs: "a", "b"' in err
    assert "left" in err

    assert run("predict m.gw runs.csv -o out.csv") == 0
    written = pd.read_csv("out.csv", dtype={"prediction": str})
    assert set(written["prediction"]) <= {"01", "'=2"}
    assert run("evaluate m.gw runs.csv --json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["metrics"]["accuracy"] == np.mean(
        (written["prediction"] == "01") == written.index % 2
    )
    assert run("evaluate m.gw runs.csv --truth runs.csv") == 1
    assert run("predict m.gw runs.csv -o m.gw") == 1


def test_a_command_says_each_thing_once_and_names_what_it_wrote(capsys, caplog):
    pd.DataFrame({"y": np.sin(np.arange(200.0))}).to_csv("wave.csv", index=False)
    model = gatewise.Forecaster(
        target="y", horizon=3, lookback=24, segment=4, holdout=12, members=1, max_steps=2
    )
    model.fit("wave.csv", output="m.gw")
    for command in ("predict", "explain", "backtest"):
        assert run(f"{command} m.gw wave.csv -o out.csv --plot out.png") == 0
        said = capsys.readouterr().err.splitlines()
        assert len(said) == len(set(said))
        assert said[-1] == "Saved out.csv and out.png"
    assert run("predict m.gw wave.csv -o -") == 0
    assert "Saved" not in capsys.readouterr().err

    caplog.clear()
    with caplog.at_level("INFO", "gatewise"):
        shown = str(model.diagnose("wave.csv"))
    assert len(caplog.messages) == len(set(caplog.messages)) > 0
    assert "of 6 steps" in shown
    assert "Each step of the first layer reads 4 of the data's." in shown


def test_flags_override_the_config_and_repeats_add_up():
    Path("run.toml").write_text("hidden = [9]\nseed = 3\n")
    assert run(f"{TRAIN} --config run.toml --inputs b --inputs a -o m.gw") == 0
    settings = gatewise.load("m.gw").settings
    assert (settings.model.hidden, settings.training.seed) == ((4,), 3)
    assert settings.data.inputs == ("b", "a")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} -o runs.csv", "also an input"),
        (f"{TRAIN} -o nowhere/m.gw", "does not exist"),
        (f"{TRAIN} -o m.gw --config none.toml", "none.toml"),
        (f"{TRAIN} -o m.gw --dropout much", "--dropout must be a number"),
        (f"{TRAIN} -o m.gw --cell lsmt", "lstm"),
        (f"{TRAIN} -o m.gw --label stat", 'nearest name is "state"'),
        (f"{TRAIN} -o m.gw --learning-rate 1e38 --max-steps 50", "diverged"),
        ("train classify none.csv -o m.gw", "none.csv"),
        ("predict none.gw runs.csv", "no such model file"),
        ("predict runs.csv runs.csv", "not a gatewise model file"),
    ],
)
def test_a_refusal_is_one_message_and_harms_nothing(line, message, capsys):
    Path("m.gw").write_text("an older model")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(line) == 1
    assert message in capsys.readouterr().err.rpartition("Error: ")[2]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
