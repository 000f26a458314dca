"""The record of what a model learned: exact on ordinary data, and small on huge data."""

import numpy as np
import pandas as pd
import pytest

from gatewise.arrays import offsets_of
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.seen import SeenData
from gatewise.estimator.splitting import copy_groups, held_out


def prints(*sequences):
    lengths = np.array([len(each) for each in sequences])
    return Fingerprints.of_columns([np.concatenate(sequences)], offsets_of(lengths))


def saved(seen):
    return SeenData.from_arrays(seen.arrays())


@pytest.mark.parametrize("seed", range(30))
def test_learned_steps_are_found_in_any_cut_of_a_longer_recording(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=400)
    first, last, start, stop = rng.integers([0, 250, 0, 200], [100, 350, 150, 400])
    seen = saved(SeenData().including(prints(rng.normal(size=9), values[first:last])))
    found = seen.steps_in(prints(values[start:stop], rng.normal(size=50)))
    steps = np.arange(start, stop)
    assert found[: len(steps)][(first <= steps) & (steps < last)].all()
    assert not found[: len(steps)][(steps < first - 15) | (steps >= last)].any()
    assert not found[len(steps) :].any()


def test_coarse_signals_match_only_as_wholes_or_as_beginnings():
    bits = np.random.default_rng(0).integers(2, size=(400, 60)).astype(float)
    seen = SeenData().including(prints(*bits[:200]))
    assert seen.sequences_in(prints(*bits)).tolist() == [True] * 200 + [False] * 200
    assert seen.lengths_in(prints(bits[:2].ravel())).tolist() == [60]


def test_the_hashes_in_saved_models_keep_their_meaning():
    table = pd.DataFrame({"x": [1.5, -0.0, np.nan], "kind": pd.Categorical(["a", None, "é"])})
    steps = Fingerprints.of_columns([table["x"], table["kind"]], np.array([0, 3]))
    text = Fingerprints.of_texts(["So", "good"], np.array([0, 1]), np.array([2]))
    assert [*steps.wholes, *text.wholes] == [15528761864440515760, 8660112278366270900]
    run = Fingerprints.of_runs([np.arange(9.0) ** 2], np.array([0, 9]))
    assert np.bitwise_xor.reduce(run.to_remember()) == 6482350398228324573


def test_a_huge_record_stays_small_and_takes_no_chance_match_for_a_copy(monkeypatch):
    monkeypatch.setattr("gatewise.estimator.seen.MOST_BYTES", 40_000)
    monkeypatch.setattr("gatewise.estimator.seen.FEWEST_BITS", 10)
    rows = np.random.default_rng(0).integers(2**63, size=110_000).astype(np.uint64)
    old, more, new = (
        Fingerprints(part, np.arange(len(part) + 1)) for part in np.split(rows, [5000, 100_000])
    )
    seen = saved(saved(SeenData().including(old)).including(more))
    assert seen.arrays()["seen/gaps"].nbytes < 50_000
    assert seen.sequences_in(old).all()
    assert seen.sequences_in(more).all()
    assert not seen.sequences_in(new).any()


@pytest.mark.parametrize("seed", range(5))
def test_copies_cuts_and_units_stay_on_one_side(seed):
    rng = np.random.default_rng(seed)
    runs = rng.normal(size=(30, 128))
    windows = [run[start : start + 80] for run in runs for start in (0, 0, 23, 48)]
    groups = copy_groups(prints(*windows), units=np.arange(120) // 8)
    assert groups.tolist() == (np.arange(120) // 8).tolist()
    assert copy_groups(prints(*windows)).tolist() == (np.arange(120) // 4).tolist()
    learned = np.arange(120) < 65
    valid = held_out(groups, None, 0.2, seed, learned)
    assert valid.sum() == 24
    assert not valid[:72].any()


def run_prints(runs):
    offsets = np.arange(len(runs) + 1) * runs.shape[1]
    return Fingerprints.of_runs(list(np.concatenate(runs).T), offsets)


@pytest.mark.parametrize("shape", [(300, 12, 1), (100, 200, 9)])
@pytest.mark.parametrize("saved_as", ["%.9g", "%.6g", "%.4f"])
def test_a_run_saved_with_fewer_digits_is_a_copy(shape, saved_as):
    runs = np.random.default_rng(0).normal(size=shape)
    rounded = np.char.mod(saved_as, runs).astype(float)
    assert SeenData().including(run_prints(runs)).sequences_in(run_prints(rounded)).mean() > 0.98
    assert copy_groups(run_prints(np.vstack([runs, rounded]))).max() < 1.02 * len(runs)


ALIKE = {
    "spectra": lambda rng, wave: wave + rng.normal(0, 0.005, (400, 24)),
    "amplitudes": lambda rng, wave: np.arange(1, 401)[:, None] * wave,
    "large offset": lambda rng, wave: 1013 + rng.normal(0, 0.05, (400, 24)),
    "tiny": lambda rng, wave: rng.normal(0, 1e-9, (400, 24)),
    "counts": lambda rng, wave: rng.poisson(8, (400, 24)).astype(float),
    "short walks": lambda rng, wave: rng.integers(-3, 4, 4000).cumsum().reshape(400, 10) / 10,
    "impulses": lambda rng, wave: np.eye(400),
}


@pytest.mark.parametrize("kind", ALIKE)
def test_runs_that_are_only_alike_are_not_copies(kind):
    runs = ALIKE[kind](np.random.default_rng(0), np.sin(np.arange(1, 25) / 3))[..., None]
    assert copy_groups(run_prints(runs)).max() == len(runs) - 1
    assert (
        not SeenData().including(run_prints(runs[::2])).sequences_in(run_prints(runs[1::2])).any()
    )


def test_a_text_is_a_copy_whatever_its_punctuation_and_with_a_few_words_added():
    stem = "we went there on a cold night and it was"
    texts = [f"{stem} good", f"RT bob : {stem} good", f"{stem} Good ! !", f"{stem} bad", "not good"]
    texts += ["good", "?"]
    codes, types = pd.factorize(np.array(" ".join(texts).split()))
    found = Fingerprints.of_texts(list(types), codes, np.array([len(x.split()) for x in texts]))
    assert copy_groups(found).tolist() == [0, 0, 0, 1, 2, 3, 4]
