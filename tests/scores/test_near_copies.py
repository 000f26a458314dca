"""Augmented copies are grouped, and examples that are only alike are not."""

import numpy as np
import pandas as pd
import pytest

from gatewise.estimator import near_copies
from gatewise.estimator.splitting import linked

STEPS = np.arange(48)


def groups_of(runs, classes):
    lengths = np.full(len(runs), runs.shape[1])
    columns = map(pd.Series, np.concatenate(np.atleast_3d(runs)).T)
    pairs = near_copies.near_runs(columns, lengths, classes)
    return linked(pairs, np.arange(len(runs)))


@pytest.mark.parametrize("copies", [2, 5, 30])
@pytest.mark.parametrize(("noise", "scale"), [(0.1, 0), (0, 0.3), (0.05, 0.3)])
@pytest.mark.parametrize("smooth", [False, True])
def test_each_run_is_grouped_with_its_copies(copies, noise, scale, smooth):
    rng = np.random.default_rng(0)
    runs, origins = rng.normal(size=(20, 48, 2)), np.arange(20 * copies) // copies
    runs = (runs.cumsum(axis=1) / 3 if smooth else runs)[origins]
    runs = runs * rng.lognormal(0, scale, (len(runs), 1, 2)) + rng.normal(0, noise, runs.shape)
    groups = groups_of(runs, origins % 2).reshape(20, copies)
    # Random walks vary in few ways, so two of them may be almost as alike as copies.
    assert (groups == groups[:, :1]).all(axis=1).sum() >= (19 if smooth else 20)
    assert groups.max() + 1 >= (17 if smooth else 20)


@pytest.mark.parametrize(("count", "classes"), [(16, 2), (320, 40), (300, 3), (300, 1)])
def test_the_members_of_a_tight_class_are_not_copies(count, classes):
    rng, codes = np.random.default_rng(0), np.arange(count) % classes
    runs = rng.normal(size=(classes, 48))[codes] + rng.normal(0, 0.01, (count, 48))
    assert groups_of(runs, codes).max() == count - 1


ALIKE = {
    "phases": lambda rng: np.sin(STEPS / 5 + rng.uniform(0, 7, (300, 1))),
    "amplitudes": lambda rng: np.sin(STEPS / 5) * rng.uniform(1, 2, (300, 1)),
    "spikes": lambda rng: np.eye(48)[rng.integers(48, size=300)] * rng.random((300, 1)),
    "constants": lambda rng: np.ones((300, 48)),
}


@pytest.mark.parametrize("kind", ALIKE)
def test_runs_that_vary_in_few_ways_are_seldom_linked(kind):
    assert groups_of(ALIKE[kind](np.random.default_rng(0)), np.arange(300) % 2).max() > 285


def test_the_search_by_blocks_finds_what_the_full_one_does(monkeypatch):
    rng, origins = np.random.default_rng(0), np.arange(900) // 3
    runs = rng.normal(size=(300, 48))[origins] + rng.normal(0, 0.05, (900, 48))
    assert groups_of(runs, origins % 2).tolist() == origins.tolist()
    monkeypatch.setattr(near_copies, "BLOCK", 150)
    assert groups_of(runs, origins % 2).tolist() == origins.tolist()
