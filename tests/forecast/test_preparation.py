import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gatewise.errors import GatewiseError
from gatewise.tasks.shared.preparation import Preparation, difference, fill_forward, take_log
from gatewise.tasks.shared.settings import PreparationSettings

NAN = np.nan


def test_whitening_decorrelates_and_survives_constant_and_repeated_columns():
    a, noise = np.random.default_rng(0).normal(size=(2, 2000))
    frame = pd.DataFrame({"a": a, "b": 50 * (a + noise / 2), "copy": a, "flat": 0.1})
    preparation = Preparation.fit(frame, PreparationSettings(whiten=True))
    prepared = preparation.transform(frame)
    assert_allclose(np.corrcoef(prepared[:, :2].T), np.eye(2), atol=0.02)
    assert abs(prepared).max() < 6
    restored = Preparation.from_state(json.loads(json.dumps(preparation.state())))
    assert_array_equal(restored.transform(frame), prepared)


def test_inputs_are_standardised_on_training_rows_and_clamped():
    training = pd.DataFrame({"kind": ["b", "a"], "x": [1.0, 3.0]})
    preparation = Preparation.fit(training, PreparationSettings(clamp=5))
    later = pd.DataFrame({"kind": ["a", "new", None], "x": [4.0, 1e9, NAN]})
    assert_array_equal(preparation.transform(later), [[2, 1], [5, 0], [5, 0]])
    assert len(preparation.warnings(*preparation.split(later))) == 2


def test_nothing_is_carried_from_one_series_into_the_next():
    values, starts = np.array([[1.0], [NAN], [4.0], [NAN], [7.0], [9.0]]), np.array([0, 3])
    assert_array_equal(fill_forward(values, starts)[:, 0], [1, 1, 4, NAN, 7, 9])
    assert_array_equal(difference(values, 2, starts)[:, 0], [NAN, NAN, 3, NAN, NAN, NAN])


def test_the_log_of_a_negative_value_is_refused():
    with pytest.raises(GatewiseError, match='"load" holds -2'):
        take_log(np.array([1.0, -2.0]), "load")
