"""Reading options hold for every file of the run that they are given to, and for no later run."""

import numpy as np
import pandas as pd
import pytest

import gatewise

QUICK = {"hidden": 4, "max_steps": 2}
RUNS = {"id": "run", "time": "second", "inputs": "Öl"}
TASKS = {
    "classify": (gatewise.Classifier, RUNS | {"label": "state"}),
    "regress": (gatewise.Regressor, RUNS | {"target": "wear"}),
    "detect": (gatewise.Detector, RUNS),
    "tag": (gatewise.Tagger, {"id": "run", "token": "Öl", "tag": "state"}),
    "forecast": (gatewise.Forecaster, {"id": "run", "target": "Öl", "horizon": 2, "members": 1}),
}
UNUSUAL = {"encoding": "cp500", "separator": "!"}


def runs(seed):
    rng, run = np.random.default_rng(seed), np.repeat(np.arange(12), 30)
    columns = {"Öl": rng.normal(size=360), "wear": rng.random(12)[run], "state": run % 2}
    return pd.DataFrame({"run": run, "second": np.tile(np.arange(30), 12), **columns})


def unusual_file(frame, path):
    frame.to_csv(path, index=False, sep=UNUSUAL["separator"], encoding=UNUSUAL["encoding"])
    return path


@pytest.mark.parametrize("task", ["classify", "regress", "detect", "tag"])
def test_the_validation_file_is_read_as_the_training_file_is(task, tmp_path):
    kind, columns = TASKS[task]
    train, valid = (unusual_file(runs(seed), tmp_path / f"{seed}.csv") for seed in (0, 1))
    assert kind(**columns, **QUICK, **UNUSUAL).fit(train, valid=valid).report is not None


@pytest.mark.parametrize("task", TASKS)
def test_init_from_reads_its_file_afresh(task, tmp_path):
    kind, columns = TASKS[task]
    parent = kind(**columns, **QUICK, **UNUSUAL).fit(unusual_file(runs(0), tmp_path / "old.csv"))
    runs(1).to_csv(tmp_path / "new.csv", index=False)
    child = kind(init_from=parent, max_steps=2).fit(tmp_path / "new.csv")
    assert child.settings.reading.encoding is None
