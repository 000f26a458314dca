"""How young and new series open and close. All are synthetic."""

from copy import deepcopy
from itertools import product

import numpy as np
import pandas as pd
import pytest
from forecast_samples import fit, numbers
from numpy.testing import assert_allclose

import gatewise

STALLS = {"id": "id", "time": "time", "target": "y", "horizon": 7}


def stall(name, size=100, start="2021-01-01", season=(501, 930)):
    time = pd.date_range(start, "2023-12-31")
    is_open = (100 * time.month + time.day).isin(range(season[0], season[1] + 1))
    sales = np.random.default_rng(ord(name)).normal(size, size / 20, len(time)) * is_open
    return pd.DataFrame({"id": name, "time": time, "open": 1 * is_open, "y": sales})


def up_to(data, day):
    week = data[data["time"] <= pd.Timestamp(day) + pd.Timedelta(days=7)]
    return week.assign(y=week["y"].where(week["time"] <= day))


def trained(*stalls, **options):
    return fit(pd.concat(stalls).query("time < '2023'"), **STALLS, **options)


@pytest.fixture(scope="module")
def flagged():
    """Each has a season of its own, so only the flag tells of a new one's."""
    seasons = {"a": (301, 731), "b": (501, 930), "c": (701, 1130)}
    return trained(*(stall(name, season=each) for name, each in seasons.items()), known="open")


@pytest.mark.parametrize("size", [10, 1000])
@pytest.mark.parametrize("day", ["2023-04-30", "2023-05-01", "2023-05-02"])
def test_a_flag_opens_a_new_id_at_its_own_size(flagged, size, day):
    table = flagged.predict(up_to(stall("n", size, "2022-06-01"), day))
    assert_allclose(table["forecast"], size, rtol=0.35)
    assert ((table["q0.1"] < size) & (table["q0.9"] > size)).all()
    assert "out of line" not in str(table.attrs)


def test_a_flag_closes_a_new_id_until_it_sells_while_closed(flagged, tmp_path):
    flagged.save(tmp_path / "stalls.gw")
    model, data = gatewise.load(tmp_path / "stalls.gw"), stall("n", 30, "2023-05-01")
    table = model.predict(up_to(data, "2023-09-28"))
    assert list((numbers(table) == 0).all(axis=1)) == [False] * 2 + [True] * 5
    assert "out of line" not in str(model.predict(up_to(data, "2023-10-01")).attrs)
    data.loc[data["time"] == "2023-09-20", "open"] = 0
    assert model.predict(up_to(data, "2023-09-28"))["q0.9"].all()


def test_an_update_keeps_a_switch_until_values_come_at_it(flagged):
    data = stall("b").query("'2022-06' <= time < '2023-02'")
    for extra, is_kept in (0, True), (50, False):
        rows = data.assign(y=data["y"] + extra * (data["time"] > "2023"))
        model = deepcopy(flagged).update(rows, accept_changes=True, max_steps=1)
        assert bool(model.pipeline.columns.switches) == is_kept


def test_snow_in_a_closed_winter_is_no_switch():
    data = stall("a")
    data["snow"] = 1 * (data["time"].dt.month.isin([1, 2]) & (data["time"].dt.day % 3 == 0))
    assert trained(data, known="snow").pipeline.columns.switches is None


MID_MONTH = (415, 1015)


@pytest.fixture(scope="module")
def unflagged():
    young = stall("y", 30, "2022-06-01", MID_MONTH)
    return trained(stall("a", season=MID_MONTH), stall("b", 200, season=MID_MONTH), young)


@pytest.mark.parametrize("name", ["y", "n"])
@pytest.mark.parametrize("day", ["2023-04-11", "2023-04-15", "2023-10-12", "2023-10-16"])
def test_a_young_series_opens_and_closes_with_the_others(unflagged, name, day):
    data = stall(name, 30, "2022-06-01", MID_MONTH)
    table = unflagged.predict(up_to(data, day))
    expected = 30 * table.merge(data, on="time")["open"]
    assert_allclose(table["forecast"], expected, rtol=0.2)
    assert expected.between(table["q0.1"], table["q0.9"]).all()
    assert "out of line" not in str(table.attrs)


def test_a_season_that_runs_late_or_never_began_does_not_follow_the_others(unflagged):
    late = stall("a", season=(415, 1031))
    assert (unflagged.predict(up_to(late, "2023-10-17"))["forecast"] > 50).all()
    for data in stall("n", 0, "2022-06-01"), stall("n", 30, "2022-06-01", (601, 1231)):
        assert (unflagged.predict(up_to(data, "2023-04-14"))["forecast"] < 3).all()


def test_a_new_id_is_forecast_alike_beside_an_older_one(unflagged):
    young, old = stall("n", 30, "2022-05-01", MID_MONTH), stall("o", season=(601, 831))
    alone = unflagged.predict(up_to(young, "2023-04-11"))
    beside = unflagged.predict(up_to(pd.concat([young, old]), "2023-04-11"))
    assert_allclose(numbers(beside[:7]), numbers(alone), rtol=1e-4)


@pytest.mark.parametrize(("name", "day"), [("flagged", "2023-04-28"), ("unflagged", "2023-04-12")])
def test_a_stream_keeps_the_size_of_a_closed_new_id_but_not_a_glitch(name, day, request):
    model = request.getfixturevalue(name)
    data = stall("n", 10, "2022-06-01", (501, 930) if name == "flagged" else MID_MONTH)
    data.loc[data["time"] == "2022-07-01", "y"] = 500
    history, stream = up_to(data, day), model.stream()
    future = {"future": history[-8:].drop(columns="y")} if name == "flagged" else {}
    stream.step(history[:-8], **future)
    table = stream.step(history[-8:])
    assert_allclose(numbers(table), numbers(model.predict(history)), rtol=1e-4, atol=1e-4)
    assert 6 < table["forecast"].iloc[-1] < 14
    shares = model.explain(history).groupby("time")["contribution"].sum()
    assert_allclose(shares, table["forecast"], rtol=1e-4, atol=1e-4)


def test_the_interval_after_a_restart_narrows_by_degrees(unflagged):
    data = stall("a", season=MID_MONTH)
    tables = [unflagged.predict(up_to(data, f"2023-04-{day}")) for day in (16, 18)]
    second, fourth = ((each["q0.9"] - each["q0.1"]).min() for each in tables)
    assert second > 90 > fourth > 45


def shop(name, opens_on_holidays=False):
    """It is shut on some days. Its holidays come in bursts, more than a window apart."""
    data = stall(name, season=(101, 1231))
    time = data["time"].dt
    data["holiday"] = 1 * (time.month.isin([1, 7]) & time.day.isin([3, 8, 13]))
    data["open"] = 1 * (time.day != 5) * (opens_on_holidays | (data["holiday"] == 0))
    return data.assign(y=data["y"] * data["open"])


def test_a_shop_that_opens_on_holidays_is_closed_only_by_its_flag():
    learned = shop("a", True).query("time > '2022-07-10'")
    model = trained(*map(shop, "bcdefghij"), learned, known=["open", "holiday"], max_steps=1)
    model.update(learned.query("'2022-11' <= time < '2023-01-03'"), max_steps=1)
    assert len(model.pipeline.columns.switches.values) == 2
    for name, day in product("an", ["2023-07-02", "2023-07-04"]):
        history, stream = up_to(shop(name, True), day), model.stream()
        table = model.predict(history)
        assert list(table["q0.9"] > 0) == list(history["open"][-7:] == 1)
        stream.step(history[:-8], future=history[-8:].drop(columns="y"))
        assert_allclose(numbers(stream.step(history[-8:])), numbers(table), rtol=1e-4, atol=1e-4)


def test_a_holiday_does_not_overrule_a_flag_that_says_open():
    model = trained(shop("a"), shop("b"), known=["open", "holiday"], max_steps=1)
    model.update(shop("a").query("'2022-11' <= time < '2023-01-03'"), max_steps=1)
    assert len(model.pipeline.columns.switches.values) == 2
    history = up_to(shop("a"), "2023-07-02")
    history.loc[history["time"] == "2023-07-03", "open"] = 1
    assert list(model.predict(history)["q0.9"] > 0) == list(history["open"][-7:] == 1)


def test_a_column_that_is_a_switch_can_be_tried_as_a_leak(caplog):
    data = stall("a", season=(101, 1231)).query("time >= '2022-07'")
    data["y"] *= data["time"].dt.day % 5 > 0
    model = trained(data.assign(takings=2 * data["y"]), known="takings")
    assert model.pipeline.columns.switches
    assert 'target-leak: The input "takings"' in caplog.text


def test_a_new_id_that_is_shut_on_most_days_keeps_its_own_pattern(flagged):
    data = stall("n", start="2023-05-01")
    weekday = data["time"].dt.day_of_week
    data["open"] = 1 * (weekday >= 5)
    data["y"] *= data["open"] * np.where(weekday == 6, 3, 1)
    saturday, sunday = flagged.predict(up_to(data, "2023-05-21"))["forecast"][-2:]
    assert sunday > 1.1 * saturday


def test_a_new_item_opens_at_the_size_of_its_kind_among_unlike_ones():
    sizes = {"a": 10, "b": 10, "c": 10, "d": 10, "e": 1000, "f": 1000}
    stalls = [stall(x, size).assign(kind=f"k{size}") for x, size in sizes.items()]
    model = trained(*stalls, known="open", static="kind")
    table = model.predict(up_to(stall("n", start="2023-04-01").assign(kind="k1000"), "2023-04-30"))
    assert table["forecast"].between(300, 1000).all()  # two of a kind are not fully believed


def test_a_flag_opens_a_series_that_first_ran_during_validation():
    winter = stall("w", 30, "2022-11-01", season=(1201, 1231))
    table = trained(stall("a"), winter, known="open").predict(up_to(winter, "2023-11-30"))
    assert_allclose(table["forecast"], 30, rtol=0.2)


def test_a_young_winter_series_does_not_take_the_rest_of_the_others_winter():
    winter = stall("w", start="2022-12-01", season=(101, 1231))
    table = trained(stall("a"), stall("b"), winter).predict(up_to(winter, "2022-12-31"))
    assert table["q0.9"].all()
    assert (table["forecast"] > 50).all()


@pytest.mark.parametrize("days", [10, 120])
def test_a_learned_series_opens_again_at_its_own_level(flagged, days):
    data = stall("b", 300, season=(101, 1231))
    is_shut = data["time"].between(pd.Timestamp("2023-08-01") - pd.Timedelta(days=days), "2023-08")
    data.loc[is_shut, ["open", "y"]] = 0
    table = flagged.predict(up_to(data, "2023-08-01"))
    assert_allclose(table["forecast"], 300, rtol=0.15)
    assert ((table["q0.1"] < 270) & (table["q0.9"] > 330)).all()
    assert_allclose(flagged.predict(up_to(data, "2023-08-01")[-12:])["forecast"], 100, rtol=0.15)


def test_a_new_id_that_opens_with_losses_does_not_get_the_others_level(flagged):
    assert (flagged.predict(up_to(stall("n").eval("y = -y"), "2023-05-03"))["forecast"] < 0).all()


def test_an_empty_cell_is_no_switch_as_any_new_category_has_its_code():
    data = stall("a").assign(menu=lambda x: np.where(x["open"], "fish", None))
    assert trained(data, known="menu").pipeline.columns.switches is None


def updated(model, rows):
    return deepcopy(model).update(rows, accept_changes=True, max_steps=1)


def test_an_update_that_brings_a_seasonal_series_closes_no_earlier_one():
    shop = stall("a", season=(101, 1231))
    rows = pd.concat([shop.query("'2022-12' <= time"), stall("k")]).query("time < '2023-07'")
    assert updated(trained(shop), rows).predict(up_to(shop, "2023-09-28"))["forecast"].all()


def test_a_closure_that_is_only_assumed_keeps_its_upper_end_and_goes_with_the_first_sale():
    shop = stall("s", 30, "2022-05-01", (101, 1231))
    model = fit(pd.concat([stall("a", start="2020"), shop]).query("time < '2022-09'"), **STALLS)
    for data in shop, shop.assign(id="new"):
        table = model.predict(up_to(data, "2022-09-30"))
        assert (table["forecast"] == 0).all()
        assert (table["q0.9"] > 30).all()
    assert model.predict(up_to(shop, "2022-09-30"), sum_over=7)["q0.9"].item() > 170
    model = updated(model, shop.query("time < '2022-10-20'"))
    assert not model.pipeline.columns.closed_months.closed[2].any()


def test_a_new_id_may_lack_the_one_target_that_closes():
    data = stall("a").assign(z=lambda x: 50 + x.index % 7)
    model = fit(data.query("time < '2023'"), **STALLS | {"target": "y,z"})
    new = data.assign(id="n", y=data["y"].where(data["time"] < "2023-06"))
    assert set(model.predict(new.query("time < '2023-08-20'"))["target"]) == {"z"}


def test_a_series_that_joins_while_closed_takes_the_shared_months_once_it_runs(unflagged):
    joiner, model = stall("j", 30, "2023-01-01", MID_MONTH), unflagged
    for end in "2023-04", "2023-08":
        model = updated(model, joiner[joiner["time"] < end])
    assert not model.predict(up_to(joiner, "2023-10-15"))["forecast"].any()
    # What was lent to the young series has not changed how a new one opens.
    table = model.predict(up_to(stall("n", 30, "2022-06-01", MID_MONTH), "2023-04-14"))
    assert_allclose(table["forecast"], 30, rtol=0.2)


def test_a_learned_series_does_not_reopen_at_the_others_share_of_its_one_sale():
    data = stall("c", season=(701, 1130))
    data.loc[data["time"].between("2021-11-25", "2021-11-28"), "y"] *= 8
    model = trained(stall("a"), stall("b"), data, known="open")
    early = data.assign(open=data["open"] | data["time"].between("2023-03-01", "2023-03-07"))
    assert_allclose(model.predict(up_to(early, "2023-02-28"))["forecast"], 100, rtol=0.2)


def test_a_switch_that_an_update_finds_closes_only_the_series_that_it_brings():
    def shop(name, shuts):
        data = stall(name, season=(101, 1231)).assign(holiday=lambda x: 1 * (x["time"].dt.day == 5))
        return data.assign(y=data["y"] * (1 - shuts * data["holiday"]))

    old, new = shop("a", False), shop("k", True)
    model = updated(trained(old, known="holiday"), new.query("time < '2023-02'"))
    table = model.predict(up_to(pd.concat([old, new]), "2023-02-04"))
    assert list(np.flatnonzero(table["forecast"] < 50)) == [7]


def relisted(name, delisted):
    data = stall(name, season=(101, 1231)).assign(promo=lambda x: 1 * (x.index % 17 < 3))
    data.loc[(data.index % 30 == 0) | data["time"].between(delisted, "2023-03-21"), "open"] = 0
    data.loc[data["time"] == "2023-03-24", "promo"] = 1
    return data.assign(y=data["y"] * data["open"] * (1 + data["promo"]))


@pytest.fixture(scope="module", params=[91, 7])
def promoted(request):
    return trained(relisted("a", "2023"), known="open,promo", lookback=request.param)


@pytest.mark.parametrize("name", ["a", "n"])
@pytest.mark.parametrize("delisted", ["2023-03", "2022-11"])
def test_a_relisted_product_keeps_its_promotions(promoted, name, delisted):
    history = up_to(relisted(name, delisted), "2023-03-21")
    table = promoted.predict(history).merge(history, on="time")
    assert_allclose(table["forecast"], 100 * (1 + table["promo"]) * table["open"], rtol=0.2)
    shares = promoted.explain(history).query("input == 'promo'")["contribution"]
    # A promotion needs the flag, so they share its credit.
    assert_allclose(shares, 50 * table["promo"] * table["open"], atol=12)


def test_a_monthly_series_reopens_with_its_season():
    time, rng = pd.date_range("2005", periods=228, freq="MS"), np.random.default_rng(0)
    mean, step = 100 + 40 * np.sin(time.month.to_numpy() * np.pi / 6), np.arange(228)
    is_open = (step % 11 > 0) & ~np.isin(step, range(200, 216))
    data = pd.DataFrame({"time": time, "open": 1 * is_open, "y": rng.normal(mean, 3) * is_open})
    model = fit(data[:200], time="time", target="y", known="open", horizon=12)
    table = model.predict(data.assign(y=data["y"][:216]))
    assert_allclose(table["forecast"], (mean * is_open)[216:], rtol=0.15)


def test_a_season_that_begins_low_reopens_low():
    data = pd.concat([stall(name, start="2022") for name in "ab"])
    data["y"] *= np.where(data["time"].dt.month.isin([6, 7, 8]), 5, 1)
    table = trained(data, known="open").predict(up_to(data, "2023-04-30"))
    assert_allclose(table["forecast"], 100, rtol=0.2)
