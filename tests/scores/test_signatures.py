"""Signatures find near-copies of learned runs, spare runs that are only alike, and show neither."""

import numpy as np
import pytest

from gatewise.estimator import signatures
from gatewise.estimator.sketches import Sketches


def sketched(runs):
    lengths = np.full(len(runs), runs.shape[1])
    return Sketches.of_runs([runs.ravel()], lengths, np.zeros(len(runs), int))


def signed(runs):
    return list(signatures.signatures_of(sketched(runs), np.ones(len(runs), bool)))


def copies(learned, runs):
    found = [each.matches(sketched(runs), np.ones(len(runs), bool))[0] for each in learned]
    return np.any(found, axis=0)


def test_copies_are_found_in_other_units_and_only_at_their_own_length():
    rng = np.random.default_rng(0)
    runs, others = rng.normal(size=(2, 200, 48))
    learned = signed(runs)
    assert copies(learned, 3 * (runs + rng.normal(0, 0.3, runs.shape))).all()
    assert not copies(learned, others).any()
    assert not copies(learned, runs[:, :-1]).any()


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("groups", [4, 40, 100, 400])
def test_a_new_member_of_a_tight_group_is_no_copy_but_a_members_copy_is(groups, smooth):
    rng = np.random.default_rng(0)
    shapes = rng.normal(size=(groups, 48))
    shapes = shapes.cumsum(axis=1) / 3 if smooth else shapes
    runs, new = shapes[rng.integers(groups, size=(2, 200))] + rng.normal(0, 0.1, (2, 200, 48))
    learned = signed(runs)
    assert not copies(learned, new).any()
    assert copies(learned, runs + rng.normal(0, 0.01, runs.shape)).mean() > 0.8


@pytest.mark.parametrize("varied", ["phase", "size"])
def test_runs_that_vary_in_one_way_are_near_by_chance(varied):
    draws = np.random.default_rng(0).uniform(1, 7, (600, 1))
    steps = np.arange(48) / 3
    runs = np.sin(steps + draws) if varied == "phase" else draws * np.sin(steps)
    assert not copies(signed(runs[:200]), runs[200:]).any()


def test_a_few_matches_by_chance_put_few_other_runs_in_doubt():
    rng = np.random.default_rng(300)

    def step_responses():
        times, onsets = rng.uniform(3, 15, (300, 1)), rng.integers(10, 50, (300, 1))
        return rng.normal(1 - np.exp(-(np.arange(100) - onsets).clip(min=0) / times), 0.003)

    learned, new = signed(step_responses()), sketched(step_responses())
    doubted = [each.matches(new, np.ones(300, bool))[1] for each in learned]
    assert np.any(doubted, axis=0).mean() < 0.1


def test_a_file_larger_than_the_trial_is_searched_whole(monkeypatch):
    monkeypatch.setattr(signatures, "TRIED", 50)
    runs = np.random.default_rng(0).normal(size=(200, 48))
    assert copies(signed(runs), runs + 0.01).all()


def test_no_linear_fit_reads_a_run_from_its_signature():
    runs = np.random.default_rng(0).normal(size=(2000, 16))
    each = signed(runs)[0]
    runs = runs[sketched(runs).views[0, :, 0].argsort()]
    bits = np.unpackbits(each.bits.view(np.uint8), axis=1) - 0.5
    guesses = bits[::2] @ np.linalg.lstsq(bits[1::2], runs[1::2])[0]
    assert np.mean((guesses - runs[::2]) ** 2) > 0.9


def test_the_signatures_in_saved_models_keep_their_meaning():
    runs = np.sin(np.arange(240.0) ** 2).reshape(12, 20)
    text = Sketches.of_texts(list("abcdefgh"), np.arange(8), np.array([8]), np.zeros(1, int))
    assert [each.bits[0, 0] for each in signed(runs)] == [346101296128297508, 13774768203034370474]
    assert text.views[0, 0, 0] == pytest.approx(1.8908317, rel=1e-5)
