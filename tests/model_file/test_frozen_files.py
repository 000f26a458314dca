"""Files that releases wrote from synthetic data. They must open, so never rewrite them."""

import io
from pathlib import Path

import pandas as pd
import pytest

import gatewise

FILES = sorted(Path(__file__).parent.glob("format_*/*.safetensors"))


def name_of(path):
    return f"{path.parent.name}-{path.stem}"


def input_of(path):
    own = path.with_suffix(".input.csv")
    return own if own.exists() else path.with_name("runs.csv")


@pytest.mark.parametrize("path", FILES, ids=name_of)
def test_it_opens_and_predicts_as_it_did(path):
    table = gatewise.load(path).predict_table(input_of(path))
    found = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    expected = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["classify-filters", "classify-text"])
def test_it_still_knows_what_it_learned(name):
    path = Path(__file__).with_name("format_2") / f"{name}.safetensors"
    assert gatewise.load(path).evaluate(input_of(path)).learned > 0


def test_a_forecaster_can_still_be_updated():
    path = Path(__file__).with_name("format_2") / "forecast-updated.safetensors"
    rows = pd.read_csv(input_of(path))
    with pytest.raises(gatewise.GatewiseError, match="load"):
        gatewise.load(path).update(rows.assign(load=rows["load"] + 50 * (rows.index == 40)))
    assert gatewise.load(path).update(rows, max_steps=1).update_report


def test_a_forecaster_still_knows_its_input_s_scale():
    path = Path(__file__).with_name("format_2") / "forecast-seasonal.safetensors"
    new = pd.read_csv(input_of(path)).query("time >= '2023-04-28'")
    with pytest.raises(gatewise.GatewiseError, match=r'"temperature".* Check its unit'):
        gatewise.load(path).update(new.assign(temperature=new["temperature"] * 0.5))
