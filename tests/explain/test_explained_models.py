"""Every model of the first release is explained, or refused, by the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gatewise.cli import main

FOLDER = Path(__file__).parents[1] / "model_file" / "format_1"


def arguments(name):
    data = FOLDER / f"{name}.input.csv"
    return [
        "explain",
        FOLDER / f"{name}.safetensors",
        data if data.exists() else FOLDER / "runs.csv",
    ]


@pytest.mark.parametrize(
    "name",
    ["forecast", "forecast-pooled", "forecast-stateful", "classify", "classify-text", "regress"],
)
def test_contributions_add_up_to_the_saved_prediction(name, tmp_path):
    output, picture = tmp_path / "why.csv", tmp_path / "why.png"
    assert main([*arguments(name), "-o", output, "--plot", picture]) == 0
    table, saved = pd.read_csv(output), pd.read_csv(FOLDER / f"{name}.csv")
    totals = table.groupby((table["input"] == "base").cumsum())["contribution"].sum()
    if name.startswith("classify"):
        totals, expected = 1 / (1 + np.exp(-totals)), saved.filter(like="p_").max(axis=1)
    elif name == "regress":
        expected = saved.groupby(saved.columns[0], sort=False)["prediction"].last()
    else:
        expected = saved["forecast"]
    np.testing.assert_allclose(totals, expected, rtol=1e-4, atol=1e-3)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_another_task_is_refused(capsys):
    assert main(arguments("tag")) == 1
    assert "classifiers and regressors, not a tag model" in capsys.readouterr().err
