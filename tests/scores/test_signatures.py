"""Signatures find near-copies of isolated examples, and show nothing of the examples."""

import numpy as np
import pytest

from gatewise.estimator import signatures
from gatewise.estimator.seen import SeenData
from gatewise.estimator.signatures import Signatures


def of_runs(runs):
    return Signatures.of_runs([runs.ravel()], np.full(len(runs), runs.shape[1]))


def test_only_copies_of_the_same_length_are_found():
    rng = np.random.default_rng(0)
    runs, others = rng.normal(size=(2, 200, 48))
    kept = of_runs(runs).isolated(np.arange(200))
    assert of_runs(3 * (runs + rng.normal(0, 0.2, runs.shape))).copies_of(kept).all()
    assert not of_runs(others).copies_of(kept).any()
    assert not of_runs(runs[:, :-1]).copies_of(kept).any()


@pytest.mark.parametrize("noise", [0, 0.1, 0.2])
def test_the_members_of_a_tight_class_are_not_kept(noise):
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(4, 48))[np.arange(200) % 4] + rng.normal(0, noise, (200, 48))
    assert len(of_runs(runs).isolated(np.arange(200))) < 3


def test_no_linear_fit_reads_a_run_from_its_signature():
    runs = np.random.default_rng(0).normal(size=(4000, 16))
    bits = np.unpackbits(of_runs(runs).rows[:, :2].copy().view(np.uint8), axis=1) - 0.5
    guesses = bits[3000:] @ np.linalg.lstsq(bits[:3000], runs[:3000])[0]
    assert np.mean((guesses - runs[3000:]) ** 2) > 0.9


def test_the_record_is_capped_and_survives_saving():
    rows = np.random.default_rng(0).integers(2**63, size=(30_000, 3)).astype(np.uint64)
    seen = SeenData().with_signatures(rows[:15_000]).with_signatures(rows[15_000:])
    assert len(seen.signatures) == signatures.sampled(30_000).sum() == signatures.MOST_SIGNATURES
    assert np.array_equal(SeenData.from_arrays(seen.arrays()).signatures, seen.signatures)


def test_the_signatures_in_saved_models_keep_their_meaning():
    run = of_runs(np.arange(9.0)[None] ** 2)
    text = Signatures.of_texts(list("abcdefgh"), np.arange(8), np.array([0, 8]))
    assert [run.rows[0, 0], text.rows[1, 0]] == [10531172575389274659, 2319828305825928997]
