"""Files that the first release wrote from synthetic data. They must open, so never rewrite them."""

import io
from pathlib import Path

import pandas as pd
import pytest

import gatewise

FOLDER = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.safetensors")), ids=lambda path: path.stem)
def test_it_opens_and_predicts_as_it_did(path):
    data = path.with_suffix(".input.csv")
    table = gatewise.load(path).predict_table(data if data.exists() else FOLDER / "runs.csv")
    found = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    expected = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-3)
