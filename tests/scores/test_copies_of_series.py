"""A forecaster earns no verdict on noisy copies of what it learned."""

import numpy as np
import pandas as pd
import pytest

from gatewise import Forecaster
from gatewise.estimator import excerpts
from gatewise.estimator.seen import SeenData

QUICK = {"target": "y", "id": "id", "horizon": 4, "hidden": 4, "max_steps": 2}
NOISE = np.random.default_rng(0).normal(size=1200)


def series(values, name, noise=0.1):
    return pd.DataFrame({"id": name, "y": np.random.default_rng(name).normal(values, noise)})


def test_a_noisy_copy_under_another_id_is_in_doubt():
    model, copy = Forecaster(**QUICK).fit(series(NOISE[:400], 0, 0)), series(NOISE[:400], 1)
    assert not model.report.in_doubt
    assert model.evaluate(copy).in_doubt
    assert Forecaster(init_from=model, max_steps=2).fit(copy).report.in_doubt
    assert not model.evaluate(series(NOISE[400:800], 2)).in_doubt
    assert not model.evaluate(series(NOISE[:800], 0, 0)).in_doubt


def test_validation_on_steps_that_other_series_hold_is_in_doubt():
    crops = [series(NOISE[60 * number :][:300], number, 0.05) for number in range(12)]
    assert Forecaster(**QUICK).fit(pd.concat(crops)).report.in_doubt


def test_series_with_one_repeating_pattern_are_not_in_doubt():
    sites = [series(np.tile(NOISE[:24], 20), number, 0.02) for number in range(5)]
    model = Forecaster(**QUICK).fit(pd.concat(sites[:4]))
    assert not model.report.in_doubt
    assert not model.evaluate(sites[4]).in_doubt


def test_the_signed_steps_are_shared_among_the_series():
    starts, lengths = np.arange(4) * 100_000, np.array([40_000, 0, 1000, 90_000])
    signed = excerpts.steps_to_sign(starts, lengths)
    assert np.bincount(signed // 100_000).tolist() == [14_500, 0, 1000, 14_500]
    signed = excerpts.steps_to_sign(np.arange(1000) * 500, np.full(1000, 500))
    assert len(signed) == excerpts.MOST_SIGNED
    assert signed[-1] > 450_000


def test_a_copy_is_found_though_only_a_tenth_of_its_original_is_signed(monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_SIGNED", 3000)
    rng, owners = np.random.default_rng(0), np.arange(30_000) // 3000
    values = rng.normal(size=30_000)
    signed = excerpts.steps_to_sign(np.arange(10) * 3000, np.full(10, 3000))
    seen = SeenData().with_excerpts(excerpts.Excerpts.of_steps([values], owners, signed))
    later = np.append(rng.normal(values[-3000:], 0.05), rng.normal(size=3000))
    doubted = seen.noisy_copies([later], owners[:6000], np.arange(6000))
    assert doubted.tolist() == [True] * 3000 + [False] * 3000


@pytest.mark.parametrize("count", [1, 3])
def test_a_series_that_goes_on_into_its_second_cycle_is_no_copy(count):
    sites = [series(np.tile(NOISE[365 * n :][:365], 3)[:765], n) for n in range(count)]
    model = Forecaster(**QUICK).fit(pd.concat([site[:400] for site in sites]))
    assert not model.report.in_doubt
    assert not model.evaluate(pd.concat(sites), last=365).in_doubt
    assert model.evaluate(series(NOISE[:365], 9), last=300).in_doubt
