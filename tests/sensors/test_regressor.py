import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV, cross_val_score

import gatewise
from gatewise import GatewiseError, Regressor
from gatewise.tasks.regress.training.life import life_left
from gatewise.tasks.shared.sensors.columns import SensorColumns

LIFE = {"remaining_life": 20, "id": "engine", "time": "cycle"}


def engines(seed=0, count=30):
    """Synthetic engines that run to failure, and wear faster near the end."""
    rng = np.random.default_rng(seed)
    lives = rng.integers(25, 45, count)
    cycle = np.concatenate([np.arange(1, life + 1) for life in lives])
    left = np.repeat(lives, lives) - cycle
    wear = np.exp(-left / 10) + rng.normal(0, 0.05, len(left))
    engine = np.repeat(np.arange(1, count + 1), lives)
    return pd.DataFrame({"engine": engine, "cycle": cycle, "wear": wear}), left


@pytest.fixture(scope="module")
def model(quick):
    return Regressor(**LIFE, **quick | {"max_steps": 120}).fit(engines()[0])


def test_remaining_life_beats_the_mean_with_a_calibrated_interval(model):
    frame, left = engines(1, 100)
    table = model.predict(frame)
    assert list(table) == ["engine", "time", "prediction", "q0.1", "q0.9"]
    assert table["prediction"].between(table["q0.1"], table["q0.9"]).all()
    assert table["prediction"].between(0, 20).all()
    report = model.evaluate(frame, left)
    assert report["rmse"] < report.baselines["training mean"]["rmse"] / 2
    covered = (table["q0.1"] <= left.clip(0, 20)) & (left.clip(0, 20) <= table["q0.9"])
    assert report["coverage"] == covered.mean()
    assert 0.7 < covered[table["prediction"] < 18].mean() < 0.92


def test_a_prediction_does_not_know_when_the_record_ends(model, tmp_path):
    frame = engines(1)[0]
    model.save(tmp_path / "m.gw")
    cut = gatewise.load(tmp_path / "m.gw").predict(frame[frame["cycle"] <= 9])
    whole = model.predict(frame)
    assert_frame_equal(cut, whole[whole["time"] <= 9].reset_index(drop=True), atol=1e-3)


def test_the_truth_file_takes_the_encoding_and_the_decimal_mark(model, tmp_path):
    frame, truth = engines(1)[0], pd.DataFrame({"rul": np.full(30, 1.125)})
    truth.to_csv(tmp_path / "truth.csv", index=False, sep=";", decimal=",", encoding="cp500")
    report = model.evaluate(frame, truth=tmp_path / "truth.csv", encoding="cp500", decimal="comma")
    assert report.metrics == pytest.approx(model.evaluate(frame, truth=truth).metrics, nan_ok=True)


def test_truth_is_matched_by_number_or_id_and_scored_capped_and_not(model, tmp_path):
    frame, left = engines(1)
    frame, truth = frame[frame["cycle"] <= 15], left[frame["cycle"] == 15]
    last = model.predict(frame).groupby("engine")["prediction"].last().to_numpy()
    np.savetxt(tmp_path / "truth.txt", truth, fmt="%d ")
    by_id = pd.DataFrame({"rul": truth, "engine": range(1, 31)})[::-1]
    for given in (tmp_path / "truth.txt", truth, by_id):
        report = model.evaluate(frame[::-1], truth=given)
        assert report["rmse"] == pytest.approx(
            np.sqrt(np.mean((last - truth.clip(0, 20)) ** 2)), 1e-4
        )
        assert report["rmse_uncapped"] == pytest.approx(np.sqrt(np.mean((last - truth) ** 2)), 1e-4)
    with pytest.raises(GatewiseError, match=r"29 values, but .* 30 sequences"):
        model.evaluate(frame, truth=truth[1:])
    with pytest.raises(GatewiseError, match="--truth"):
        model.evaluate(frame)


def test_life_follows_the_counter_and_is_unknown_near_a_survivors_end():
    frame = pd.DataFrame(
        {
            "unit": list("aaabbbccc"),
            "hours": [0, 10, 30] * 3,
            "x": 0.5,
            "failed": [1, 1, 1, 0, 0, 0, 0, 1, 1],
        }
    )
    recordings = SensorColumns(layout="long", numbers=("x",), id=("unit",), time=("hours",)).read(
        frame
    )
    expected = [30, 20, 0, 30, np.nan, np.nan, 10, 0, np.nan]
    np.testing.assert_array_equal(life_left(recordings, 25, "failed"), expected)


def test_the_failed_column_is_no_input_and_is_not_needed_later(quick):
    frame = engines()[0]
    marked = frame.assign(broke=np.where(frame["engine"] % 3, "yes", "no"))
    model = Regressor(**LIFE, **quick, failed="broke").fit(marked)
    assert model.pipeline.signals.preparation.columns == ("wear",)
    assert len(model.predict(frame)) == len(frame)


@pytest.mark.parametrize(
    "restate",
    [
        lambda left, cycle: left * 60.0,
        lambda left, cycle: np.log1p(left.clip(max=20)),
        lambda left, cycle: left + cycle,
    ],
)
def test_a_column_that_restates_the_life_is_refused(restate):
    frame, left = engines()
    frame["hint"] = restate(left, frame["cycle"])
    with pytest.raises(GatewiseError, match='"hint": it restates the target'):
        Regressor(**LIFE).fit(frame)
    model = Regressor(**LIFE, trust="hint", max_steps=1, hidden=8).fit(frame)
    assert "hint" in model.pipeline.signals.preparation.columns


@pytest.mark.parametrize("options", [{}, {"log": True, "loss": "huber"}], ids=str)
def test_one_value_for_each_sequence(options, runs, quick):
    runs["cost"] = np.exp(runs.groupby("run")["shake"].transform("mean"))
    model = Regressor(target="cost", id="run", inputs="shake", quantiles="0.95,0.05", **quick)
    table = model.fit(runs, **options).predict(runs.drop(columns="cost"))
    assert list(table) == ["run", "prediction", "q0.05", "q0.95"]
    assert table["run"][7] == "007"
    assert model.score(runs) > 0.7


def test_a_constant_target_is_predicted(waves, quick):
    model = Regressor(**quick).fit(waves[0], np.full(45, 0.007))
    np.testing.assert_allclose(model.predict(waves[0]), 0.007)


def test_it_works_in_scikit_learn(waves, quick):
    x, y = waves
    assert cross_val_score(Regressor(**quick), x, y, cv=2).min() > 0.8
    search = GridSearchCV(Regressor(**quick), {"max_steps": [1, 40]}, cv=2).fit(x, x.sum(axis=2))
    assert search.best_params_ == {"max_steps": 40}
    assert search.predict(x).shape == (45, 10)
