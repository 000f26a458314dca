"""Copies that no search recognises still stay on one side, and separate runs are left alone."""

import numpy as np
import pytest

import gatewise
from gatewise.estimator import look_alikes
from gatewise.estimator.ridge import fit_ridge
from gatewise.notes import collect
from gatewise.tasks.shared.sensors.training import splitting
from gatewise.tasks.shared.sensors.training.filters import described

STEPS, ORIGINS = np.arange(64), np.arange(240) // 6
QUICK = {"hidden": 8, "max_steps": 1, "refit": False}


def augmented(kind, rng):
    """Sums of three waves, each read at steps of its own, with a scale and noise."""
    count = len(ORIGINS)
    rates, phases = rng.uniform(0.03, 0.15, (40, 3, 1)), rng.uniform(0, 7, (40, 3, 1))
    if kind == "periodic":
        rates = 4 * rates[:, :1] * np.arange(1, 4)[:, None]
    steps = STEPS + rng.integers(8, size=(count, 1))
    if kind == "warped":
        steps = STEPS + rng.normal(0, 3, (count, 1)) * np.sin(STEPS * np.pi / 32)
    runs = np.sin(rates[ORIGINS] * steps[:, None] + phases[ORIGINS]).sum(axis=1)
    return rng.normal(runs * rng.uniform(0.8, 1.2, (count, 1)), 0.15)


def features_of(runs):
    return described([runs.ravel()], np.full(len(runs), runs.shape[1]))


def grouped(features, classes):
    return look_alikes.look_alikes(features, classes, np.arange(len(classes)))


def accuracy(features, classes, groups):
    errors = fit_ridge(features, classes[:, None] - 0.5, np.ones(len(classes)), groups)[1][:, 0]
    return np.mean((classes - errors > 0.5) == classes)


@pytest.mark.parametrize("block", [2048, 150])
@pytest.mark.parametrize("kind", ["cropped", "warped", "periodic"])
def test_random_labels_score_as_chance_once_look_alikes_are_grouped(kind, block, monkeypatch):
    monkeypatch.setattr(look_alikes, "BLOCK", block)
    features, classes = features_of(augmented(kind, np.random.default_rng(0))), ORIGINS % 2
    assert accuracy(features, classes, np.arange(240)) > 0.8
    assert accuracy(features, classes, grouped(features, classes)) < 0.65


@pytest.mark.parametrize("label", ["random", "end", "constant runs"])
def test_separate_runs_stay_apart_and_may_validate(label):
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(240, 64)).cumsum(axis=1) / 5
    classes = (runs[:, -1] > 0) * 1 if label == "end" else rng.integers(2, size=240)
    features = features_of(0 * runs if label == "constant runs" else runs)
    assert grouped(features, classes).max() == 239
    assert not look_alikes.is_flattered(features, classes, np.arange(240) >= 160)


def test_groups_that_were_given_stay_whole():
    features, given = features_of(augmented("periodic", np.random.default_rng(0))), np.arange(120)
    groups = look_alikes.look_alikes(features, ORIGINS % 2, given.repeat(2))
    assert (groups[::2] == groups[1::2]).all()
    assert groups.max() < 60


def test_a_classifier_finds_no_skill_in_shifted_periodic_runs():
    x = augmented("periodic", np.random.default_rng(0))[..., None]
    report = gatewise.Classifier(**QUICK, filters=64).fit(x, ORIGINS % 2).report
    assert report["accuracy"] < 0.8
    assert report.verdict.startswith("No ")


def test_a_regressor_keeps_nearly_every_run_with_its_copies():
    rng = np.random.default_rng(0)
    x, y = augmented("periodic", rng)[..., None], rng.normal(size=40)[ORIGINS]
    model = gatewise.Regressor(**QUICK).fit(x, y)
    runs = model.pipeline.read(x, y, answers=True)
    trained = splitting.learned(model.seen, runs, per_step=False)[0].reshape(40, 6)
    assert 0 < trained.mean() < 1
    assert (trained == trained[:, :1]).all(axis=1).sum() >= 35


@pytest.mark.parametrize("split_first", [False, True])
def test_a_valid_file_is_refused_if_it_was_split_off_after_augmenting(split_first):
    x, y = augmented("warped", np.random.default_rng(0))[..., None], ORIGINS % 2
    valid = ORIGINS >= 30 if split_first else np.arange(240) % 3 == 0
    with collect() as said:
        model = gatewise.Classifier(**QUICK, filters=0, valid=(x[valid], y[valid]))
        model.fit(x[~valid], y[~valid])
    assert (model.report is not None) == split_first
    assert any("before you augment" in line for line in said.lines) != split_first
