"""The training that keeps look-alikes together runs only where its score is wanted."""

import signal

import numpy as np
import pytest

import gatewise
from gatewise.train import Callback, Interrupted, ProgressBar

QUICK = {"hidden": 8, "max_steps": 4, "refit": False, "filters": 64}


@pytest.fixture(scope="module")
def subjects():
    """Six noisy runs from each of 40 subjects, whose labels are unrelated to their waves."""
    rng, origins = np.random.default_rng(0), np.arange(240) // 6
    rates, phases = rng.uniform(0.03, 0.15, (40, 3, 1)), rng.uniform(0, 7, (40, 3, 1))
    rates = 4 * rates[:, :1] * np.arange(1, 4)[:, None]
    steps = np.arange(64) + rng.integers(8, size=(240, 1))
    runs = np.sin(rates[origins] * steps[:, None] + phases[origins]).sum(axis=1)
    return rng.normal(runs * rng.uniform(0.8, 1.2, (240, 1)), 0.15)[..., None], origins % 2


class Bar(ProgressBar):
    """Notes the step at which each training starts, and may press Ctrl-C in the second."""

    def __init__(self, interrupts=False):
        self.starts, self.interrupts = [], interrupts

    def on_start(self, run):
        super().on_start(run)
        self.starts.append(run.step)

    def on_step(self, run):
        if self.interrupts and len(self.starts) == run.step == 2:
            signal.raise_signal(signal.SIGINT)


def test_it_shows_its_progress_and_resumes_after_ctrl_c(subjects, tmp_path):
    whole, output = gatewise.Classifier(**QUICK).fit(*subjects), tmp_path / "model.gw"
    with pytest.raises(Interrupted):
        gatewise.Classifier(**QUICK).fit(*subjects, output=output, callbacks=[Bar(True)])
    assert "lean on look-alikes" in gatewise.load(tmp_path / "model.interrupted.gw").report.verdict

    bar = Bar()
    model = gatewise.Classifier(**QUICK, resume=True).fit(*subjects, output=output, callbacks=[bar])
    assert bar.starts == [4, 3]
    assert model.report.metrics == whole.report.metrics
    assert not (tmp_path / "model.gw.resume").exists()


def test_a_callback_that_stops_training_stops_it_too(subjects):
    class Stop(Callback):
        def on_step(self, run):
            run.stop = True

    bar = Bar()
    report = gatewise.Classifier(**QUICK).fit(*subjects, callbacks=[Stop(), bar]).report
    assert (bar.starts, report.in_doubt) == ([0], True)


def test_tune_ranks_models_as_they_are_trained_and_rescores_only_leaders(subjects, monkeypatch):
    pytest.importorskip("optuna")
    learn, models = gatewise.Classifier._learn, []

    def counting(model, prepared):
        models.append(model)
        learn(model, prepared)

    monkeypatch.setattr(gatewise.Classifier, "_learn", counting)
    with gatewise.notes.collect() as said:
        tuned = gatewise.tune("classify", *subjects, trials=4, cell="lstm", **QUICK)
    leaders = sum("the best so far" in each for each in said.others)
    assert leaders < 4
    assert len(models) == 1 + 4 + leaders
    report = tuned.model.report
    assert tuned.score == report.own["accuracy"] > report["accuracy"]
    assert not report.has_skill


def test_compare_warns_of_a_score_in_doubt(subjects):
    with gatewise.notes.collect() as said:
        gatewise.compare("classify", *subjects, models=["lstm"], seeds=1, isolate=False, **QUICK)
    assert any("Skill is in doubt" in each for each in said.warnings)


def test_units_of_one_lifetime_are_no_look_alikes(shared):
    engines = shared / "data/cmapss_fd001/train_FD001.txt"
    model = gatewise.Regressor(id="1", time="2", remaining_life=125, hidden=8, max_steps=1)
    assert model.fit(engines, refit=False).report.own is None
