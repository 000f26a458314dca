"""`predict` gives one row for each example, and no example's answer depends on another."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import gatewise
from gatewise.errors import GatewiseError

QUICK = {"max_steps": 2, "hidden": 4}
RNG = np.random.default_rng(0)


def assert_same(found, expected):
    assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True), atol=1e-5)


def shuffled_columns(frame, rng):
    return frame.assign(extra=rng.normal(size=len(frame))).sample(frac=1, axis=1, random_state=rng)


def test_a_wide_classifier_reads_columns_by_name(saved):
    frame = pd.DataFrame(RNG.normal(size=(24, 12)).round(2)).add_prefix("t")
    frame.insert(0, "patient", RNG.permutation(900)[:24] + 1000)
    model = gatewise.Classifier(label="label", wide=True, **QUICK)
    model.fit(saved(frame.assign(label=["a", "b"] * 12).to_csv(index=False)))
    expected = model.predict(frame)
    assert list(expected["patient"]) == list(frame["patient"])
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rows = rng.integers(24, size=9)
        assert_same(model.predict(shuffled_columns(frame.iloc[rows], rng)), expected.iloc[rows])
    total = frame[:3].sum().to_frame().T.assign(patient="Total")
    assert len(model.predict(saved(pd.concat([frame[:3], total]).to_csv(index=False)))) == 4


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_each_sensor_row_gets_a_prediction_with_its_keys(task):
    frame = pd.DataFrame({"run": np.repeat(range(6), 10), "second": np.tile(range(10), 6)})
    frame = frame.assign(a=RNG.normal(size=60), b=RNG.normal(size=60), y=RNG.integers(2, size=60))
    options = {"id": "run", "time": "second", **QUICK}
    if task == "classify":
        model = gatewise.Classifier(label="y", **options).fit(frame)
    else:
        model = gatewise.Regressor(target="y", **options).fit(frame)
    expected = model.predict(frame)
    assert (
        expected[["run", "time"]].to_numpy().tolist()
        == frame[["run", "second"]].to_numpy().tolist()
    )
    rng = np.random.default_rng(1)
    rows = rng.permutation([*range(30), 7])
    found = model.predict(shuffled_columns(frame.iloc[rows], rng))
    assert_same(found, expected.iloc[rows])
    assert any("repeated" in warning for warning in found.attrs["warnings"])


def test_sensor_rows_and_dates():
    frame = pd.DataFrame({"run": np.repeat(range(6), 10), "a": RNG.normal(size=60)})
    frame = frame.assign(y=frame["run"] % 2).set_axis(pd.date_range("2024", periods=60)[::-1])
    model = gatewise.Classifier(label="y", id="run", **QUICK)
    with pytest.raises(GatewiseError, match='--time "when"'):
        model.fit(frame.reset_index(names="when"))
    model.fit(frame)
    assert_same(model.predict(frame.sort_index())[::-1], model.predict(frame))


def test_a_line_is_answered_alone(saved):
    lines = ["good good soup", "bad bad soup", "fine fair bread"] * 8
    model = gatewise.Classifier(format="label-text", **QUICK).fit(saved("\n".join(lines), "a.txt"))

    def answers(*lines):
        return model.predict_proba(saved("\n".join(lines), "b.txt"))

    expected = model.predict_proba(["good soup", "bad soup", "fair bread", "soup"])
    assert_allclose(answers("good soup", "bad soup"), expected[:2], atol=1e-6)
    assert_allclose(
        answers("good soup", "bad soup", "fine fair bread", "bad\tsoup"), expected, atol=1e-6
    )


def test_each_text_gets_a_prediction_with_its_id(saved):
    frame = pd.DataFrame({"who": range(20), "review": ["hot", "cold"] * 10, "stars": [5, 1] * 10})
    model = gatewise.Classifier(text="review", label="stars", id="who", **QUICK).fit(frame)
    assert list(model.predict(frame[::-1])["who"]) == list(range(20))[::-1]
    assert len(model.predict(saved('review\nhot ; cold\nhot\n""\nhot\nAverage\n'))) == 5


def test_arrays_with_channels_first():
    x, y = RNG.normal(size=(12, 3, 20)), np.arange(12) % 2
    with pytest.raises(GatewiseError, match=r"\(cases, channels, steps\).*channels_first=True"):
        gatewise.Classifier(**QUICK).fit(x, y)
    first = gatewise.Classifier(channels_first=True, **QUICK).fit(x, y)
    last = gatewise.Classifier(**QUICK).fit(x.transpose(0, 2, 1), y)
    assert_allclose(first.predict_proba(x), last.predict_proba(x.transpose(0, 2, 1)), atol=1e-6)


def test_a_forecaster_takes_the_date_index_and_warns_of_dropped_rows():
    series = pd.Series(RNG.normal(size=60), pd.date_range("2024", periods=60))
    model = gatewise.Forecaster(horizon=2, **QUICK).fit(pd.concat([series, series[-1:]]))
    assert any("repeated" in warning for warning in model.warnings)
    forecast = model.predict(series.rename_axis("day"))
    assert list(forecast["time"]) == list(pd.date_range("2024-03-01", periods=2))


def test_a_forecast_continues_the_labels_of_periods(tmp_path):
    labels = [f"FY{2010 + n // 4} Q{n % 4 + 1}" for n in range(48)]
    frame = pd.DataFrame({"t": labels, "y": RNG.normal(size=48)})
    model = gatewise.Forecaster(time="t", target="y", horizon=2, holdout=4, **QUICK).fit(frame)
    following = ["FY2022 Q1", "FY2022 Q2"]
    assert list(model.predict(frame)["time"]) == following
    assert list(model.stream().step(frame)["time"]) == following


def test_an_empty_row_keeps_its_place(saved):
    frame = pd.DataFrame({"a": RNG.normal(size=60), "y": RNG.integers(2, size=60)})
    frame["review"] = RNG.choice(["good soup", "bad pie", "cold tea", "hot rice"], 60)
    holed = frame.drop(index=[0, 7]).reindex(frame.index)
    path = saved(holed.to_csv(index=False))
    for model in (
        gatewise.Classifier(label="y", inputs="a", **QUICK),
        gatewise.Classifier(label="y", text="review", **QUICK),
        gatewise.Forecaster(target="a", horizon=1, lookback=4, members=1, **QUICK),
    ):
        assert_same(model.fit(frame).predict(path), model.predict(holed))


def test_rows_that_differ_only_in_their_label_are_no_repeats():
    frame = pd.DataFrame({"t": range(60), "a": RNG.normal(size=60), "y": ["ok", "bad"] * 30})
    model = gatewise.Classifier(label="y", time="t", **QUICK)
    with pytest.raises(GatewiseError, match=r"row 60: .* with another answer"):
        model.fit(pd.concat([frame, frame[:1].assign(y="bad")]))
    model.fit(pd.concat([frame[:1].assign(y=None), frame]))
    twins = model.evaluate(pd.concat([frame[:1].assign(y=None), frame]))
    assert twins["log_loss"] == model.evaluate(frame)["log_loss"]
