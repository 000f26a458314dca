import json

import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, fit, hourly, shops

import gatewise
from gatewise.cli import main

MARKUP = '</script><img src=x onerror="document.title=1">{{7*7}}'


def sites(change=lambda data: data):
    data = pd.concat(
        [hourly(1000, seed).assign(site=name) for seed, name in enumerate(["a", MARKUP])]
    )
    return pd.concat([data[data.index < 700], change(data[data.index >= 700])])


@pytest.fixture(scope="module")
def model():
    return fit(sites(), id="site", known="temp,sky", holdout=400, max_steps=60, **LOAD)


@pytest.mark.parametrize(
    ("change", "action", "reason"),
    [
        (lambda data: data, "keep", "coverage"),
        (
            lambda data: data.assign(load=data["load"] - 15 * (data["sky"] == "cloud")),
            "retrain",
            "MAE",
        ),
        (lambda data: data.assign(sky=MARKUP), "update", "has not learned"),
        (lambda data: data.assign(temp=data["temp"] + 9, load=data["load"] + 18), None, "outside"),
    ],
)
def test_the_verdict(model, change, action, reason):
    verdict = model.watch(sites(change)).to_dict()["verdict"]
    assert verdict["action"] in ([action] if action else ["update", "retrain"])
    assert reason in " ".join(verdict["reasons"])


def test_one_horizon_is_enough_for_a_gross_error(model):
    data = sites()[lambda data: (data["site"] == "a") & (data.index < 606)]
    assert model.watch(data).advice.action == "keep"
    data.loc[600:, "load"] = 260 - data.loc[600:, "load"]
    assert "times the" in str(model.watch(data).advice)


def test_a_series_is_held_against_its_own_validation(tmp_path):
    data = shops({"a": 400, "b": 400, "c": 400, "new": 200})
    data["sales"] *= data["shop"].map({"a": 1, "b": 1, "c": 20, "new": 100})
    old = data[(data["shop"] != "new") & (data["time"] < "2023-08-01")]
    model = fit(old, id="shop", time="time", target="sales", horizon=7, max_steps=30)
    assert "error has grown" not in model.watch(data[data["shop"] == "c"]).html()
    assert [each.title for each in model.watch(data).advice.reasons] == ["There are new series"]
    small = data[data["shop"] == "a"].copy()
    small.loc[250:, "sales"] += np.random.default_rng(0).normal(0, 4, 150)
    assert "error has grown" in model.watch(small).html()
    model.update(data[data["time"] < "2023-09-01"], output=tmp_path / "new.gw")
    assert gatewise.load(tmp_path / "new.gw").watch(data).advice.action == "keep"


def test_a_week_of_larger_errors_shows_in_shops_of_uneven_size():
    data = shops(dict.fromkeys(range(20), 207))
    week = data["time"] > "2023-12-24"
    data.loc[week, "sales"] += (
        np.random.default_rng(1).normal(0, 2.2, 140) * (1 + data["shop"])[week]
    )
    data["sales"] *= (1 + 0.1 * data["shop"]) / (1 + data["shop"]) * 3 ** (data["shop"] // 7)
    model = fit(data[~week], id="shop", time="time", target="sales", horizon=7, max_steps=30)
    assert "times the" in str(model.watch(data).advice)


def test_a_large_target_does_not_hide_a_small_one():
    data = hourly(1000).assign(large=1000 * hourly(1000, seed=1)["load"])
    model = fit(data[:600], known="temp", max_steps=30, **LOAD | {"target": "load,large"})
    data.loc[600:, "load"] += np.random.default_rng(2).normal(0, 8, 400)
    assert 'The MAE of "load" in' in str(model.watch(data).advice)


def test_medians_of_sparse_sales_are_not_called_biased():
    data = shops(dict.fromkeys("abcdef", 400))
    data["sales"] = np.random.default_rng(0).poisson(0.15, len(data))
    settings = {"loss": "mae", "holdout": 120, "max_steps": 60}
    model = fit(data, id="shop", time="time", target="sales", horizon=7, **settings)
    watch = model.watch(data)
    assert watch.report["bias"] < -0.5 * watch.report["mae"]
    assert "too low" not in str(watch.advice)


def test_one_new_step_says_nothing_of_the_coverage_or_the_unit():
    data = shops(dict.fromkeys("abcde", 60))
    data["sales"] = data.groupby("shop").cumcount() + np.random.default_rng(0).normal(100, 1, 300)
    model = fit(data, id="shop", time="time", target="sales", horizon=3, holdout=1)
    model.pipeline.stretch *= 10
    advice = str(model.watch(data).advice)
    assert "outside the learned range" in advice
    assert "covers" not in advice
    assert "unit" not in advice


def test_an_accepted_jump_is_the_new_normal_but_a_later_fault_is_not(tmp_path):
    data = hourly(1200)
    data.loc[660:, "load"] *= 5
    model = fit(data[:600], max_steps=30, **LOAD)
    assert model.watch(data[:800]).advice.action != "keep"
    model.update(data[:800], accept_changes=True, output=tmp_path / "new.gw")
    model = gatewise.load(tmp_path / "new.gw")
    assert model.watch(data).advice.action == "keep"
    data.loc[1000:, "load"] += np.random.default_rng(1).normal(0, 100, 200)
    assert "error has grown" in model.watch(data).html()


def test_a_steady_trend_is_no_cause_for_an_update():
    data = hourly(1400)
    data = data.assign(temp=data["temp"] + 0.05 * data.index, load=data["load"] + 0.1 * data.index)
    model = fit(data[:600], known="temp", max_steps=30, **LOAD)
    for stop in range(800, 1401, 200):
        advice = model.watch(data[:stop]).advice
        assert advice.action == "keep"
        assert '"temp" is outside the learned range' in str(advice)
        model.update(data[:stop])


def test_updates_that_do_not_help_end_in_training():
    data = hourly(1400)
    model = fit(data[:600], known="temp", max_steps=30, **LOAD)
    actions = []
    for stop in range(800, 1401, 200):
        model.pipeline.stretch *= 100
        actions.append(model.watch(data[:stop]).advice.action)
        model.update(data[:stop], max_steps=1)
    assert actions == ["update", "update", "update", "retrain"]


def test_learned_steps_earn_no_verdict(model):
    watch = model.watch(sites().loc[lambda data: data.index < 600], include_seen=True)
    assert watch.advice.action == "unknown"
    assert "No step is new" in watch.html()


def test_the_tables_agree_with_the_backtest(model):
    data = sites()
    tables, table = model.watch(data).tables(), model.backtest(data).merge(data)
    error = (table["forecast"] - table["actual"]).abs()
    conditions = tables["by_condition"].set_index("condition")["mae"]
    hottest = table["temp"] > table["temp"].quantile(0.95)
    assert conditions.filter(like="temp above").item() == pytest.approx(error[hottest].mean())
    assert conditions["sky is clear"] == pytest.approx(error[table["sky"] == "clear"].mean())
    by_day = error.groupby(table["time"].dt.date).mean()
    assert tables["worst_times"]["time"].iloc[0].startswith(str(by_day.idxmax()))
    over_time = tables["over_time"]
    assert np.average(over_time["mae"], weights=over_time["steps"]) == pytest.approx(error.mean())


@pytest.mark.parametrize(
    "settings",
    [
        {"time": "time", "holidays": "DE", "holdout": 70},
        {"time": "none", "quantiles": "0.5", "holdout": 1},
    ],
)
def test_pages_of_other_kinds_of_series(settings):
    data = shops({"a": 200, "b": 150}).assign(more=lambda data: 2 * data["sales"])
    watch = fit(data, id="shop", target="sales,more", horizon=7, **settings).watch(data)
    assert "shop=b: more" in watch.html()
    assert "NaN" not in watch.html() + json.dumps(watch.to_dict())


def test_the_page_works_offline_and_keeps_text_as_text(model, page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("m.gw")
    sites(lambda data: data.assign(sky=MARKUP)).to_csv("load.csv", index=False)
    assert main(["evaluate", "m.gw", "load.csv", "-o", "report.html", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"]["action"] == "update"
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 420, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("#verdict").inner_text() == "Update it"
    for section in ("#series", "#conditions"):
        assert MARKUP in page.locator(section).inner_text()
    assert page.locator("#time svg").count() == 4
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 420
    assert not errors
    assert [url for url in requests if not url.startswith("file:")] == []


def test_another_task_gets_its_plain_report():
    x, y = np.random.default_rng(0).normal(size=(60, 8, 2)), np.resize(["calm", MARKUP], 60)
    watch = gatewise.Classifier(max_steps=3, hidden=4).fit(x[:40], y[:40]).watch(x, y=y)
    assert "accuracy" in watch.html()
    assert "{{7*7}}" in watch.html()
    assert "<img" not in watch.html()
    assert watch.to_dict() == watch.report.to_dict()
