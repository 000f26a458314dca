"""Rows that come at another rate than in training."""

import json

import numpy as np
import pandas as pd
import pytest

import gatewise
from gatewise import Classifier, Detector, GatewiseError, Regressor
from gatewise.tasks.shared.sensors.columns import SensorColumns
from gatewise.tasks.shared.sensors.rates import fit_rate

TINY = {"id": "run", "time": "at", "hidden": 4, "max_steps": 2}


def logged(intervals):
    """Synthetic runs. `intervals` is (runs, steps), in seconds."""
    seconds = np.cumsum(intervals, axis=1).ravel()
    run = np.repeat(np.arange(len(intervals)), intervals.shape[1])
    at = pd.Timestamp("2024-05-01") + pd.to_timedelta(np.round(1000 * seconds), unit="ms")
    shake = np.sin(seconds / 9) + np.random.default_rng(0).normal(0, 0.1, len(run))
    return pd.DataFrame({"run": run, "at": at, "shake": shake, "worn": run % 2})


def every(seconds, runs=6, steps=60):
    return logged(np.full((runs, steps), seconds))


def read(intervals):
    columns = SensorColumns(layout="long", numbers=("shake",), id=("run",), time=("at",))
    return columns.read(logged(intervals))


@pytest.fixture(scope="module", params=[Detector, Classifier, Regressor])
def model(request, tmp_path_factory):
    answer = {"target" if request.param is Regressor else "label": "worn"}
    path = tmp_path_factory.mktemp("rates") / "model.gw"
    request.param(**TINY, **answer).fit(every(10)).save(path)
    return gatewise.load(path)


@pytest.mark.parametrize(
    ("seconds", "cause"),
    [(30, "3 times as far apart"), (12, "1.2 times as far apart"), (5, "2 times as close")],
)
def test_another_rate_is_refused_by_predict_evaluate_and_a_stream(model, seconds, cause):
    for call in (model.predict, model.evaluate, model.stream().step):
        with pytest.raises(GatewiseError, match=f"{cause} as in training.*Train a model"):
            call(every(seconds))


def test_a_stream_and_predict_refuse_at_the_same_row_when_the_rate_changes(model):
    rows, stream = logged(np.repeat([[10, 20]], [50, 25], axis=1)), model.stream()
    stream.step(rows[:70])
    for row in rows[70:-1].astype({"at": str}).to_dict("records"):
        stream.step(row)
        stream.state = json.loads(json.dumps(stream.state))
    model.predict(rows[:-1])
    with pytest.raises(GatewiseError, match=r"run=0.*2 times as far apart.*reset the stream"):
        stream.step(rows[-1:])
    with pytest.raises(GatewiseError, match=f"by the time {rows['at'].iloc[-1]}"):
        model.predict(rows)


def test_outages_absent_rows_and_jitter_are_no_change_of_rate(model):
    rng = np.random.default_rng(0)
    intervals = 10 * rng.geometric(0.88, (6, 200)) + rng.normal(0, 0.5, (6, 200))
    intervals[:, [1, 90, 91]] = 86_400
    rows = logged(intervals)
    assert len(model.stream().step(rows)) == len(model.predict(rows))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: 0.1 + rng.exponential(60, shape),
        lambda rng, shape: np.ones(shape) * rng.lognormal(3, 0.4, (shape[0], 1)),
        lambda rng, shape: np.resize([1, 1, 1, 1, 3], shape) * 86_400,
        lambda rng, shape: np.ones(shape) * np.where(np.arange(shape[0]) % 20, 1, 7)[:, None],
    ],
    ids=["events", "a rate for each run", "working days", "a few slow units"],
)
def test_times_that_were_irregular_in_training_may_be_so_later(draw):
    rng = np.random.default_rng(0)
    rate = fit_rate(read(draw(rng, (60, 40))))
    rate.check(read(draw(rng, (300, 40))))
    with pytest.raises(GatewiseError, match="far apart"):
        rate.check(read(100 * draw(rng, (5, 40))))


def test_a_classifier_that_goes_on_at_a_new_rate_takes_both():
    first = Classifier(**TINY, label="worn").fit(every(10))
    second = Classifier(init_from=first, max_steps=2).fit(every(20))
    assert len(second.predict(every(10))) == len(second.predict(every(20))) == 6


def test_a_short_training_on_irregular_times_takes_a_long_file_of_the_same():
    rng = np.random.default_rng(0)
    later = read(rng.lognormal(3, 1.5, (4, 2500)))
    for _ in range(12):
        fit_rate(read(rng.lognormal(3, 1.5, (1, 60)))).check(later)


def test_a_detector_reads_its_training_rows_though_a_few_were_slow():
    intervals = np.full((1, 3000), 10)
    intervals[0, 1000:1040] = 30
    rows = logged(intervals)
    assert len(Detector(**TINY, label="worn").fit(rows).predict(rows)) == 3000


@pytest.mark.parametrize(("shown", "pace"), [("absent", 1), ("empty", 1), ("empty", 4)])
def test_a_detector_refuses_rows_that_lack_a_third_of_their_readings(shown, pace):
    whole = every(10, runs=1, steps=300 * pace)
    whole.loc[whole.index % pace > 0, "shake"] = np.nan
    model = Detector(**TINY, label="worn").fit(whole)
    assert len(model.predict(whole.drop(whole.index[50:200]))) == len(whole) - 150
    rows = whole.assign(shake=whole["shake"].mask(whole.index // pace % 3 == 2))
    rows = rows.dropna() if shown == "absent" else rows
    last, stream = 193 * pace, model.stream()
    before = rows.loc[:last]
    for _, part in before.groupby(before.index // (15 * pace)):
        stream.step(part)
    model.predict(before)
    for call, given in ((model.predict, rows), (stream.step, rows.loc[last + 1 : 195 * pace])):
        with pytest.raises(GatewiseError, match="follow an empty or absent row"):
            call(given)
