import copy
import json

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter
from sklearn.metrics import average_precision_score, roc_auc_score

import gatewise
from gatewise import Detector, GatewiseError
from gatewise.cli import main
from gatewise.notes import collect
from gatewise.tasks.detect.training.threshold import (
    CALMEST_SPELL,
    threshold_for,
    threshold_for_units,
)

RATE = 0.01
TINY = {"hidden": 4, "max_steps": 3}


def machine(steps, seed, start=0):
    """Synthetic readings. "heat" drifts, and "sum" follows two other channels."""
    rng, t = np.random.default_rng(seed), start + np.arange(steps)
    slow, fast = np.sin(t / 6), np.sin(t / 2.5)
    table = pd.DataFrame({"slow": slow, "fast": fast, "sum": slow + fast, "heat": t / 3000})
    return table + rng.normal(0, 0.1, table.shape)


@pytest.fixture(scope="module")
def model():
    normal = machine(4000, 0)
    normal.loc[900:960, "slow"] += 3
    normal.loc[2000, "heat"] = 123456.7
    normal.loc[3500:3560, "fast"] = 0.3
    return Detector(false_alarm_rate=RATE, max_steps=200).fit(normal)


def dated(table):
    return table.assign(at=pd.date_range("2024-05-01", periods=len(table), freq="10s"))


@pytest.fixture(scope="module")
def timed():
    return Detector(time="at", false_alarm_rate=RATE, max_steps=100).fit(dated(machine(3000, 0)))


@pytest.fixture
def later():
    return machine(2000, 1, start=6000)


def test_false_alarms_keep_their_rate_despite_drift_and_faults_in_training(model):
    assert RATE / 2 < model.predict(machine(8000, 2, start=4000))["alarm"].mean() < 2 * RATE
    assert any("in 3 places, look like faults" in line for line in model.notes)
    assert any("more rows like these, expect up to 5.1%" in line for line in model.notes)


@pytest.mark.parametrize(
    ("channel", "steps", "change"),
    [
        ("fast", 1, lambda x: x + 3),
        ("heat", 1200, lambda x: x + 1),
        ("slow", 1200, lambda x: x - 1.5),
        ("fast", 200, lambda x: np.sin(np.arange(len(x)) / 1.3)),
        ("heat", 200, lambda x: x[0]),
        ("sum", 200, lambda x: -x),
    ],
    ids=["spike", "shift of a drifting level", "shift of a rhythm", "rhythm", "stuck", "relation"],
)
def test_a_fault_alarms_while_it_lasts_and_names_its_channel(model, later, channel, steps, change):
    rows = slice(400, 400 + steps - 1)
    later.loc[rows, channel] = change(later.loc[rows, channel].to_numpy())
    table = model.predict(later)
    assert table.loc[rows, "alarm"].mean() > 0.9
    assert (table.loc[rows, "cause"] == channel).mean() > 0.9
    assert table["alarm"][400 + steps + 80 :].mean() < 3 * RATE


def test_gaps_are_neither_stuck_nor_spikes(model, later):
    later = later.mask(np.random.default_rng(0).random(later.shape) < 0.03)
    later.loc[500:800, "slow"] = later.loc[1200:1300] = later.loc[:20, "heat"] = np.nan
    assert model.predict(later)["alarm"].mean() < 3 * RATE


def test_absent_rows_are_an_outage_in_predict_and_in_a_stream(timed, tmp_path):
    later = dated(machine(4000, 1, start=3000))
    later = later[later.index % 200 >= later.index // 200 * 3]
    expected = timed.predict(later)
    assert expected["alarm"].mean() < 2 * RATE
    assert not expected.attrs["warnings"]
    evenly_spaced = dated(later)
    assert timed.predict(evenly_spaced)["alarm"].mean() > 3 * RATE
    stuck = later[:150].query("index % 3 > 0").assign(heat=1.0)
    assert (timed.predict(stuck).query("alarm == 1")["cause"] == "heat").sum() > 50

    gatewise.export(timed, tmp_path / "m.onnx")
    stream = gatewise.runtime.load(tmp_path / "m.onnx").stream()
    parts = [later[:200], later[200:201], later[201:397], later[397:420]]
    streamed = pd.concat(map(stream.step, parts), ignore_index=True)
    assert_frame_equal(streamed, expected[:420], atol=1e-3)


@pytest.mark.parametrize("share", [0.05, 0.15])
@pytest.mark.parametrize("shown", ["absent", "empty"])
def test_a_reading_that_follows_a_gap_is_judged(timed, share, shown):
    later = dated(machine(4000, 1, start=3000))
    spikes, lost = np.arange(100, 4000, 100), np.random.default_rng(0).random(4000) < share
    lost[spikes - 1], lost[spikes] = True, False
    later.loc[lost, ["slow", "fast", "sum", "heat"]] = np.nan
    later = later.dropna() if shown == "absent" else later
    assert timed.predict(later)["alarm"].mean() < 2 * RATE
    later.loc[spikes, "slow"] += 3
    later.loc[spikes, "sum"] += 3  # so that their relation does not give it away
    assert timed.predict(later).set_index(later.index)["alarm"][spikes].mean() > 0.9


@pytest.fixture(scope="module")
def valves():
    """Synthetic readings of two valves on one schedule, and a model of the first of them."""
    step = np.arange(7000)
    rows = pd.DataFrame({"inlet": 1.0 * (step % 12 < 6), "drain": 1.0 * (step % 24 < 3)})
    rows = (rows + np.random.default_rng(0).normal(0, 0.03, rows.shape)).assign(step=step)
    return Detector(time="step", false_alarm_rate=RATE, max_steps=200).fit(rows[:3000]), rows[3000:]


@pytest.mark.parametrize("share", [0.02, 0.05, 0.15])
def test_gaps_that_hide_the_jumps_of_a_valve_do_not_alarm(valves, share):
    model, rows = valves
    lost = np.random.default_rng(1).random(len(rows)) < share
    for gappy in (rows[~lost], rows.assign(inlet=rows["inlet"].mask(lost))):
        assert model.predict(gappy)["alarm"].mean() < 2 * RATE
        jammed = gappy.assign(drain=gappy["drain"].mask(gappy["step"] > 6000, 0.0))
        assert model.predict(jammed)["alarm"][-800:].mean() > 0.9


def test_the_allowance_for_gaps_does_not_hide_a_valve_that_changes_its_rhythm():
    step, noise = np.arange(3000), np.random.default_rng(0).normal(0, 0.01, 3000)
    usual, faster = (
        pd.DataFrame({"valve": (step % period < 0.4 * period) + noise, "step": step})
        for period in (12, 9)
    )
    model = Detector(time="step", false_alarm_rate=RATE, max_steps=120).fit(usual)
    kept = np.random.default_rng(1).random(3000) > 0.15
    assert model.predict(faster[kept])["alarm"].mean() > 0.9


def test_the_allowance_for_gaps_is_exported_and_leaves_whole_rows_alone(valves, tmp_path):
    model, rows = valves
    gappy = rows[:300].query("step % 17 > 0")
    gatewise.export(model, tmp_path / "m.onnx")
    stream = gatewise.runtime.load(tmp_path / "m.onnx").stream()
    streamed = pd.concat([stream.step(gappy[:99]), stream.step(gappy[99:])], ignore_index=True)
    assert_frame_equal(streamed, model.predict(gappy), atol=1e-3)
    strict = copy.deepcopy(model.network)
    strict.fragility.zero_()
    strict.reliance.zero_()
    for given, is_same in ((rows, True), (gappy, False)):
        x = torch.from_numpy(model.pipeline.signals.encode(model.pipeline.read(given)).values)
        inputs = x[None, :, None], torch.tensor([len(x)])
        assert torch.equal(strict(*inputs)[0], model.network(*inputs)[0]) == is_same


def test_frequent_gaps_are_named_in_the_result_of_predict_and_of_a_stream(model, later):
    flaky = later[:300].assign(fast=later["fast"].mask(later.index % 40 == 39))
    (warning,) = model.predict(flaky).attrs["warnings"]
    assert 'a gap in "fast". Faint faults' in warning
    stream = model.stream()
    assert not stream.step(flaky[:198]).attrs["warnings"]
    stream.state = json.loads(json.dumps(stream.state))
    assert 'a gap in "fast"' in stream.step(flaky[198:205]).attrs["warnings"][0]
    dead = later.assign(heat=later["heat"][:1000])
    assert 'a gap in "heat"' in model.predict(dead).attrs["warnings"][0]


def test_absent_rows_are_told_of_and_refused_though_training_had_some():
    rows, draws = dated(machine(1000, 0)), np.random.default_rng(0).random(1000)
    model = Detector(time="at", **TINY).fit(rows[draws > 0.05])
    assert not model.predict(rows).attrs["warnings"]
    assert "Faint faults" in model.predict(rows[draws > 0.06]).attrs["warnings"][0]
    with pytest.raises(GatewiseError, match="follow an empty or absent row"):
        model.predict(rows[draws > 0.3])


def test_a_detector_takes_the_rows_that_it_was_trained_on():
    rows, draws = machine(900, 0), np.random.default_rng(0).random(900)
    rows[draws < 0.3] = np.nan
    assert len(Detector(time="at", **TINY).fit(dated(rows)).predict(dated(rows))) == 900


@pytest.mark.parametrize("share", [0.04, 0.15])
def test_rows_that_are_absent_in_training_do_not_raise_later_false_alarms(valves, share):
    _, rows = valves
    draws = np.random.default_rng(2).random(len(rows))
    model = Detector(time="step", false_alarm_rate=RATE, max_steps=200)
    model.fit(rows[:2500][draws[:2500] > share])
    for later_share in (0, 0.05, 0.15):
        later = rows[2500:][draws[2500:] > later_share]
        assert model.predict(later)["alarm"].mean() < 2 * RATE
        jammed = later.assign(drain=later["drain"].mask(later["step"] > 6500, 0.0))
        assert model.predict(jammed)["alarm"][-300:].mean() > 0.9


def test_absent_rows_hide_no_changed_rhythm_and_keep_the_false_alarm_rate():
    rng, step = np.random.default_rng(0), np.arange(10000)
    faulty = (step > 7000) & (step % 300 >= 200)
    hum = np.sin(np.where(faulty, 1.8, 1).cumsum() / 4) + rng.normal(0, 0.15, len(step))
    rows, draws = pd.DataFrame({"hum": hum, "step": step}), rng.random(len(step))
    model = Detector(time="step", false_alarm_rate=RATE, max_steps=100)
    model.fit(rows[(step < 3000) & (draws > 0.15)])
    for share in (0, 0.15):
        table = model.predict(rows[(step >= 3000) & (draws > share)])
        assert RATE / 2 < table.query("time < 7000")["alarm"].mean() < 2 * RATE
        assert table["alarm"][faulty[table["time"]]].mean() > 0.7


@pytest.mark.parametrize(
    ("intervals", "has_grid"),
    [
        (lambda rng: rng.geometric(0.65, 600), True),
        (lambda rng: rng.geometric(0.9, 600) + rng.normal(0, 0.1, 600), True),
        (lambda rng: np.resize([1, 1, 1, 1, 3], 600), True),
        (lambda rng: np.repeat([1, 3], [500, 100]), False),
        (lambda rng: rng.lognormal(0, 0.4, 600), False),
    ],
    ids=["a third absent", "jitter", "working days", "two rates", "irregular"],
)
def test_long_intervals_are_absent_rows_only_on_a_grid(intervals, has_grid):
    rows = machine(600, 0).assign(at=intervals(np.random.default_rng(0)).cumsum())
    model = Detector(time="at", **TINY).fit(rows)
    assert (abs(model.pipeline.signals.interval - 1) < 0.05) == has_grid
    assert len(model.predict(rows)) == 600


def test_a_detector_takes_rows_that_are_as_uneven_as_in_training():
    rows = machine(2000, 0).assign(at=np.random.default_rng(0).exponential(10, 2000).cumsum())
    assert len(Detector(time="at", **TINY).fit(rows[:600]).predict(rows)) == 2000


def test_absent_rows_are_empty_rows_to_training_predict_and_streams():
    rows = machine(1500, 0).assign(step=np.arange(1500) % 500, unit=np.arange(1500) // 500)
    lost = rows["step"].isin([40, 200, 201, 202, 330]) & (rows["unit"] != 1)
    empty, absent = rows.copy(), rows[~lost]
    empty.loc[lost, ["slow", "fast", "sum", "heat"]] = np.nan
    model = Detector(id="unit", time="step", false_alarm_rate=0.05, **TINY).fit(absent)
    expected = model.predict(absent)
    assert any(f"alarms on {expected['alarm'].mean():.2%}" in line for line in model.notes)
    assert_frame_equal(model.predict(empty)[~lost].reset_index(drop=True), expected, atol=1e-5)
    stream = model.stream()
    parts = [stream.step(part) for _, part in absent.groupby(absent["step"] // 101)]
    streamed = pd.concat(parts).sort_values(["unit", "time"], ignore_index=True)
    assert_frame_equal(streamed, expected, atol=1e-3)


def test_a_slow_sensor_beside_fast_ones_is_watched_at_its_own_pace():
    rows = machine(8000, 0)
    tank = np.sin(rows.index / 40) + np.random.default_rng(1).normal(0, 0.05, 8000)
    rows["tank"] = np.where(rows.index % 10, np.nan, tank)
    model, later = Detector(false_alarm_rate=RATE, **TINY).fit(rows[:4000]), rows[4000:].copy()
    assert model.predict(later).eval("alarm == 1 and cause == 'tank'").mean() < RATE / 2
    spikes, stuck = np.arange(4800, 7000, 200), np.arange(7200, 7700, 10)
    later.loc[spikes, "tank"] += 1.2
    later.loc[stuck, "tank"] = 0.0
    table = model.predict(later)
    found = table.set_index(later.index).eval("alarm == 1 and cause == 'tank'")
    assert found[spikes].all()
    assert found[stuck[15:]].all()
    stream = model.stream()
    streamed = pd.concat([stream.step(later[:795]), stream.step(later[795:])], ignore_index=True)
    assert_frame_equal(streamed, table, atol=1e-3)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_a_channel_with_a_handful_of_readings_is_left_out(form):
    rows = machine(600, 0)
    rows["fast"] = rows["fast"][::100]
    model = Detector(**TINY).fit(form(rows))
    assert any("under 50 readings" in line for line in model.warnings)
    assert model.predict(form(rows))["cause"].nunique() == 3


def test_short_runs_keep_the_false_alarm_rate():
    normal, later = (machine(3000, n, 3000 * n).assign(run=np.arange(3000) // 20) for n in (0, 1))
    model = Detector(id="run", false_alarm_rate=RATE, **TINY).fit(normal)
    assert model.predict(later)["alarm"].mean() < 3 * RATE


@pytest.mark.parametrize("steps", [20, 60, 150])
def test_long_runs_keep_the_rate_that_short_runs_set(steps):
    rng = np.random.default_rng(0)

    def runs(count, length):
        wander = lfilter([0.1], [1, -0.97], rng.normal(size=(count, 100 + length, 1)), axis=1)
        drift = np.broadcast_to(np.arange(length)[:, None] / 3000, (count, length, 1))
        return rng.normal(np.concatenate([wander[:, 100:], drift], axis=2), 0.1)

    model, later = Detector(**TINY).fit(runs(3000 // steps, steps)), runs(10, 1500)
    assert model.predict(later)["alarm"].mean() < 2 * 0.002
    later[:, 1450:, 1] += 1.5
    assert model.predict(later).query("time > 1450")["alarm"].mean() > 0.9


def test_a_few_unlike_units_set_a_threshold_for_new_ones():
    noise = np.random.default_rng(0).normal(size=(25, 600, 1))
    gains = np.exp(np.r_[np.linspace(-0.4, 0.4, 5), np.linspace(-0.5, 0.5, 20)])
    fleet = noise * gains[:, None, None]
    assert Detector(**TINY).fit(fleet[:5]).predict(fleet[5:])["alarm"].mean() < 2 * 0.002


@pytest.mark.parametrize(
    ("units", "steps", "shift", "seed", "most"),
    [(12, 150, 2.5, 0, 1.1), (8, 150, 1.7, 10, 1.1), (3, 600, 1.7, 0, 1.2)],
)
def test_a_faint_fault_in_one_unit_raises_the_threshold_little(units, steps, shift, seed, most):
    clean = np.random.default_rng(seed).normal(size=(units, steps, 3))
    faulty = clean.copy()
    faulty[units // 4, 70:150, 0] += shift
    usual, spoiled = (Detector(**TINY).fit(x) for x in (clean, faulty))
    assert not any("look like faults" in line for line in spoiled.notes)
    assert spoiled.network.threshold < most * usual.network.threshold


def test_a_channel_with_no_reading_is_named(model, later):
    with collect() as notes:
        model.predict(later.assign(heat=np.nan))
    assert any('no reading of "heat"' in line for line in notes.lines)


def test_it_is_causal_and_the_same_saved_exported_and_streamed(model, later, tmp_path):
    later.loc[100:140, "sum"] += 2
    later.loc[60:63, "fast"] = np.nan
    expected = model.predict(later)[:160]
    assert list(expected) == ["time", "score", "alarm", "cause"]
    model.save(tmp_path / "m.gw")
    gatewise.export(gatewise.load(tmp_path / "m.gw"), tmp_path / "m.onnx")
    shipped = gatewise.runtime.load(tmp_path / "m.onnx")
    assert_frame_equal(shipped.predict(later[:160]), expected, atol=1e-3)
    for stream in (model.stream(), shipped.stream()):
        steps = [stream.step(later[:59]), *map(stream.step, later[59:66].to_numpy())]
        streamed = pd.concat([*steps, stream.step(later[66:160])], ignore_index=True)
        assert_frame_equal(streamed, expected, atol=1e-3)


def test_labels_are_scored_row_by_row_beside_mahalanobis(model, later):
    faulty = later.index.isin([*range(300, 400), *range(900, 950)])
    later.loc[310:399, "slow"] += 4
    labelled = later.assign(bad=np.where(faulty, "Yes", "no"))
    report, table = model.evaluate(labelled, label="bad"), model.predict(later)
    assert report["auc"] == pytest.approx(roc_auc_score(faulty, table["score"]))
    assert report["average_precision"] == average_precision_score(faulty, table["score"])
    assert report["false_alarm_rate"] == table["alarm"][~faulty].mean()
    delays = [
        table["alarm"][a:b].argmax()
        for a, b in ((300, 400), (900, 950))
        if table["alarm"][a:b].any()
    ]
    assert (report["events_caught"], report["delay"]) == (len(delays) / 2, np.median(delays))
    assert report.baselines["mahalanobis"].keys() == report.metrics.keys()
    assert model.evaluate(later.to_numpy(), faulty).metrics == report.metrics
    with pytest.raises(GatewiseError, match='"maybe" is unclear'):
        model.evaluate(later.assign(bad="maybe"), label="bad")


def test_learned_rows_are_scored_apart_and_never_set_the_threshold():
    normal = machine(500, 0)
    report = Detector(**TINY).fit(normal).evaluate(normal)
    assert (report.learned, report.unseen.title) == (400, "Not learned: 100 rows")
    with pytest.raises(GatewiseError, match="copies of learned ones"):
        Detector(**TINY, valid=normal).fit(normal)
    unchecked = Detector(**TINY, valid_share=0).fit(normal)
    assert unchecked.report is None
    assert any("No unlearned row" in line for line in unchecked.warnings)


def test_units_at_their_own_levels_get_a_row_each_in_the_order_given(tmp_path, capsys):
    units = [(machine(150, n) + 5 * n).assign(unit=f"u{n}", step=range(150)) for n in range(13)]
    fleet = pd.concat(units).assign(site="a b".split() * 975, off=lambda x: x["step"] // 10 == 7)
    fleet.loc[fleet["off"], "slow"] = 0
    fleet = fleet.sample(frac=1, random_state=0)
    data, saved, answers = (str(tmp_path / name) for name in ("fleet.csv", "m.gw", "out.csv"))
    fleet.query("unit != 'u12'").to_csv(data, index=False)
    flags = "--id unit --time step --downtime off --hidden 4 --max-steps 3".split()
    assert main(["train", "detect", data, *flags, "-o", saved]) == 0
    assert "It alarms on" in capsys.readouterr().err
    fleet.to_csv(data, index=False)
    assert main(["predict", saved, data, "-o", answers, "--plot", str(tmp_path / "a.png")]) == 0
    table = pd.read_csv(answers)
    assert (
        table[["unit", "time"]].to_numpy().tolist() == fleet[["unit", "step"]].to_numpy().tolist()
    )
    assert table.query("unit == 'u12'")["alarm"].mean() < 0.05
    assert not table["alarm"][fleet["off"].to_numpy()].any()
    assert (tmp_path / "a.png").stat().st_size > 10_000


def test_a_wider_wander_in_the_held_out_rows_widens_what_is_normal():
    load = lfilter([1], [1, -0.95], np.random.default_rng(0).normal(size=2000))
    usual, wide = (Detector(**TINY, valid=gain * load[1000:]).fit(load[:1000]) for gain in (1, 1.5))
    variances = [each.network.monitor.cell.mean_variance[0] for each in (usual, wide)]
    assert variances[1] > 2 * variances[0]


@pytest.mark.parametrize("seed", [0, 1])
def test_noisier_units_are_normal_whichever_are_held_out(seed):
    fleet = np.random.default_rng(0).normal(size=(60, 300, 2))
    fleet[::5, :, 0] *= 1.6
    model = Detector(false_alarm_rate=RATE, seed=seed, **TINY).fit(fleet[:10])
    assert model.predict(fleet[10:])["alarm"].mean() < 2 * RATE


def test_a_small_shift_in_the_held_out_rows_does_not_hide_the_next():
    noise = np.random.default_rng(0).normal(size=(2, 3000, 2))
    noise[:, 2600:2700, 0] += 3
    model = Detector(**TINY).fit(noise[0])
    assert model.predict(noise[1])["alarm"][2600:2700].mean() > 0.8


def test_a_faint_fault_in_the_held_out_rows_leaves_the_threshold_and_the_levels_alone():
    clean, later = np.random.default_rng(0).normal(size=(2, 4000, 2))
    faulty = clean.copy()
    faulty[3600:3660, 0] += 1.7
    usual, spoiled = (Detector(false_alarm_rate=RATE, **TINY).fit(x) for x in (clean, faulty))
    assert not any("look like faults" in line for line in spoiled.notes)
    assert spoiled.predict(later)["alarm"].mean() > RATE / 2
    later[2000:2200, 0] += 1.7
    caught = [each.predict(later)["alarm"][2000:2200].mean() for each in (usual, spoiled)]
    assert caught[1] > 0.8 * caught[0] > 0.5


def test_the_threshold_allows_for_rougher_units_than_a_small_fleet_holds():
    rng = np.random.default_rng(0)

    def units(count):
        levels = lfilter([0.03], [1, -0.98], rng.normal(size=(count, 300, 1)), axis=1)
        return np.abs(levels * rng.lognormal(0, 0.4, (count, 1, 1)))

    new, fleets = units(1000), [[*units(12)] for _ in range(100)]
    thresholds = [threshold_for_units(each[:3], each[3:], 0.002) for each in fleets]
    assert 0.001 < np.mean([new > each for each in thresholds]) < 0.004
    assert np.mean([new > np.quantile(each, 0.998) for each in fleets]) > 0.004


def test_a_level_that_only_wanders_is_left_to_its_linear_forecast(valves):
    noise = np.random.default_rng(0).normal(size=600)
    wandering = Detector(**TINY).fit(lfilter([1], [1, -0.95], noise))
    assert not wandering.network.corrector.head.weight[1].any()
    assert valves[0].network.corrector.head.weight.any(dim=1).all()


def test_detectors_can_be_compared():
    models = ["lstm", "linear"]
    found = gatewise.compare(
        "detect", machine(600, 0), models=models, seeds=1, isolate=False, **TINY
    )
    assert all(entry.runs[0].latency > 0 for entry in found.variants)


def test_a_healthy_detector_has_no_finding(model, later):
    assert [each for each in model.diagnose(later).findings if each.severity != "info"] == []


def test_a_channel_that_was_constant_or_a_copy_alarms_when_it_moves():
    noise = np.random.default_rng(0).normal(size=600)
    x = np.column_stack([noise, noise, np.full(600, 7.0)])
    model = Detector(**TINY).fit(x[:400])
    x[450, 1], x[550, 2] = x[450, 1] + 1, 8
    table = model.predict(x)
    assert table["alarm"][[450, 550]].all()
    assert table["cause"][550] == "3"


def logged(steps, seed, start=0):
    """With an error code, a set point that was changed once, labels, an hour meter and a year."""
    rows, step = machine(steps, seed, start)[["slow", "sum"]], start + np.arange(steps)
    hours = (start / 2 + (rows["slow"] > 0).cumsum()) / 60
    year = 2020 + step // 1000
    return rows.assign(code=0, goal=4 + (step > 400), bad=0, hours=hours, year=year, step=step)


@pytest.fixture(scope="module")
def logger():
    return Detector(time="step", false_alarm_rate=RATE, **TINY).fit(logged(1000, 0))


def test_an_error_code_is_watched_and_never_seems_stuck(logger):
    assert any('Any other value of "code", "bad" will alarm' in line for line in logger.warnings)
    later = logged(4000, 1, start=1000)
    assert logger.predict(later)["alarm"].mean() < 2 * RATE
    later.loc[3000:3049, "code"] = 17
    assert logger.predict(later)[3000:3050].eval("alarm == 1 and cause == 'code'").all()


def test_labels_that_were_constant_in_training_do_not_give_themselves_away(logger):
    later = logged(400, 1, start=1000)
    marked = later.assign(bad=later.index // 50 == 4)
    expected = roc_auc_score(marked["bad"], logger.predict(later)["score"])
    assert logger.evaluate(marked, label="bad")["auc"] == pytest.approx(expected)
    assert logger.evaluate(marked, marked["bad"])["auc"] == pytest.approx(expected)


def test_a_meter_may_run_on_before_a_sequence_and_through_an_outage(logger):
    later = logged(12000, 1, start=50000).drop(range(500, 11500)).reset_index(drop=True)
    later.loc[0, "hours"] = 0
    later.loc[900:, "hours"] += 20
    table = logger.predict(later)
    assert table["alarm"][:900].mean() < 2 * RATE
    assert table[900:].eval("alarm == 1 and cause == 'hours'").all()
    stream = logger.stream()
    parts = [later[:1], later[1:500], later[500:]]
    assert_frame_equal(pd.concat(map(stream.step, parts), ignore_index=True), table, atol=1e-3)


def test_two_meters_do_not_alarm_for_a_wild_start_or_a_gap_in_one():
    def meters(steps, seed, start=0):
        rows = logged(steps, seed, start)
        return rows[["slow", "hours"]].assign(energy=start + (1 + rows["sum"] ** 2).cumsum())

    later = meters(900, 1, start=20000)
    later.loc[1, "energy"], later.loc[300:600, "hours"] = 0, np.nan
    model = Detector(false_alarm_rate=RATE, **TINY).fit(meters(600, 0))
    assert model.predict(later)["alarm"].mean() < 2 * RATE


def test_a_smooth_meter_does_not_alarm_for_its_rounding_years_later():
    def energy(steps, seed, start=0):
        power = 1 + np.random.default_rng(seed).normal(0, 0.01, steps)
        return start + power.cumsum()

    model = Detector(false_alarm_rate=RATE, **TINY).fit(energy(600, 0))
    assert model.predict(energy(600, 1, start=2e6))["alarm"].mean() < 2 * RATE


def test_a_counter_that_seldom_moves_does_not_hide_spikes_in_other_channels():
    rows = machine(1500, 0).assign(starts=np.arange(1500) // 90 % 3)
    model = Detector(**TINY).fit(rows[:1000])
    spikes = np.arange(1100, 1500, 100) + 5
    rows.loc[spikes, "heat"] += 0.9
    assert model.predict(rows).loc[spikes].eval("alarm == 1 and cause == 'heat'").all()


def test_a_ramp_in_every_batch_is_held_to_its_usual_start():
    batches = np.random.default_rng(0).normal(np.linspace(7, 5, 80)[:, None], 0.03, (21, 80, 1))
    assert Detector(**TINY).fit(batches[:20]).predict(batches[20] + 8)["alarm"].mean() > 0.5


def test_a_stream_refuses_a_placeholder_in_a_channel_that_varies_widely():
    data = 100 + 30 * machine(200, 0)
    model = Detector(**TINY).fit(data)
    data.loc[199, "slow"] = -999
    for call in (model.predict, model.stream().step):
        with pytest.raises(GatewiseError, match="placeholder"):
            call(data)


def test_a_wild_reading_of_a_smooth_channel_does_not_keep_the_blame():
    data = machine(900, 0).assign(heat=np.sin(np.arange(900) / 40))
    model = Detector(**TINY).fit(data)
    data.loc[100, "heat"], data.loc[800, "fast"] = 4.2e9, 50
    assert model.predict(data)["cause"][[100, 800]].tolist() == ["heat", "fast"]


def test_labels_that_the_model_reads_as_a_channel_are_refused():
    data = machine(200, 0).assign(bad=(np.arange(200) // 10 == 7) * 1)
    with pytest.raises(GatewiseError, match='watches "bad" as a channel'):
        Detector(**TINY).fit(data).evaluate(data, label="Bad")


@pytest.mark.parametrize("rate", [0.05, 0.005, 0.0002])
def test_the_threshold_takes_its_height_from_the_held_out_scores(rate):
    rng = np.random.default_rng(0)
    draws = [(rng.exponential(1, (8, 62, 1)), rng.exponential(0.7, (32, 62, 1))) for _ in range(50)]
    rates = [np.exp(-threshold_for([*a], [*b], rate, CALMEST_SPELL)) for a, b in draws]
    assert np.median(rates) == pytest.approx(rate, rel=0.3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (machine(30, 0), {}, "too few steps"),
        (pd.DataFrame({"mode": ["a", "b"] * 50}), {}, "No column of numbers"),
        (machine(100, 0), {"label": "broken"}, "broken"),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises(GatewiseError, match=message):
        Detector(**options).fit(data)
