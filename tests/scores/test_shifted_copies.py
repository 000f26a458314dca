"""Runs that were both cut and changed are recognised, and runs that are only alike are not."""

import numpy as np
import pytest

import gatewise
from gatewise.estimator.excerpts import Excerpts
from gatewise.estimator.seen import SeenData
from gatewise.estimator.shifted_copies import shifted_copies
from gatewise.estimator.splitting import linked

QUICK = {"hidden": 8, "max_steps": 1, "filters": 0}


def walks(rng, count, steps=64):
    return rng.normal(size=(count, steps, 2)).cumsum(axis=1)


def augmented(runs, rng, noise=0.1):
    """Each loses 12 steps from its ends, and gets its own scale and noise."""
    steps = rng.integers(13, size=(len(runs), 1)) + np.arange(runs.shape[1] - 12)
    cut = np.take_along_axis(runs, steps[..., None], axis=1)
    return cut * rng.uniform(0.8, 1.2, (len(cut), 1, 1)) + rng.normal(0, noise, cut.shape)


def windows(recording, width, stride):
    """Each is z-scored alone."""
    cut = recording[np.arange(0, len(recording) - width, stride)[:, None] + np.arange(width)]
    return (cut - cut.mean(axis=1, keepdims=True)) / cut.std(axis=1, keepdims=True)


def laid_out(runs):
    return list(np.concatenate(runs).T), np.full(len(runs), runs.shape[1])


def groups_of(runs, classes):
    return linked(shifted_copies(*laid_out(runs), classes)[:2], np.arange(len(runs)))


def test_each_run_is_grouped_with_its_copies():
    rng, origins = np.random.default_rng(0), np.arange(330) // 3
    groups = groups_of(augmented(walks(rng, 110)[origins], rng), origins % 2).reshape(-1, 3)
    assert (groups == groups[:, :1]).all()
    assert groups.max() + 1 > 100


@pytest.mark.parametrize(("width", "stride", "steps"), [(64, 32, 2000), (96, 1, 400)])
def test_windows_link_up_into_their_recording(width, stride, steps):
    cut = windows(walks(np.random.default_rng(0), 1, steps)[0], width, stride)
    assert not groups_of(cut, np.zeros(len(cut), int)).any()


@pytest.mark.parametrize("kind", ["waves", "walks", "large classes", "small classes"])
def test_runs_that_are_only_alike_are_neither_linked_nor_doubted(kind):
    rng, codes = np.random.default_rng(0), np.arange(400) % (40 if "small" in kind else 2)
    if kind == "waves":
        runs = np.sin(
            np.arange(64)[:, None] * rng.uniform(0.4, 1, (400, 1, 1))
            + rng.uniform(0, 7, (400, 1, 1))
        )
    else:
        runs = walks(rng, 400)[codes if "classes" in kind else slice(None)]
    runs = augmented(runs, rng)
    assert groups_of(runs[:200], codes[:200]).max() == 199
    learned, new = (Excerpts.of_runs(*laid_out(each), 13) for each in np.split(runs, 2))
    seen = SeenData().with_excerpts(learned, np.ones(len(learned.owners), bool))
    assert not seen.shifted_copies(new, np.ones(200, bool)).any()


@pytest.mark.parametrize("kind", ["knocks", "step responses"])
def test_runs_of_one_event_with_onsets_of_their_own_are_split_as_usual(kind):
    rng, codes = np.random.default_rng(0), np.arange(300) % (4 if kind == "knocks" else 1)
    t = (np.arange(100) - rng.uniform(10, 50, (300, 1))).clip(min=0)
    if kind == "knocks":
        rates = (0.2 + 0.1 * codes[:, None]) * rng.normal(1, 0.03, (300, 1))
        runs = np.exp(-t / 20) * np.sin(rates * t)
    else:
        runs = 1 - np.exp(-t / rng.uniform(3, 15, (300, 1)))
    assert groups_of(rng.normal(runs, 0.02)[..., None], codes).max() > 250


def test_copies_never_validate_or_earn_a_verdict(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    runs, others = walks(rng, 60), augmented(walks(rng, 60), rng)
    first, second = augmented(runs, rng), augmented(runs, rng)
    model = gatewise.Classifier(**QUICK, valid=(second, y)).fit(first, y)
    assert model.report is None
    model.save(tmp_path / "m.gw")
    child = gatewise.Classifier(init_from=tmp_path / "m.gw", max_steps=1).fit(second, y)
    assert child.report is None
    assert model.evaluate(second, y).unseen is None
    assert model.evaluate(others, y).doubted == 0
    # Doubt takes in a few new examples too.
    mixed = model.evaluate(np.concatenate([second, others]), np.tile(y, 2))
    assert mixed.learned + mixed.doubted == pytest.approx(60, rel=0.1)


def test_windows_with_scales_of_their_own_are_split_in_time():
    rng = np.random.default_rng(0)
    x = windows(walks(rng, 1, 1240)[0], 40, 4)
    y, order = rng.normal(size=len(x)), rng.permutation(len(x))
    model = gatewise.Regressor(hidden=8, max_steps=1).fit(x[:200], y[:200])
    # The last fifth is 40 windows, of which 6 share a third with one before it.
    assert 30 <= int(model.report.title.split()[1]) <= 34
    assert model.evaluate(x[:200].round(1) * 2, y[:200]).unseen is None
    assert model.evaluate(x[210:], y[210:]).doubted == 0
    assert gatewise.Regressor(hidden=8, max_steps=1).fit(x[order], y[order]).report is None


def test_the_excerpts_in_saved_models_keep_their_meaning():
    excerpts = Excerpts.of_runs([np.sin(np.arange(48.0) ** 2)], np.array([48]), 12)
    assert excerpts.places.tolist() == [2, 5, 8, 17, 21, 24, 27, 30, 33]
    assert excerpts.points[0, 0] == pytest.approx(-0.82000476, rel=1e-5)
