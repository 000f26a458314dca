"""Openings in weekly steps, and after closures that are rare or not quite 0. All are synthetic."""

import numpy as np
import pandas as pd
import pytest
from forecast_samples import fit, numbers
from numpy.testing import assert_allclose

from gatewise.tasks.forecast.curves import Curves
from gatewise.tasks.forecast.one_off import one_off_closures

SHOPS = {"id": "id", "time": "time", "target": "y", "horizon": 4}


def shop(name, size=100, start="2020", step="W", first_month=5, base=0.0):
    time = pd.date_range(start, "2023-12-31", freq=step)
    is_open = time.month.isin(range(first_month, first_month + 5))
    sales = np.random.default_rng(ord(name)).normal(size, size / 20, len(time))
    sales *= np.where(is_open, 1, base)
    return pd.DataFrame({"id": name, "time": time, "open": 1 * is_open, "y": sales})


def up_to(data, day, horizon=4):
    rows = data[: (data["time"] <= day).sum() + horizon]
    return rows.assign(y=rows["y"].where(rows["time"] <= day))


def trained(*shops, **options):
    return fit(pd.concat(shops).query("time < '2023'"), **SHOPS | options)


def assert_opens(table, size):
    assert_allclose(table["forecast"], size, rtol=0.35)
    assert ((table["q0.1"] < size) & (table["q0.9"] > size)).all()
    assert "out of line" not in str(table.attrs)


@pytest.fixture(scope="module")
def weekly():
    return trained(*map(shop, "abc"), known="open")


@pytest.mark.parametrize(("size", "start"), [(100, "2022-11"), (10, "2022-06"), (1000, "2022-06")])
@pytest.mark.parametrize("day", ["2023-04-30", "2023-05-07", "2023-05-14", "2023-05-28"])
def test_a_flag_opens_a_new_weekly_id(weekly, size, start, day):
    assert_opens(weekly.predict(up_to(shop("n", size, start), day)), size)


def test_with_no_flag_weeks_open_as_the_learned_months_did():
    model = trained(*(shop(name).drop(columns="open") for name in "abc"))
    for day in "2023-04-30", "2023-05-07":
        assert_opens(model.predict(up_to(shop("n", 10, "2022-06"), day)), 10)
    # A year before, this week was the first of May.
    assert_opens(model.predict(up_to(shop("a"), "2023-04-30")), 100)
    never_ran = model.predict(up_to(shop("n", start="2022-11"), "2023-05-07"))
    assert (never_ran["q0.9"] > 90).all()


@pytest.fixture(scope="module")
def with_base_load():
    months = {"a": 3, "b": 5, "c": 7}
    return trained(*(shop(x, first_month=n, base=0.05) for x, n in months.items()), known="open")


@pytest.mark.parametrize(("size", "start"), [(10, "2022-11"), (1000, "2022-06")])
@pytest.mark.parametrize("day", ["2023-04-30", "2023-05-07", "2023-05-14"])
def test_a_flag_opens_a_new_id_from_its_base_load(with_base_load, size, start, day):
    assert with_base_load.pipeline.columns.switches is None
    history, stream = up_to(shop("n", size, start, base=0.05), day), with_base_load.stream()
    assert_opens(table := with_base_load.predict(history), size)
    stream.step(history[:-5], future=history[-5:].drop(columns="y"))
    assert_allclose(numbers(stream.step(history[-5:])), numbers(table), rtol=1e-4)


def locked_down(*spans):
    data = shop("a", start="2022", step="D", base=1).assign(open=1)
    for span in spans:
        data.loc[data["time"].between(*span), ["open", "y"]] = 0
    return data


def test_one_lockdown_makes_a_switch_at_which_a_blank_is_a_zero():
    data = locked_down(("2022-03-15", "2022-05-10"), ("2023-03-01", "2023-03-31"))
    model = trained(data, known="open")
    assert not numbers(model.predict(up_to(data, "2023-02-28"))).any()
    assert_opens(table := model.predict(history := up_to(data, "2023-04-01")), 100)
    blank = history.assign(y=history["y"].where(history["open"] == 1))
    assert_allclose(numbers(model.predict(blank)), numbers(table))


def test_one_promotion_with_no_sale_is_no_switch_for_a_slow_seller():
    data = locked_down().assign(promo=lambda x: 1 * x.index.isin(range(100, 110)))
    data["y"] = (data.index % 11 == 0) * 1.0
    busy = [locked_down().assign(id=name, promo=0) for name in "bcd"]
    assert trained(data, *busy, known="promo", max_steps=1).pipeline.columns.switches is None


def test_closed_sundays_in_a_long_gap_are_not_its_level():
    data = locked_down().assign(open=lambda x: 1 * (x["time"].dt.day_of_week < 6))
    model = trained(data := data.eval("y = y * open"), known="open", max_steps=1)
    history = up_to(data, "2023-06-06")
    history.loc[history["time"].between("2023-02", "2023-06-04"), "y"] = np.nan
    assert_allclose(model.predict(history)["forecast"], 100, rtol=0.3)


def test_the_days_before_a_large_promotion_are_no_rest():
    data = locked_down().assign(promo=lambda x: 1 * (x.index % 17 == 0))
    model = trained(data := data.eval("y = y + 500 * promo"), known="promo", max_steps=1)
    table = model.predict(up_to(data, data["time"][17 * 25 - 3]))
    assert table["forecast"].max() > 400
    assert (table["q0.9"] - table["q0.1"]).max() < 100


def test_a_new_id_rises_from_an_idle_summer_as_far_as_its_own_winter_did():
    def heated(name, response):
        data = shop(name, start="2021-06", step="D", base=1).drop(columns="open")
        cold = np.cos(2 * np.pi * data["time"].dt.day_of_year / 365) > 0.3
        data["cold"] = cold * np.random.default_rng(0).uniform(0.5, 1, len(data))
        return data.eval("y = y * (1 + @response * cold)")

    model = trained(heated("a", 20), heated("b", 20), known="cold", max_steps=1)
    for response in 0, 10:
        data = heated("n", response)
        table = model.predict(up_to(data, "2023-10-17")).merge(data, on="time")
        assert table["cold"].any()
        assert_allclose(table["forecast"], table["y"], rtol=0.3)
    launched = heated("n", 20).eval("y = y * (time >= '2023-05')")
    table = model.predict(up_to(launched, "2023-10-17")).merge(launched, on="time")
    assert_allclose(table["forecast"], table["y"], rtol=0.5)


@pytest.mark.parametrize(("step", "known", "left"), [("W", None, 0), ("MS", "open", 0.07)])
def test_a_lockdown_does_not_come_back_a_year_later(step, known, left):
    def resort(name):
        data = shop(name, start="2019" if step == "W" else "2012", step=step, base=0.5)
        return data.assign(open=1 - data["time"].between("2022-05", "2022-08-20"))

    never, data = resort("a"), pd.concat(map(resort, "abc"))
    data["y"] *= np.where(data["open"], 1, left)
    model = trained(data if known else data.drop(columns="open"), known=known)
    history = up_to(data[: len(never)], "2023-04-30")
    expected = model.predict(up_to(never.assign(open=1), "2023-04-30"))["forecast"]
    assert_allclose((table := model.predict(history))["forecast"], expected, rtol=0.15)
    assert (table["q0.9"] - table["q0.1"]).max() < 40
    assert "training range" not in str(table.attrs)


def test_a_strike_that_the_final_fit_learned_is_no_other_unit():
    data = locked_down(("2022-12-10", "2022-12-20")).drop(columns="open").query("time < '2023'")
    assert "training range" not in str(trained(data).predict(data).attrs)


def test_only_rare_zeros_that_have_ended_out_of_turn_are_forgotten():
    rare, routine = [9, 9, 9, 9, 9, 0, 0, 9, 9, 9, 9, 9], [9, 0, 9, 9] * 3
    stray, often = [9] * 9 + [0, 0, 1], [0, 9, 9, 0, 9, 9, 0, 9, 9, 0, 9, 9]
    found = one_off_closures(np.array([rare, routine, stray, often], float), 4)
    assert np.argwhere(found).tolist() == [[0, 5], [0, 6]]
    refund, slow_return = [9] * 5 + [0, -0.1] + [9] * 5, [9] * 8 + [0, 0, 3, 3]
    assert (one_off_closures(np.array([refund, slow_return]), 4) == found[:2]).all()
    growth, low_season = 1.5 ** np.arange(24), [1, 90, 90, 90] * 6
    assert not one_off_closures(np.array([growth, low_season]), 4).any()
    new_habit, launch = [9.0] * 16 + [0, 9, 9, 9] * 2, [np.nan] * 5 + [0, 0] + [9] * 17
    late_opening = [0, 9, 9, 9] * 4 + [0, 0, 9, 9] + [0, 9, 9, 9]
    assert not one_off_closures(np.array([new_habit, launch, late_opening]), 4).any()


def test_a_known_column_works_with_a_look_back_of_one():
    model = trained(data := locked_down(), known="open", lookback=1, max_steps=1)
    assert_allclose(model.predict(up_to(data, "2023-02-10"))["forecast"], 100, rtol=0.3)


def test_a_flag_that_only_came_with_a_holiday_leaves_both_outcomes_open(caplog):
    data = locked_down().assign(holiday=lambda x: 1 * (x["time"].dt.day == 5))
    data = data.assign(open=1 - data["holiday"], y=data["y"] * (1 - data["holiday"]))
    model, history = trained(data, known="open,holiday", max_steps=1), up_to(data, "2023-02-10")
    history.loc[history.index[-1], "open"] = 0
    table = model.predict(history)
    assert list(table["q0.1"] == 0) == [False, False, False, True]
    assert table["q0.9"].iloc[-1] > 100
    assert '"open" and "holiday" only marked a closure together' in caplog.text


def test_the_interval_widens_after_hours_that_were_closed_out_of_turn():
    time = pd.date_range("2022-11-01", "2023-01-20", freq="h")
    load = np.random.default_rng(0).normal(100 + 20 * np.sin(time.hour * np.pi / 12), 2)
    is_open = np.arange(len(time)) % 500 >= 12
    data = pd.DataFrame({"id": "a", "time": time, "open": 1 * is_open, "y": load * is_open})
    model = trained(data, known="open", max_steps=1)
    after, later = (model.predict(up_to(data, time[step])) for step in (1511, 1600))
    assert (
        (after["q0.9"] - after["forecast"]).min() > 25 > (later["q0.9"] - later["forecast"]).max()
    )


def test_a_few_rows_show_the_whole_of_a_large_effect():
    flag = np.isin(np.arange(300), range(150, 156)) * 1.0
    y = np.random.default_rng(0).normal(-8 * flag, 0.1)
    blocks, weights = np.arange(300) // 50, np.ones(300)
    curves = Curves.fit(flag[:, None], y, np.array([False]), blocks, weights, median=True)
    assert_allclose(np.diff(curves.heights[0]), -8, rtol=0.1)
