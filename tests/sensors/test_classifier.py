import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, cross_val_score

import gatewise
from gatewise import Classifier, GatewiseError
from gatewise.estimator.splitting import held_out
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.training.scores import alarm_threshold

COLUMNS = {"label": "state", "id": "run", "time": "second"}


@pytest.fixture(scope="module")
def model(_runs, quick):
    return Classifier(**COLUMNS, **quick).fit(_runs)


def test_it_learns_and_gives_labels_as_they_were_typed(model, runs, tmp_path):
    runs.drop(columns="state").to_csv(tmp_path / "new.csv", index=False)
    table = model.predict(tmp_path / "new.csv")
    assert list(table) == ["run", "prediction", "p_007", "p_OK"]
    assert table["prediction"].tolist() == runs.groupby("run")["state"].first().tolist()
    assert model.report["accuracy"] > model.report.baselines["commonest class"]["accuracy"] == 0.75


def test_the_same_numbers_twice_reloaded_shuffled_and_alone(model, runs, tmp_path):
    table = model.predict(runs)
    model.save(tmp_path / "m.gw")
    assert_frame_equal(gatewise.load(tmp_path / "m.gw").predict(runs), table, check_exact=True)
    assert_frame_equal(pickle.loads(pickle.dumps(model)).predict(runs), table, check_exact=True)
    backwards = model.predict(runs[::-1])[::-1].reset_index(drop=True)
    assert_frame_equal(backwards, table, atol=1e-5)
    assert_frame_equal(model.predict(runs[runs["run"] == "000"]), table[:1], atol=1e-5)


def test_the_seed_decides_the_model(model, runs, quick):
    same, other = (Classifier(**COLUMNS, **quick, seed=seed).fit(runs) for seed in (0, 1))
    assert_frame_equal(same.predict(runs), model.predict(runs), check_exact=True)
    assert not other.predict(runs).equals(model.predict(runs))


def test_metrics_match_scikit_learns(model, runs):
    runs.loc[runs["run"].isin(["000", "001", "002"]), "state"] = "007"
    actual, table = runs.groupby("run")["state"].first(), model.predict(runs)
    report, predicted = model.evaluate(runs), table["prediction"]
    for name in ("precision", "recall", "f1"):
        scorer = getattr(metrics, f"{name}_score")
        assert report[name] == pytest.approx(scorer(actual, predicted, pos_label="007"))
    assert report["auc"] == pytest.approx(metrics.roc_auc_score(actual == "007", table["p_007"]))
    confusion = report.tables["confusion_matrix"].iloc[:, 1:]
    np.testing.assert_array_equal(confusion, metrics.confusion_matrix(actual, predicted))


@pytest.mark.parametrize(
    "options",
    [
        {"pool": "last", "bidirectional": False, "hidden": "8,4"},
        {"pool": "last", "segment": 3, "whiten": True, "affine": True, "clamp": 3},
        {"pool": "attention", "crop": 10, "cell": "gru"},
        {"pool": "mean", "window": 8, "stride": 3},
        {"padding": "circular", "curriculum": "4,8"},
        {"truncate": 8, "pool": "mean", "checkpoint": True},
        {"cell": "event-lstm", "events": "alarm", "downtime": "stopped"},
    ],
    ids=str,
)
def test_each_option_learns_reloads_and_ignores_batch_mates(options, runs, quick, tmp_path):
    runs["alarm"], runs["stopped"] = runs["second"] % 7 == 3, runs["second"] == 2
    runs.loc[::9, "shake"] = np.nan
    Classifier(**COLUMNS, **quick | options, filters=16).fit(runs, output=tmp_path / "m.gw")
    model = gatewise.load(tmp_path / "m.gw")
    assert model.score(runs) >= 0.9
    shortest = runs.groupby("run").size().idxmin()
    alone = model.predict(runs[runs["run"] == shortest])
    assert alone["p_OK"][0] == pytest.approx(model.predict(runs)["p_OK"][int(shortest)], abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"window": 8}, {"change_lag": 2}], ids=str)
def test_labels_for_each_step_are_causal_and_in_input_order(options, runs, quick):
    runs["state"] = runs["shake"] + np.random.default_rng(0).normal(0, 0.2, len(runs)) > 0.5
    runs.loc[::11, "heat"] = np.nan
    runs = runs.sample(frac=1, random_state=0, ignore_index=True)
    model = Classifier(**COLUMNS, **quick, **options).fit(runs)
    table, early = model.predict(runs), runs["second"] < 11
    assert (table["prediction"] == runs["state"]).mean() > 0.75
    assert_frame_equal(model.predict(runs[early]), table[early].reset_index(drop=True), atol=1e-5)


def test_differencing_removes_each_runs_level(runs):
    model = Classifier(**COLUMNS, hidden=8, max_steps=2, difference=1).fit(runs)
    shifted = runs.assign(heat=runs["heat"] + 100 * runs["run"].astype(int))
    assert_frame_equal(model.predict(shifted), model.predict(runs), atol=1e-5)


def test_one_long_sequence_is_validated_on_its_end(quick):
    x = np.random.default_rng(0).normal(size=1000)
    frame = pd.DataFrame({"x": x, "y": x > 0})
    model = Classifier(label="y", **quick).fit(frame)
    assert model.pipeline.signals.framing.window
    assert model.pipeline.signals.preparation.scaler.mean == pytest.approx(x[:800].mean())
    assert model.report["accuracy"] > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_the_split_keeps_units_whole_and_classes_in_proportion(seed):
    units = np.random.default_rng(seed).permutation(np.repeat(np.arange(61), 3))
    codes = (units >= 50).astype(int) + (units == 60)
    valid = held_out(units, codes, 0.2, seed)
    assert not set(units[valid]) & set(units[~valid])
    assert np.bincount(codes[valid], minlength=3).tolist() == [30, 6, 0]


def test_wide_rows_of_one_patient_stay_on_one_side(waves, quick):
    x, levels = waves
    frame = pd.DataFrame(x[..., 0]).assign(patient=np.arange(45) // 9, sick=levels > 0)
    model = Classifier(label="sick", id="patient", wide=True, **quick).fit(frame)
    assert model.report.title == "Validation: 9 labels"


def test_validation_data_does_not_touch_the_scaling(runs, quick):
    valid = runs.assign(heat=runs["heat"] * 1000)
    model = Classifier(**COLUMNS, **quick, valid=valid).fit(runs)
    assert model.pipeline.signals.preparation.scaler.mean[1] == pytest.approx(runs["heat"].mean())
    assert len(model.history) == 1


@pytest.mark.parametrize(
    "restate",
    [
        lambda faulty, rng: np.where(faulty, "bad", "good"),
        lambda faulty, rng: faulty * rng.integers(1, 4, len(faulty)),
        lambda faulty, rng: faulty * 5 + rng.normal(0, 1e-3, len(faulty)),
        lambda faulty, rng: np.where(faulty, "seal", None),
    ],
)
def test_a_column_that_restates_the_label_is_refused(restate, runs, quick):
    runs["code"] = restate((runs["state"] == "007").to_numpy(), np.random.default_rng(0))
    with pytest.raises(GatewiseError, match=r'"code": it restates the label.*--exclude code'):
        Classifier(**COLUMNS, **quick).fit(runs)
    model = Classifier(**COLUMNS, hidden=8, max_steps=1, exclude="code").fit(runs)
    assert "code" not in model.pipeline.signals.preparation.columns


def test_a_copy_of_a_label_that_seldom_changes_is_refused():
    broken = np.arange(400) // 100 % 2
    frame = pd.DataFrame({"x": np.sin(np.arange(400)), "lamp": broken * 24, "broken": broken})
    with pytest.raises(GatewiseError, match='"lamp": it restates'):
        Classifier(label="broken").fit(frame)


def test_a_wide_file_loses_its_saved_index_and_refuses_a_second_label(waves, tmp_path):
    frame = pd.DataFrame(waves[0][..., 0]).add_prefix("t").assign(sick=waves[1] > 0)
    frame.to_csv(tmp_path / "wide.csv")
    model = Classifier(label="sick", wide=True, hidden=8, max_steps=1).fit(tmp_path / "wide.csv")
    assert_frame_equal(model.predict(frame), model.predict(tmp_path / "wide.csv"), atol=1e-6)
    with pytest.raises(GatewiseError, match='"code": it restates'):
        model.fit(frame.assign(code=frame["sick"] * 2))


def test_a_units_own_constant_is_an_input_and_a_row_counter_is_not(runs, caplog):
    runs = runs.assign(age=runs["run"].astype(int) ** 2 % 83, row=range(len(runs)), site="A")
    with caplog.at_level("INFO", "gatewise"):
        Classifier(**COLUMNS, hidden=8, max_steps=1).fit(runs)
    assert 'Inputs: "shake", "heat", "age", "mode".' in caplog.text
    assert '"row": a row counter' in caplog.text


def test_the_threshold_gives_the_wanted_rate_on_new_examples():
    rng, classes = np.random.default_rng(0), Classes(("fault", "ok"), (1, 9), (0,))
    rates = []
    for _ in range(300):
        scores = rng.random(99)
        probabilities = np.column_stack([scores, 1 - scores])
        rates.append(
            1 - alarm_threshold(classes, probabilities, np.ones(99, int), np.ones(99), 0.05)
        )
    assert np.mean(rates) == pytest.approx(0.05, abs=0.004)


def test_the_alarm_threshold_is_saved_and_decides(runs, quick, tmp_path):
    Classifier(**COLUMNS, **quick, false_alarm_rate=0.5).fit(runs, output=tmp_path / "m.gw")
    model = gatewise.load(tmp_path / "m.gw")
    table = model.predict(runs)
    alarms = table["p_007"] > model.pipeline.classes.threshold
    assert (table["prediction"] == "007").equals(alarms)
    assert 0.2 < model.report["false_alarm_rate"] <= 0.5


def test_a_class_weight_moves_the_prediction_and_not_the_probabilities(runs, quick):
    blind = Classifier(**COLUMNS, **quick, inputs="mode")
    plain = blind.fit(runs).predict(runs)
    weighted = blind.fit(runs, class_weight="007=20").predict(runs)
    assert (plain["prediction"] == "OK").all()
    assert (weighted["prediction"] == "007").all()
    assert [plain["p_007"].mean(), weighted["p_007"].mean()] == pytest.approx([0.25] * 2, abs=0.1)


def test_it_works_in_scikit_learn(waves, quick):
    x, y = waves[0], np.digitize(waves[1], [-0.7, 0.7]) * 5
    assert cross_val_score(Classifier(**quick), x, y, cv=2, scoring="roc_auc_ovr").min() > 0.85
    search = GridSearchCV(Classifier(**quick, filters=0), {"max_steps": [1, 40]}, cv=2)
    search.fit(pd.DataFrame(x[..., 0]), pd.Series(y, index=range(100, 145)))
    assert search.best_params_ == {"max_steps": 40}
    assert search.predict(x[..., 0]).dtype == y.dtype
    assert search.classes_.tolist() == [0, 5, 10]


def test_ragged_lists_equal_arrays_padded_with_nan(waves, quick):
    x, y = waves[0].copy(), waves[1] > 0
    ragged = [sequence[: 3 + i % 8].copy() for i, sequence in enumerate(x)]
    for padded, sequence in zip(x, ragged, strict=True):
        padded[len(sequence) :] = np.nan
    model = Classifier(**quick).fit(ragged, y)
    np.testing.assert_array_equal(model.predict_proba(x), model.predict_proba(ragged))


def test_a_headerless_file_may_lack_its_label_column(waves, quick, tmp_path):
    x, labels = waves[0][..., 0], np.sign(waves[1])
    np.savetxt(tmp_path / "with", np.column_stack([labels, x]), fmt="%.4g")
    np.savetxt(tmp_path / "without", x, fmt="%.4g")
    model = Classifier(label=1, wide=True, **quick).fit(tmp_path / "with")
    assert_frame_equal(model.predict(tmp_path / "without"), model.predict(tmp_path / "with"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"state": "OK"}, {}, "two classes or more"),
        ({}, {"label": "heat", "exclude": "state"}, "train regress"),
        ({}, {"label": None}, "--label"),
        ({}, {"inputs": "shake,state"}, "this is the answer"),
        ({}, {"label": "mode", "bidirectional": True}, "--bidirectional is for one answer"),
        ({}, {"label": "mode", "per_step": False}, "changes within the sequence with run=000"),
        ({}, {"positive": "broken"}, '"broken" is not among'),
        ({}, {"events": "heat"}, "--events feeds"),
        ({}, {"cell_options": "colour=red"}, "colour"),
    ],
)
def test_refusals_name_the_cause(change, options, message, runs):
    model = Classifier(**COLUMNS | options)
    with pytest.raises(GatewiseError, match=message):
        model.fit(runs.assign(**change))
    with pytest.raises(GatewiseError, match="not trained"):
        model.predict(runs)


def test_the_public_sets_train_as_they_stand(shared):
    vowels = shared / "data/japanese_vowels/JapaneseVowels"
    model = Classifier(max_steps=60, hidden=16, learning_rate=0.03).fit(f"{vowels}_TRAIN.ts")
    assert model.score(f"{vowels}_TEST.ts") > 0.8
    model = Classifier(label=1, wide=True, max_steps=5).fit(shared / "data/ecg200/ECG200_TRAIN")
    assert len(model.predict(shared / "data/ecg200/ECG200_TEST")) == 100
