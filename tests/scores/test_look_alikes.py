"""Copies that no search recognises still stay on one side, and separate runs are left alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gatewise
from gatewise.estimator import look_alikes
from gatewise.estimator.doubts import FEW_KINDS, reason_to_doubt
from gatewise.estimator.lining_up import differ_by_noise
from gatewise.estimator.report import Report
from gatewise.estimator.ridge import fit_ridge
from gatewise.estimator.seen import SeenData
from gatewise.estimator.verdict import verdict
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.training.scores import score
from gatewise.tasks.shared.sensors.training import splitting
from gatewise.tasks.shared.sensors.training.filters import described

STEPS, ORIGINS = np.arange(64), np.arange(240) // 6
QUICK = {"hidden": 8, "max_steps": 1, "refit": False}


def augmented(kind, rng):
    """Sums of three waves, each read at steps of its own, with a scale and noise."""
    count = len(ORIGINS)
    rates, phases = rng.uniform(0.03, 0.15, (40, 3, 1)), rng.uniform(0, 7, (40, 3, 1))
    if kind == "periodic":
        rates = 4 * rates[:, :1] * np.arange(1, 4)[:, None]
    steps = STEPS + rng.integers(8, size=(count, 1))
    if kind == "warped":
        steps = STEPS + rng.normal(0, 3, (count, 1)) * np.sin(STEPS * np.pi / 32)
    runs = np.sin(rates[ORIGINS] * steps[:, None] + phases[ORIGINS]).sum(axis=1)
    return rng.normal(runs * rng.uniform(0.8, 1.2, (count, 1)), 0.15)


def features_of(runs):
    return described([runs.ravel()], np.full(len(runs), runs.shape[1]))


def rests_on_tight_kinds(runs, classes, valid=None):
    each = np.arange(len(runs))
    return look_alikes.rests_on_tight_kinds(
        features_of(runs), classes, each, runs.__getitem__, valid
    )


def grouped(features, classes):
    return look_alikes.look_alikes(features, classes, np.arange(len(classes)))


def accuracy(features, classes, groups):
    errors = fit_ridge(features, classes[:, None] - 0.5, np.ones(len(classes)), groups)[1][:, 0]
    return np.mean((classes - errors > 0.5) == classes)


@pytest.mark.parametrize("block", [2048, 150])
@pytest.mark.parametrize("kind", ["cropped", "warped", "periodic"])
def test_random_labels_score_as_chance_once_look_alikes_are_grouped(kind, block, monkeypatch):
    monkeypatch.setattr(look_alikes, "BLOCK", block)
    features, classes = features_of(augmented(kind, np.random.default_rng(0))), ORIGINS % 2
    assert accuracy(features, classes, np.arange(240)) > 0.8
    assert accuracy(features, classes, grouped(features, classes)) < 0.65


@pytest.mark.parametrize("label", ["random", "end", "constant runs"])
def test_separate_runs_stay_apart_and_may_validate(label):
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(240, 64)).cumsum(axis=1) / 5
    classes = (runs[:, -1] > 0) * 1 if label == "end" else rng.integers(2, size=240)
    features = features_of(0 * runs if label == "constant runs" else runs)
    assert grouped(features, classes).max() == 239
    assert not look_alikes.is_flattered(features, classes, np.arange(240) >= 160)
    assert not look_alikes.has_few_kinds(features, classes, np.arange(240))


def test_a_few_dozen_separate_runs_are_not_taken_for_a_few_kinds():
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(1000, 64)).cumsum(axis=1) / 5
    features, classes = features_of(runs), (abs(runs.mean(axis=1)) > 0.6) * 1
    samples = np.arange(1000).reshape(20, 50)
    doubted = [look_alikes.has_few_kinds(features[i], classes[i], np.arange(50)) for i in samples]
    assert sum(doubted) <= 3


def test_groups_that_were_given_stay_whole():
    features, given = features_of(augmented("periodic", np.random.default_rng(0))), np.arange(120)
    groups = look_alikes.look_alikes(features, ORIGINS % 2, given.repeat(2))
    assert (groups[::2] == groups[1::2]).all()
    assert groups.max() < 60


def test_a_classifier_doubts_its_own_claim_of_skill_in_shifted_periodic_runs():
    x = augmented("periodic", np.random.default_rng(0))[..., None]
    report = gatewise.Classifier(**QUICK, filters=64).fit(x, ORIGINS % 2).report
    assert report.own.has_skill
    assert report["accuracy"] < 0.8
    assert report.verdict.startswith("Skill is in doubt: on new kinds of run")
    assert "held out together" in report.notes[1]


@pytest.mark.parametrize("estimator", [gatewise.Classifier, gatewise.Regressor])
def test_look_alikes_change_the_report_and_never_the_model(estimator, monkeypatch):
    x = augmented("periodic", np.random.default_rng(0))[..., None]
    settings = {"filters": 64} if estimator is gatewise.Classifier else {}
    model = estimator(**QUICK, **settings).fit(x, ORIGINS % 2)
    monkeypatch.setattr(splitting, "_described", lambda *_: None)
    plain = estimator(**QUICK, **settings).fit(x, ORIGINS % 2)
    assert model.report.metrics != plain.report.metrics
    assert model.predict_table(x).equals(plain.predict_table(x))


def test_copies_that_are_not_recognised_earn_no_skill_later(tmp_path):
    x, y = augmented("periodic", np.random.default_rng(0))[..., None], ORIGINS % 2
    copies = np.random.default_rng(1).normal(x, 0.1)
    gatewise.Classifier(**QUICK, filters=256).fit(x, y, output=tmp_path / "model.gw")
    model = gatewise.load(tmp_path / "model.gw")
    model.seen = replace(model.seen, signatures=(), excerpts=())
    report = model.evaluate(copies, y)
    assert report["accuracy"] > 0.8
    assert (report.in_doubt, report.doubted, report.unseen) == (True, 240, None)
    assert (
        "--init-from" in gatewise.Classifier(**QUICK, init_from=model).fit(copies, y).report.verdict
    )


@pytest.mark.parametrize(
    ("metric", "validated", "new", "doubted"),
    [
        ("accuracy", 0.5, 0.9, True),
        ("accuracy", 0.5, 0.65, False),
        ("accuracy", 0.9, 0.5, False),
        ("rmse", 1.0, 0.5, True),
        ("rmse", 1.0, 0.8, False),
    ],
)
def test_a_score_far_better_than_in_validation_is_doubted(metric, validated, new, doubted):
    validated, new = (
        Report("", {metric: value}, higher_is_better=metric == "accuracy", margin=0.1)
        for value in (validated, new)
    )
    validated = Report.from_dict(validated.to_dict())
    assert bool(reason_to_doubt(new, validated, "the model", lambda: True)) == doubted


def test_classes_too_small_to_group_earn_no_skill():
    x = augmented("periodic", np.random.default_rng(0))[..., None]
    report = gatewise.Classifier(**QUICK, filters=64).fit(x, ORIGINS // 2).report
    assert report["accuracy"] > 0.6
    assert report.in_doubt


def test_a_regressor_keeps_nearly_every_run_with_its_copies():
    rng = np.random.default_rng(0)
    x, y = augmented("periodic", rng)[..., None], rng.normal(size=40)[ORIGINS]
    model = gatewise.Regressor(**QUICK).fit(x, y)
    runs = model.pipeline.read(x, y, answers=True)
    train = splitting.split(runs, None, None, model.settings, SeenData(), False).apart.train
    trained = np.isin(runs.rows[runs.starts], train.rows).reshape(40, 6)
    assert 0 < trained.mean() < 1
    assert (trained == trained[:, :1]).all(axis=1).sum() >= 35


@pytest.mark.parametrize("split_first", [False, True])
def test_a_valid_file_is_scored_but_doubted_if_it_was_split_off_after_augmenting(split_first):
    x, y = augmented("warped", np.random.default_rng(0))[..., None], ORIGINS % 2
    valid = ORIGINS >= 30 if split_first else np.arange(240) % 3 == 0
    model = gatewise.Classifier(**QUICK, filters=0, valid=(x[valid], y[valid]))
    report = model.fit(x[~valid], y[~valid]).report
    assert ("before you augment" in report.verdict) != split_first


def few_originals(copies, rng):
    """Six periodic runs with unrelated labels, each read at many speeds."""
    origins = np.arange(6 * copies) // copies
    rates, phases = rng.uniform(0.25, 0.7, (6, 1, 1)), rng.uniform(0, 7, (6, 3, 1))
    steps = STEPS + rng.normal(0, 2, (len(origins), 1)) * np.sin(STEPS * np.pi / 32)
    waves = np.sin(rates[origins] * np.arange(1, 4)[:, None] * steps[:, None] + phases[origins])
    return rng.normal(waves.sum(axis=1), 0.1), origins % 2


@pytest.mark.parametrize("copies", [15, 30, 150])
def test_skill_does_not_survive_without_a_runs_own_kind(copies):
    runs, classes = few_originals(copies, np.random.default_rng(0))
    assert rests_on_tight_kinds(runs, classes)


def test_skill_survives_in_classes_that_vary_smoothly():
    rng = np.random.default_rng(0)
    rates, phases = rng.uniform(0.1, 0.6, (200, 1)), rng.uniform(0, 7, (200, 1))
    runs = rng.normal(np.sin(rates * STEPS + phases), 0.05)
    assert not rests_on_tight_kinds(runs, (rates[:, 0] > 0.35) * 1)


def plateaus(widths, rng):
    """One event in each run, with an onset, a scale and noise of its own."""
    middles = rng.integers(26, 38, size=(len(widths), 1))
    runs = np.tanh((widths[:, None] - abs(STEPS - middles)) / 3)
    return rng.normal(runs * rng.uniform(0.8, 1.2, middles.shape), 0.1)


@pytest.mark.parametrize("valid", [None, np.arange(60) % 5 == 0])
def test_shifted_copies_of_one_event_form_kinds_only_once_lined_up(valid, monkeypatch):
    origins = np.arange(60) // 10
    runs = plateaus(6 + 2.0 * origins, np.random.default_rng(0))
    assert rests_on_tight_kinds(runs, origins % 2, valid)
    monkeypatch.setattr(look_alikes, "TIGHT_IN_LINE", 0)
    assert not rests_on_tight_kinds(runs, origins % 2, valid)


def test_separate_runs_of_one_event_differ_by_more_than_noise():
    rng = np.random.default_rng(0)
    widths = rng.uniform(6, 16, 60)
    runs = plateaus(widths, rng)
    assert differ_by_noise(runs, plateaus(widths, rng))
    assert not differ_by_noise(runs, plateaus(widths + 2, rng))
    assert not rests_on_tight_kinds(runs, (widths > 11) * 1)


@pytest.mark.parametrize("claims", [False, True])
def test_a_few_tight_kinds_earn_no_skill_where_every_search_misses_them(claims, monkeypatch):
    monkeypatch.setattr(Report, "has_skill", claims)
    monkeypatch.setattr(look_alikes, "has_few_kinds", lambda *_: False)
    monkeypatch.setattr(look_alikes, "look_alikes", lambda features, classes, groups: groups)
    monkeypatch.setattr(splitting, "copy_groups", lambda _, units: np.arange(len(units)))
    runs, classes = few_originals(30, np.random.default_rng(0))
    model = gatewise.Classifier(**QUICK, filters=256).fit(runs[..., None], classes)
    assert (model.report.in_doubt, FEW_KINDS in model.report.notes) == (claims, not claims)
    monkeypatch.setattr(Report, "has_skill", True)
    model.seen = replace(model.seen, signatures=(), excerpts=())
    assert model.evaluate(np.random.default_rng(1).normal(runs, 0.1)[..., None], classes).in_doubt


@pytest.mark.parametrize("estimator", [gatewise.Classifier, gatewise.Regressor])
@pytest.mark.parametrize("given", [False, True])
def test_runs_that_are_said_to_be_independent_are_not_doubted(estimator, given, tmp_path):
    x, y = augmented("warped", np.random.default_rng(0))[..., None], ORIGINS % 2
    valid = {"valid": (x[::3], y[::3])} if given else {}
    trained = np.arange(240) % 3 > 0
    model = estimator(**QUICK, **valid, independent=True).fit(x[trained], y[trained])
    assert model.report.own is None
    assert not model.report.in_doubt
    model.save(tmp_path / "model.gw")
    model = gatewise.load(tmp_path / "model.gw")
    model.seen = replace(model.seen, signatures=(), excerpts=())
    model.report = replace(
        model.report,
        metrics={model.report.headline: 9 * model.report.signs[model.report.headline]},
        margin=0,
    )
    assert not model.evaluate(x[::3], y[::3]).in_doubt


def test_a_later_training_does_not_inherit_the_word_that_runs_are_independent():
    x, y = np.random.default_rng(0).normal(size=(2, 20, 12, 1)), np.arange(20) % 2
    parent = gatewise.Regressor(**QUICK, independent=True).fit(x[0], y)
    child = gatewise.Regressor(init_from=parent, max_steps=1).fit(x[1], y)
    assert (parent.settings.data.independent, child.settings.data.independent) == (True, False)


def test_a_detector_has_no_use_for_independent_runs():
    with pytest.raises(gatewise.GatewiseError, match="independent"):
        gatewise.Detector(independent=True).fit(np.zeros((100, 1)))


@pytest.mark.parametrize("labels", ["random", "real"])
def test_with_no_validation_a_claim_of_skill_needs_the_file_to_bear_it_out(labels, monkeypatch):
    monkeypatch.setattr(Report, "has_skill", True)
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.3, 1, (80, 3, 1))
    y = rng.permutation(80) % 2 if labels == "random" else (rates.max(axis=(1, 2)) > 0.86) * 1
    x = np.sin(rates * STEPS + rng.uniform(0, 7, rates.shape)).sum(axis=1)[..., None]
    model = gatewise.Classifier(**QUICK, filters=256, valid_share=0).fit(x, y)
    model.seen = replace(model.seen, signatures=(), excerpts=())
    assert model.evaluate(rng.normal(x, 0.2), y).in_doubt == (labels == "random")


@pytest.mark.parametrize(("accuracy", "doubted"), [(0.7, True), (0.9, False)])
def test_a_validation_bears_out_a_claim_if_it_is_clear_of_chance(accuracy, doubted):
    scores = {"baselines": {"commonest class": {"accuracy": 0.5}}, "higher_is_better": True}
    validation = Report("", {"accuracy": accuracy}, margin=0.3, **scores)
    new = Report("", {"accuracy": 0.8}, notes=["The model has skill"], margin=0.1, **scores)
    assert bool(reason_to_doubt(new, validation, "the model", lambda: False)) == doubted


@pytest.mark.parametrize("count", [4, 7])
def test_a_handful_of_examples_shows_no_skill_however_alike_their_gains(count):
    ours, each = np.linspace(0.1, 0.11, count), np.arange(count)
    line = verdict("loss", ours, {"mean": np.ones(count), "fit": np.ones(count)}, each, "fit")
    assert line.startswith("The model has skill") == (count == 7)


@pytest.mark.parametrize("originals", [6, 8])
def test_the_copies_of_a_handful_of_runs_show_no_skill(originals):
    classes = Classes.fit(pd.Series([0, 1]), "").with_alarms(())
    groups = np.arange(originals).repeat(10)
    sure = np.eye(2)[groups % 2] * 0.8 + 0.1
    report = score("", classes, sure, None, groups % 2, groups, np.ones(len(groups)))
    assert report.has_skill == (originals == 8)
