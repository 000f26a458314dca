import numpy as np
import pandas as pd
import pytest
from c_programs import assert_c_equals_predict, needs_cc, run_c
from ship_models import SENSORS, TINY, engines, pumps, trained

import gatewise
from gatewise import GatewiseError
from gatewise.cli import main
from gatewise.exporting.c import host
from gatewise.tasks.shared.sensors.training import stepping

pytestmark = needs_cc
ONE_WAY = TINY | SENSORS | {"label": "kind", "filters": 0}


def with_gaps(data):
    data = data.copy()
    first, second = [name for name in ("heat", "noise", "s0", "s1") if name in data]
    data.loc[[0, 1, 9, 10, 11], first], data.loc[[4, 30], second] = np.nan, np.nan
    return data.assign(mode=data["mode"].mask(data.index == 7, "new")) if "mode" in data else data


@pytest.mark.parametrize("kind", ["life", "own start", "windows", "alarms", "one way", "faults"])
def test_a_sensor_model_in_c_equals_predict(kind, tmp_path):
    model, data = trained(kind)
    exported = gatewise.export(model, tmp_path / "net.c")
    assert_c_equals_predict(model, with_gaps(data[:40]), exported.path)


def test_rows_of_nan_in_c_are_the_absent_rows_of_predict(tmp_path):
    step = np.arange(400)
    rows = pd.DataFrame({"flow": np.sin(step / 4), "heat": np.cos(step / 7)})
    rows += np.random.default_rng(0).normal(0, 0.1, rows.shape)
    model = gatewise.Detector(time="step", **TINY).fit(rows.assign(step=step))
    source = gatewise.export(model, tmp_path / "net.c").path
    rows.loc[[60, 70, 71, *range(90, 98), *range(130, 139), *range(200, 250)]] = np.nan
    scores, present = run_c(source, rows)[:, 0], rows["flow"].notna()
    expected = model.predict(rows.assign(step=step)[present])["score"]
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(scores[present], expected, atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"filters": 16, "window": 12, "stride": 5, "segment": 2, "whiten": True, "clamp": 1.5},
        {"pool": "max", "segment": 4, "downtime": "down", "events": "knock", "cell": "event-lstm"},
        {"pool": "mean", "false_alarm_rate": 0.3, "affine": True, "difference": 1},
    ],
    ids=["windows", "events", "threshold"],
)
def test_a_classifiers_options_reach_c(settings, tmp_path):
    model = gatewise.Classifier(**ONE_WAY | settings).fit(with_gaps(engines()))
    assert gatewise.export(model, tmp_path / "net.c").error < 1e-4


def test_a_regressor_on_a_log_scale_keeps_to_predict_over_many_windows(tmp_path):
    data = pumps(1200).eval("wear = (s0 - 498) ** 2").drop(columns=["unit", "down"])
    model = gatewise.Regressor(**TINY, target="wear", log=True, trust="s0").fit(data)
    assert_c_equals_predict(model, data, gatewise.export(model, tmp_path / "net.c").path)


def test_names_stay_text(tmp_path):
    names = ['a*/ int x; /*"\\', "Temperatur °C ??/\n#error", "%s {{ name }}"]
    data = engines().rename(columns=dict(zip(["heat", "noise", "mode"], names, strict=True)))
    data["kind"] = data["kind"].map({"worn": '"); abort(); //', "new": "摩耗\u202e\\"})
    data[names[2]] = data[names[2]].replace("idle", "*/ ?? \\")
    model = gatewise.Classifier(**ONE_WAY | {"inputs": names}).fit(data)
    assert_c_equals_predict(model, data[:10], gatewise.export(model, tmp_path / "net.c").path)
    assert "°C" in (tmp_path / "net.h").read_text("utf-8")


def test_the_command_writes_int8_that_is_judged_on_data(tmp_path, monkeypatch, capsys):
    (model, data), _ = trained("own start"), monkeypatch.chdir(tmp_path)
    model = gatewise.Regressor(**TINY | SENSORS, remaining_life=30).fit(data)
    model.save("life.gw")
    data.to_csv("runs.csv", index=False)
    arguments = ["export", "life.gw", "-o", "net.c", "--precision", "int8", "--check", "runs.csv"]
    assert main(arguments) == 0
    said = capsys.readouterr().out
    assert all(word in said for word in ("in int8", "Flash", "RAM", "multiplies", "within"))
    assert 'x holds "heat"' in said
    assert_c_equals_predict(model, data[:40], tmp_path / "net.c", tolerance=0.01)
    assert main([*arguments, "--tolerance", "0"]) == 1


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("forecast", "sensor readings"), ("reviews", "sensor readings"), ("cropped", "--crop")],
)
def test_other_models_are_refused_with_the_reason(kind, reason, tmp_path):
    model = trained(kind)[0]
    if kind == "cropped":
        model = gatewise.Classifier(**ONE_WAY, crop=9).fit(engines())
    with pytest.raises(GatewiseError, match=reason):
        gatewise.export(model, tmp_path / "net.c")


def test_a_model_that_reads_both_ways_is_refused(tmp_path):
    model = gatewise.Classifier(**ONE_WAY | {"bidirectional": True}).fit(engines())
    with pytest.raises(GatewiseError, match="--no-bidirectional"):
        gatewise.export(model, tmp_path / "net.c")


@pytest.mark.parametrize("compilers", [host.COMPILERS, ()])
def test_a_step_that_differs_from_predict_is_not_written(compilers, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "COMPILERS", compilers)
    monkeypatch.setattr(stepping, "standardised", lambda values, scaler: values)
    with pytest.raises(GatewiseError, match="differs from the model"):
        gatewise.export(trained("alarms")[0], tmp_path / "net.c")
    assert not list(tmp_path.iterdir())
