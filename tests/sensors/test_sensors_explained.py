"""Explanations of synthetic runs, in which one channel matters over a few steps."""

import numpy as np
import pytest

from gatewise import Classifier, Regressor


@pytest.fixture
def bumps():
    rng = np.random.default_rng(0)
    x, heights = rng.normal(0, 0.3, (200, 24, 3)), rng.uniform(-2, 2, 200)
    x[:, 8:12, 1] += heights[:, None]
    return x, heights


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_channel_and_steps_that_matter_get_the_credit(kind, bumps, quick):
    x, heights = bumps
    model = kind(**quick).fit(x, heights > 0 if kind is Classifier else heights)
    table = model.explain(x[abs(heights) > 1.5][:6]).query("input != 'base'")
    weights = table["contribution"].abs()
    inside = (table["input"] == "2") & (table["time"] >= 9) & (table["until"] <= 12)
    assert inside[weights.groupby(table["sequence"]).idxmax()].all()
    assert weights[inside].mean() > 10 * weights[table["input"] != "2"].mean()


def test_a_step_is_explained_from_the_window_that_gave_its_answer(runs, quick):
    runs.loc[::7, "shake"] = np.nan
    settings = {"target": "heat", "inputs": "shake,mode", "window": 8, "stride": 3, "change_lag": 1}
    model = Regressor(id="run", time="second", **settings, **quick | {"max_steps": 3}).fit(runs)
    table, last = model.explain(runs), model.predict(runs).groupby("run").last()
    sums = table.groupby("run")["contribution"].sum()
    np.testing.assert_allclose(sums, last["prediction"], rtol=1e-5)
    assert (table["until"] - table["time"]).max() < 8
    assert table.groupby("run")["until"].max().tolist() == last["time"].tolist()
