"""Updates whose rows repeat earlier ones: by mistake, or as Christmas does. All are synthetic."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from forecast_samples import fit

from gatewise.errors import GatewiseError

WEEK = 168


@pytest.fixture(scope="module")
def calls():
    """Closed at night and on Sundays."""
    rng, time = np.random.default_rng(0), pd.date_range("2024-01-01", periods=7 * WEEK, freq="h")
    is_open = (time.hour >= 8) & (time.hour < 20) & (time.day_of_week < 6)
    data = pd.DataFrame({"time": time, "y": rng.poisson(50.0 * is_open).astype(float)})
    data["temp"], data["rain"] = rng.normal(3, 3, len(time)), rng.exponential(1, len(time))
    data["rain"] *= rng.random(len(time)) < 0.7
    return fit(data[:-WEEK], time="time", target="y", past="temp,rain", horizon=24), data


def ending_in(data, column, steps, values):
    return data.assign(**{column: np.append(data[column][:-steps], values + np.zeros(steps))})


def test_a_dead_feed_or_a_week_under_new_dates_is_asked_about(calls):
    model, data = calls
    for wrong, message in (
        (ending_in(data, "y", WEEK, 0), '"y" stays at 0'),
        (ending_in(data, "y", WEEK, 47), '"y" stays at 47'),
        (ending_in(data, "temp", 48, 0), '"temp" stays at 0'),
        (ending_in(data, "y", WEEK, data["y"].to_numpy()[-2 * WEEK : -WEEK]), "168 steps before"),
    ):
        for first in (0, 3 * WEEK):
            with pytest.raises(GatewiseError, match=message):
                deepcopy(model).update(wrong[first:])


def test_a_long_weekend_and_a_dry_week_are_taken_and_an_accepted_run_may_go_on(calls):
    model, data = calls
    deepcopy(model).update(ending_in(ending_in(data, "y", 72, 0), "rain", WEEK, 0))
    stuck = ending_in(data, "temp", WEEK, 3)
    deepcopy(model).update(stuck[:-120], accept_changes=True).update(stuck)


def test_one_month_shows_a_copy_in_several_series_or_a_first_zero():
    time, rng = pd.date_range("2015", periods=100, freq="MS"), np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(5000, 200, (100, 6)), time.rename("time"))

    def rows(wide):
        return wide.melt(var_name="id", value_name="y", ignore_index=False).reset_index()

    model = fit(rows(wide[:-1]), id="id", time="time", target="y", horizon=3)
    for last, message in (wide.iloc[-2], "new dates"), (wide.iloc[-1] * (wide.columns > 0), "to 0"):
        wrong = wide.copy()
        wrong.iloc[-1] = last
        with pytest.raises(GatewiseError, match=message):
            model.update(rows(wrong))
    model.update(rows(wide))


def daily(time, level):
    noise = np.random.default_rng(0).normal(1, 0.03, len(time))
    return pd.DataFrame({"time": time, "y": level * noise})


@pytest.mark.parametrize("share", [0.5, 0.3])
def test_a_fall_that_came_last_christmas_too_is_taken_but_not_a_deeper_one(share):
    time = pd.date_range("2023-06-01", "2024-12-30")
    holidays = (time.month == 12) & (time.day >= 24)
    data = daily(time, 1000 * np.where(holidays, share * np.where(time.year == 2023, 1, 0.82), 1))
    model = fit(data[:-7], time="time", target="y", horizon=7)
    with pytest.raises(GatewiseError, match="Check its unit"):
        model.update(ending_in(data, "y", 7, 0.45 * data["y"].to_numpy()[-7:]))
    model.update(data)


def test_the_end_of_a_peak_is_no_unit_in_a_file_that_holds_only_the_peak():
    time = pd.date_range("2024-01-01", periods=330)
    data = daily(time, np.append(np.interp(range(323), [280, 300], [1000, 1400]), [1000] * 7))
    fit(data[:-7], time="time", target="y", horizon=7).update(data[-28:])
