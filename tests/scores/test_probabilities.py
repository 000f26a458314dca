"""Probabilities follow the data's own shares, and scores stand beside a linear model."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import gatewise
from gatewise import Classifier, Regressor
from gatewise.arrays import softmax
from gatewise.estimator.logistic import fit_logistic
from gatewise.estimator.verdict import accuracy_margin, verdict
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.training import calibration

QUICK = {"hidden": 16, "max_steps": 80, "learning_rate": 0.02, "bidirectional": False}
TEXT = {"hidden": 16, "embedding": 16, "max_steps": 20}


def faults(count, seed, strength):
    """Synthetic runs, a twentieth of them faults, which are higher by `strength`."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 20 == 0
    return rng.normal(strength * y[:, None, None], 1, (count, 6, 4)), y


def topics(count, seed):
    """Synthetic texts. Each of three topics favours a third of 600 words."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=count)
    kinds = np.where(rng.random((count, 20)) < 0.4, y[:, None], rng.integers(3, size=(count, 20)))
    words = 3 * rng.integers(200, size=kinds.shape) + kinds
    return [" ".join(f"w{word}" for word in row) for row in words], y


@pytest.mark.parametrize("strength", [0, 0.4])
@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}], ids=str)
def test_a_rare_class_gets_its_own_share(strength, options):
    model = Classifier(**QUICK, **options, filters=64).fit(*faults(1000, 0, strength))
    x, y = faults(4000, 1, strength)
    probabilities, report = model.predict_proba(x), model.evaluate(x, y)
    assert probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.025)
    assert report["calibration_error"] < 0.05
    assert report["log_loss"] == pytest.approx(log_loss(y, probabilities))
    if options:
        assert model.predict(x).mean() > 0.1
    else:
        assert (model.predict(x) == probabilities.argmax(axis=1)).all()


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}], ids=str)
def test_a_rare_class_keeps_its_share_with_no_validation_data(options):
    model = Classifier(hidden=8, max_steps=30, filters=0, valid_share=0, **options)
    probabilities = model.fit(*faults(200, 0, 0.4)).predict_proba(faults(1000, 1, 0.4)[0])
    assert probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.015)


def test_a_rare_class_keeps_its_share_when_the_filters_learn_its_runs_by_heart():
    y, means = np.arange(1400) % 20 == 0, []
    for seed in range(3):
        x = np.random.default_rng(seed).normal(0.3 * y[:, None, None], 1, (1400, 20, 2))
        model = Classifier(hidden=8, max_steps=5, valid_share=0).fit(x[:400], y[:400])
        means.append(model.predict_proba(x[400:])[:, 1].mean())
    assert np.mean(means) == pytest.approx(0.05, abs=0.007)


@pytest.mark.parametrize("cues", [("so", "so"), ("calm", "alarm")])
def test_a_rare_class_keeps_its_share_when_its_texts_are_learned_by_heart(cues):
    words, y = np.random.default_rng(1).integers(600, size=(2600, 12)), np.arange(2600) % 20 == 0
    x = [" ".join([*(f"w{n}" for n in row), cues[int(k)]]) for row, k in zip(words, y, strict=True)]
    model = Classifier(hidden=16, embedding=16, valid_share=0).fit(x[:600], y[:600])
    assert model.predict_proba(x[600:])[:, 1].mean() == pytest.approx(0.05, abs=0.02)


def test_the_margin_of_an_accuracy_counts_copies_once():
    hits, each = np.arange(20) < 11, np.arange(20)
    low = binomtest(11, 20).proportion_ci(0.99, "wilson").low
    _, (line,) = accuracy_margin(np.tile(hits, 100), np.tile(each, 100))
    assert line.endswith(f"by up to {0.55 - low:.2f}.")
    assert accuracy_margin(np.ones(8, bool), each[:8])[1][0].endswith("0.45.")
    assert accuracy_margin(np.tile(hits, 100), np.arange(2000))[1] == []


@pytest.mark.parametrize("sharpness", [0.4, 3])
def test_calibration_goes_by_the_training_shares_whatever_validation_has(sharpness):
    rng, classes = np.random.default_rng(0), Classes(("a", "b", "c"), (800, 180, 20))
    codes = rng.integers(3, size=3000)
    true = rng.normal(np.eye(3)[codes]) + np.log(classes.shares)
    fitted = calibration.calibrated(classes, sharpness * true, codes, np.ones(3000))
    np.testing.assert_allclose(fitted.probabilities(sharpness * true), softmax(true), atol=0.05)


def test_the_calibration_error_is_the_gap_between_confidence_and_hits():
    probabilities = np.repeat([[0.95, 0.05], [0.35, 0.65]], 4, axis=0)
    actual = np.array([0, 0, 0, 1, 1, 1, 1, 0])
    assert calibration.calibration_error(probabilities, actual) == pytest.approx(0.15)


def test_logistic_regression_matches_scikit_learns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 5))
    y = (x[:, :3] + rng.normal(size=(200, 3))).argmax(axis=1)
    counts = rng.uniform(0.2, 3, 200)
    weights = fit_logistic(x, y, counts, np.zeros((6, 3)), penalty=2.0)
    expected = LogisticRegression(C=0.5).fit(x, y, counts).predict_proba(x)
    np.testing.assert_allclose(softmax(x @ weights[1:] + weights[0]), expected, atol=0.01)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_a_loaded_model_is_held_against_a_linear_one(kind, per_step, tmp_path):
    x = np.random.default_rng(0).normal(size=(1000, 8, 2))
    y = x[..., 0] if per_step else x[..., 0].std(axis=1) - 0.9
    y = y > 0 if kind is Classifier else y
    kind(hidden=16, max_steps=2).fit(x[:700], y[:700]).save(tmp_path / "m.gw")
    report = gatewise.load(tmp_path / "m.gw").evaluate(x[700:], y[700:])
    assert report.baselines["linear model"]["accuracy" if kind is Classifier else "r2"] > 0.9
    assert report.verdict.startswith("No skill")
    assert '"linear model"' in report.verdict


@pytest.mark.parametrize(
    ("ours", "count", "start"),
    [
        (0.3, 50, "The model has skill"),
        (0.3, 2, "No clear skill"),
        (0.6, 50, "No skill beyond a simple fit"),
        (1.0, 50, "No skill:"),
    ],
)
def test_the_verdict_is_against_the_best_baseline(ours, count, start):
    luck = np.random.default_rng(0).uniform(0.9, 1.1, count)
    line = verdict("MAE", ours * luck, {"mean": luck, "fit": luck / 2}, np.arange(count), "fit")
    assert line.startswith(start)
    assert '"fit", the best' in line


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (np.arange(4), "at least 7 separate trials"),
        (np.arange(12) // 3, "which leaves 4. A claim of skill takes at least 7"),
        (np.arange(12), "No clear skill beyond a simple fit"),
    ],
)
def test_a_good_model_on_little_data_is_told_why_its_skill_is_unclear(groups, cause):
    ours = np.full(len(groups), 0.001)
    baselines = {"mean": np.ones(len(ours)), "fit": np.append(1, ours[1:])}
    line = verdict("loss", ours, baselines, groups, "fit", fewest_groups=7)
    assert line.startswith("No clear skill")
    assert cause in line
    assert ("simple fit" in line) == ("simple fit" in cause)
    assert line.endswith("score the model on more data that it has not learned.")


def test_a_regressor_is_judged_by_its_loss_and_prints_no_coverage_from_validation():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1200, 6, 2)), rng.lognormal(size=1200)
    model = Regressor(**QUICK, loss="mae").fit(x[:400], y[:400])
    report = model.evaluate(x[400:], y[400:])
    assert (report.headline, "coverage" in report.metrics) == ("mae", True)
    assert report.verdict.startswith("No ")
    assert '"training median"' in report.verdict
    assert "cover" not in model.report.summary()


def test_word_counts_carry_a_topic_that_the_network_has_not_learned(tmp_path):
    (x, y), (new, truth) = topics(600, 0), topics(500, 1)
    Classifier(**TEXT).fit(x, y).save(tmp_path / "m.gw")
    model = gatewise.load(tmp_path / "m.gw")
    report, alone = model.evaluate(new, truth), Classifier(**TEXT, blend=False).fit(x, y)
    assert report["accuracy"] > report.baselines["linear model"]["accuracy"] - 0.02 > 0.8
    assert alone.score(new, truth) < 0.7
    assert report["calibration_error"] < 0.08
    # A few more texts must not make it forget the counts of the first.
    assert Classifier(init_from=model, max_steps=1).fit(*topics(30, 2)).score(new, truth) > 0.8


def test_the_blend_is_the_linear_model_when_features_share_rows(monkeypatch):
    monkeypatch.setattr("gatewise.tasks.classify.training.bag_of_words.MOST_WEIGHTS", 900)
    x, y = topics(100, 0)
    model = Classifier(**TEXT | {"max_steps": 1}).fit(x, y)
    model.network.blend.set(1.0, model.baseline, np.zeros(3))
    examples = model._examples(
        model.pipeline.read(["", "unheard of", *x], [0, 0, *y], answers=True)
    )
    assert model.baseline.shape == (300, 3)
    np.testing.assert_allclose(
        examples.logits(model.runner), examples.baseline_logits(model.baseline), atol=1e-4
    )
