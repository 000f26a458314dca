import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, r2_score

from gatewise import Classifier, Detector, Forecaster, GatewiseError, Regressor, Tagger

TINY = {"hidden": 4, "max_steps": 2, "backend": "eager"}
LEARNING = TINY | {"max_steps": 40, "learning_rate": 0.05}
COLUMNS = {"id": "run", "time": "t"}
WORDS = ["soup", "cold", "warm", "the", "very", "bread", "late", "table", "salt", "was"]


def runs(count):
    x = np.random.default_rng(0).normal(size=(count, 4))
    return x, x.mean(axis=1)


def texts(count):
    rng = np.random.default_rng(0)
    good = rng.random(count) < 0.5
    words = [" ".join([*rng.choice(WORDS, 8), "good" if each else "bad"]) for each in good]
    return np.array(words, object), good


def long_table(x):
    run, t = np.divmod(np.arange(x.size), x.shape[1])
    return pd.DataFrame({"run": run, "t": t, "reading": x.ravel()})


def case(kind, count, settings):
    """An estimator, its data, the true answers, and the opposite ones."""
    if kind == "texts":
        x, y = texts(count)
        return Classifier(**settings), x, y, ~y
    x, y = runs(count)
    if kind == "values":
        return Regressor(**settings), x, y, -y
    return Classifier(filters=32 if kind == "filtered" else 0, **settings), x, y > 0, y <= 0


@pytest.mark.parametrize("kind", ["filtered", "texts", "values"])
def test_a_weight_of_zero_is_an_absent_example_and_only_ratios_count(kind):
    model, x, y, wrong = case(kind, 80, TINY)
    weights = np.random.default_rng(1).integers(4, size=80)
    kept, predict = weights > 0, getattr(model, "predict_proba", model.predict)
    model.fit(x[kept], y[kept], sample_weight=weights[kept])
    expected = predict(x)
    model.fit(x, np.where(kept, y, wrong), sample_weight=1000 * weights)
    assert_array_equal(predict(x), expected)
    metric = r2_score if kind == "values" else accuracy_score
    assert model.score(x, y, weights) == pytest.approx(
        metric(y, model.predict(x), sample_weight=weights)
    )


@pytest.mark.parametrize("kind", ["runs", "filtered", "texts", "values"])
def test_a_heavy_minority_outweighs_the_rest(kind):
    model, x, y, wrong = case(kind, 400, LEARNING)
    trusted = np.arange(400) % 3 == 0
    model.fit(x, np.where(trusted, y, wrong), sample_weight=np.where(trusted, 100, 1))
    report = model.evaluate(x, y)
    metric = "r2" if kind == "values" else "accuracy"
    assert report[metric] > 0.75
    assert report.baselines["linear model"][metric] > 0.75
    if kind == "values":
        table = model.predict_table(x)
        # Unweighted, the interval would reach to the opposite answers.
        assert (table["q0.9"] - table["q0.1"]).mean() < 1.5 * y.std()


def test_a_regressor_starts_from_the_weighted_mean_and_is_held_against_it():
    x, y = runs(200)[0], 10.0 * (np.arange(200) % 2)
    model = Regressor(**TINY, loss="mae").fit(x, y, sample_weight=np.where(y, 1, 9))
    assert model.predict(x).mean() == pytest.approx(1, abs=1)
    baselines = model.evaluate(x, np.zeros(200)).baselines
    assert baselines["training mean"]["bias"] == pytest.approx(1, abs=0.2)
    assert baselines["training median"]["bias"] == 0


@pytest.mark.parametrize("kind", ["filtered", "values"])
def test_the_verdict_of_training_goes_by_the_weights(kind):
    model, x, y, wrong = case(kind, 400, LEARNING)
    trusted = np.arange(400) % 3 == 0
    model.fit(x, np.where(trusted, y, wrong), sample_weight=np.where(trusted, 100, 1))
    assert "the weighted" in model.report.verdict
    assert not model.report.verdict.startswith("No skill:")


@pytest.mark.parametrize("valid_share", [0.3, 0])
def test_probabilities_follow_the_weighted_shares(valid_share):
    x, y = runs(300)[0], np.arange(300) % 2
    model = Classifier(filters=0, valid_share=valid_share, **TINY).fit(x, y, 1 + 3 * y)
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def test_the_false_alarm_rate_is_a_share_of_the_weight():
    x, value = runs(1500)
    y, weights = value > 0.3, np.where(value > -0.3, 20, 1)
    model = Classifier(filters=32, false_alarm_rate=0.3, valid_share=0.5, **TINY).fit(x, y, weights)
    assert np.average(model.predict(x)[~y], weights=weights[~y]) == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize("per_step", [False, True])
def test_weights_follow_their_rows_through_sorting_repeats_and_windows(per_step):
    rng = np.random.default_rng(0)
    x, shape = rng.normal(size=(30, 12)), (30, 12) if per_step else 30
    y, weights = rng.normal(size=shape), rng.integers(3, size=shape)
    model = Regressor(window=8, **TINY)
    expected = model.fit(x, y, weights).predict(x)
    rows = long_table(x).assign(
        y=y.repeat(x.size // y.size), weight=weights.repeat(x.size // y.size)
    )
    rows = pd.concat([rows, rows[:5]]).sample(frac=1, random_state=0).sort_values("run")
    model.fit(rows, sample_weight=rows.pop("weight"), target="y", **COLUMNS)
    assert_allclose(model.predict(x), expected, atol=1e-6)


def test_a_wide_frame_and_a_table_of_texts_lose_their_rows_of_no_weight():
    (x, y), (words, good), weights = runs(40), texts(40), np.arange(40) % 3
    reviews = pd.DataFrame({"shop": np.arange(40) // 2, "text": words, "label": good})
    for model, data, answers in [
        (Regressor(**TINY), pd.DataFrame(x), pd.Series(y)),
        (Classifier(text="text", label="label", id="shop", **TINY), reviews, reviews["label"]),
    ]:
        kept = weights > 0
        expected = model.fit(data[kept], answers[kept], weights[kept]).predict_table(data)
        assert model.fit(data, answers, weights).predict_table(data).equals(expected)


@pytest.mark.parametrize("kind", ["runs", "texts"])
@pytest.mark.parametrize(
    "weights",
    [
        *([bad] + [1] * 19 for bad in (-1, np.nan, np.inf, None, "heavy")),
        [1] * 19,
        [0] * 20,
        np.ones((20, 4)),
        "column",
        2.0,
        {0: 1, 1: 5},
    ],
)
def test_bad_weights_are_refused(kind, weights):
    model, x, y, _ = case(kind, 20, TINY)
    with pytest.raises(GatewiseError, match="sample_weight"):
        model.fit(x, y, weights)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_weights_may_differ_by_any_factor():
    model, x, y, _ = case("filtered", 40, TINY)
    assert model.fit(x, y, np.where(y, 1e300, 1e-300)).predict(x).all()


def test_a_sequence_with_one_answer_has_one_weight():
    x, y = runs(20)
    with pytest.raises(GatewiseError, match="changes within the sequence with run=0"):
        Regressor(**COLUMNS, **TINY).fit(long_table(x), y, 1 + np.arange(80))
    with pytest.raises(GatewiseError, match="takes no sample_weight"):
        Detector().fit(x, sample_weight=y)


def test_a_tagger_refuses_weights():
    with pytest.raises(GatewiseError, match="takes no sample_weight"):
        Tagger(**TINY).fit([["Ada", "sings"]], [["B-PER", "O"]], sample_weight=[1])


def test_a_forecasters_weights_are_those_of_a_column():
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=90)
    sales = pd.DataFrame({"ds": days, "y": rng.random(90)}).sample(frac=1, random_state=0)
    weights, model = rng.integers(3, size=90), Forecaster(horizon=2, members=1, **TINY)
    expected = model.fit(sales.assign(trust=weights), weight="trust").predict(sales)
    assert model.fit(sales, sample_weight=weights).predict(sales).equals(expected)
    assert model.settings.data.weight is None
    series = sales.set_index("ds")["y"]
    forecast = model.fit(series, sample_weight=weights).predict(series)["forecast"]
    assert_array_equal(forecast, expected["forecast"])
    with pytest.raises(GatewiseError, match="for each row"):
        model.fit(sales, sample_weight=weights[1:])
