"""Files that the first release wrote from synthetic data. They must open, so never rewrite them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gatewise

FOLDER = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.safetensors")), ids=lambda path: path.stem)
def test_it_opens_and_predicts_as_it_did(path):
    table = gatewise.load(path).predict(FOLDER / "runs.csv")
    expected = pd.read_csv(path.with_suffix(".csv"))
    assert list(table) == list(expected)
    np.testing.assert_allclose(table.iloc[:, -2:], expected.iloc[:, -2:], atol=1e-3)
