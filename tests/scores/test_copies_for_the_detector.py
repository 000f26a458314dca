"""Noisy copies of a detector's learned rows neither validate it nor count as new."""

import numpy as np
import pandas as pd
import pytest

import gatewise
from gatewise import Detector

QUICK = {"id": "unit", "hidden": 4, "max_steps": 2}
NOISE = np.random.default_rng(0).normal(size=(1200, 2))


def rows(values, length=400, noise=0.0):
    values = np.random.default_rng(1).normal(values, noise)
    return pd.DataFrame(values, columns=["a", "b"]).assign(unit=np.arange(len(values)) // length)


def test_a_noisy_copy_is_doubted_and_a_continuation_is_not(tmp_path):
    Detector(**QUICK).fit(rows(NOISE[:400])).save(tmp_path / "model.gw")
    model = gatewise.load(tmp_path / "model.gw")
    report = model.evaluate(rows(NOISE[:800], noise=0.05))
    assert (report.doubted, report.unseen.title) == (400, "Not learned: 400 rows")
    assert model.evaluate(rows(NOISE, length=1200)).doubted == 0
    assert model.evaluate(rows(NOISE[:300])).learned == 300


def test_a_noisy_copy_does_not_set_the_threshold():
    with pytest.raises(gatewise.GatewiseError, match="copies of learned ones"):
        Detector(**QUICK, valid=rows(NOISE[:400], noise=0.05)).fit(rows(NOISE[:400]))


def test_noisy_copies_of_a_unit_are_held_out_together():
    model = Detector(**QUICK).fit(rows(np.tile(NOISE[:600], (4, 1)), length=40, noise=0.05))
    assert model.report.title == "Validation: 480 rows"


def test_further_cycles_of_a_repeating_signal_are_new():
    cycles = rows(np.tile(NOISE[:50], (24, 1)), length=1200, noise=0.02)
    assert Detector(**QUICK).fit(cycles[:600]).evaluate(cycles[600:]).doubted == 0


@pytest.mark.parametrize(
    ("valid", "cause"),
    [
        (rows(NOISE[400:500]).assign(broken=1), "labelled as faults"),
        (rows(NOISE[400:401]).assign(broken=0), "longer sequences"),
        (rows(NOISE[:400]).assign(broken=0), "several cycles.*leave out --valid"),
    ],
)
def test_a_valid_file_that_cannot_serve_is_told_why(valid, cause):
    with pytest.raises(gatewise.GatewiseError, match=cause):
        Detector(**QUICK, label="broken", valid=valid).fit(rows(NOISE[:400]).assign(broken=0))


def test_copies_of_a_few_units_promise_nothing_for_new_units():
    model = Detector(**QUICK).fit(rows(np.tile(NOISE[:360], (2, 1)), length=60))
    assert any("more rows like these" in note for note in model.notes)
