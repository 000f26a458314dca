"""Series at or near zero, and what is said of inputs past their range. All are synthetic."""

import numpy as np
import pandas as pd
import pytest
from forecast_samples import fit

SEASON = [900, 1000, 700, 200, 0, 0, 0, 0, 0, 0, 100, 700]


def monthly(values, **options):
    data = pd.DataFrame(
        {"time": pd.date_range("2020", periods=len(values), freq="MS"), "y": values}
    )
    return fit(data, time="time", target="y", **options), data


def test_closed_months_are_not_sparse_counts_but_the_same_zeros_at_random_are():
    rng = np.random.default_rng(1)
    guests = (np.tile(SEASON, 4) * rng.lognormal(0, 0.12, 48)).round()
    model, data = monthly(guests, horizon=12)
    table = model.predict(data)
    assert model.settings.model.loss == "mae"
    assert (table["q0.9"] - table["q0.1"] > 0.1 * np.array(SEASON)).all()
    assert monthly(rng.permutation(guests), horizon=12)[0].settings.model.loss == "poisson"


def test_a_few_zeros_in_validation_leave_the_interval_most_of_its_width():
    rng = np.random.default_rng(0)
    units = np.append(rng.poisson(3, 42) * (rng.random(42) < 0.4), np.zeros(12))
    model, data = monthly(units, horizon=6)
    table = model.predict(data)
    assert (table["q0.9"] > table["forecast"] + 0.5).all()


def heated(name):
    """The target falls with the warmth, which training sees up to 15 and the last week at 40."""
    rng = np.random.default_rng(0)
    warmth = np.append(1.25 * abs(np.arange(120) % 24 - 12), np.full(7, 40.0))
    data = pd.DataFrame({"time": pd.date_range("2023", periods=127), "warmth": warmth})
    data[name] = np.append(250 - 12 * warmth[:120] + rng.normal(0, 2, 120), np.full(7, np.nan))
    return fit(data, time="time", target=name, known="warmth", horizon=7), data


@pytest.fixture(scope="module")
def gas():
    return heated("gas")


def test_a_guessed_effect_takes_only_what_may_be_negative_below_zero(gas):
    model, data = gas
    table = model.predict(data)
    assert not model.pipeline.columns.bounds.amounts.any()
    assert (table[["forecast", "q0.1"]] == 0).all(axis=None)
    assert (table["q0.9"] > 20).all()
    assert any("Raised 7 forecasts" in line for line in table.attrs["notes"])
    assert model.predict(data, samples=20).select_dtypes("number").min(axis=None) >= 0
    assert (model.predict(data, allow_negative=True)["forecast"] < 0).all()
    model, data = heated("balance")
    assert (model.predict(data)["forecast"] < 0).all()


@pytest.mark.parametrize(
    ("warmth", "advice"),
    [(25, "is a guess"), (np.linspace(20, 60, 7), "is a guess"), (60, "Check its unit")],
)
def test_only_a_jump_out_of_range_casts_doubt_on_the_unit(gas, warmth, advice):
    model, data = gas[0], gas[1].copy()
    data.loc[120:, "warmth"] = warmth
    (line,) = model.predict(data).attrs["warnings"]
    assert "outside its training range" in line
    assert advice in line


@pytest.mark.parametrize("skewed", [True, False])
def test_medians_are_blamed_for_a_bias_only_where_skew_explains_it(skewed):
    rng, steps = np.random.default_rng(0), np.arange(1200)
    falling = 100 - 4 * (steps % 24) * (steps >= 600) * (steps // 24 % 4 > 0)
    values = rng.lognormal(0, 2, 1200) if skewed else falling + rng.normal(0, 1, 1200)
    report = fit(values, horizon=24, lookback=20, holdout=600).evaluate(values)
    (line,) = [line for line in report.warnings if line.startswith("Biased")]
    assert ("medians" in line) == skewed
