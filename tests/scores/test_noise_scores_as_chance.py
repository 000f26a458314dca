"""On noise with random answers, no route gives a held-out score that chance does not explain."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gatewise
from gatewise import Classifier, Forecaster, Generator, Regressor, Tagger
from gatewise.estimator.report import Report
from gatewise.notes import collect
from gatewise.studies.selection import without_selection

SIZE = 120
EAGER = {"hidden": 32, "max_steps": 60, "learning_rate": 0.03, "dropout": 0, "weight_decay": 0}
SENSORS = EAGER | {"id": "run", "noise": 0, "bidirectional": False}
WORDS = EAGER | {"embedding": 16, "token_dropout": 0, "valid_share": 0.2}


def runs(rng, steps=4):
    table = pd.DataFrame(rng.normal(size=(SIZE * steps, 12))).add_prefix("x")
    return table.assign(run=np.repeat(np.arange(SIZE), steps))


def labelled_runs(rng):
    return runs(rng).assign(y=np.repeat(rng.permutation(SIZE) % 2, 4))


def labelled_steps(rng):
    return runs(rng, 2).assign(y=rng.integers(2, size=SIZE * 2))


def valued_runs(rng):
    return runs(rng).assign(y=np.repeat(rng.normal(size=SIZE), 4))


def texts(rng, length=4):
    words = [" ".join(f"w{n}" for n in row) for row in rng.integers(900, size=(SIZE, length))]
    return pd.DataFrame({"run": range(SIZE), "text": words, "y": rng.permutation(SIZE) % 2})


def sentences(rng):
    tokens = [f"w{''.join(row)}" for row in rng.choice(list("abcdefgh"), (SIZE * 2, 5))]
    tags = rng.choice(["A", "B"], SIZE * 2)
    return pd.DataFrame({"run": np.arange(SIZE * 2) // 2, "token": tokens, "tag": tags})


def passages(rng):
    lines = [" ".join(row) for row in rng.choice(list("abcdefghijklmnop"), (SIZE, 3))]
    return pd.DataFrame({"run": range(SIZE), "text": lines})


@dataclass
class Noise:
    """`skill` rises above `by_chance` when the model is scored on examples that it learned."""

    estimator: type
    make: Callable
    settings: dict
    skill: Callable = lambda report: report["accuracy"]
    by_chance: float = 0.75

    def fit(self, data, **more):
        return self.estimator(**self.settings | more).fit(data)

    def check(self, report):
        assert self.skill(report) < self.by_chance
        assert not str(report.verdict).startswith("The model has skill")


NOISES = {
    "runs": Noise(Classifier, labelled_runs, SENSORS | {"label": "y", "filters": 32}),
    "steps": Noise(Classifier, labelled_steps, SENSORS | {"label": "y"}),
    "values": Noise(Regressor, valued_runs, SENSORS | {"target": "y"}, lambda r: r["r2"], 0.3),
    "texts": Noise(Classifier, texts, WORDS | {"text": "text", "label": "y"}),
    "tags": Noise(Tagger, sentences, WORDS | {"id": "run"}),
    # Every fourth token is a line end, and the rest are random.
    "words": Noise(
        Generator,
        passages,
        EAGER | {"text": "text", "unit": "word", "max_steps": 150, "valid_share": 0.2},
        by_chance=0.5,
    ),
}


@pytest.fixture(scope="module", params=NOISES)
def case(request, tmp_path_factory):
    """Noise, more of it, and a saved model that has learned all of the first by heart."""
    noise, rng = NOISES[request.param], np.random.default_rng(0)
    data, more = noise.make(rng), noise.make(rng)
    path = tmp_path_factory.mktemp("noise") / "m.gw"
    noise.fit(data, valid_share=0).save(path)
    return noise, data, more.assign(run=more["run"] + SIZE), gatewise.load(path)


def renamed(data, first=1000):
    return data.assign(run=data["run"] + first)


def test_evaluate_counts_the_learned_examples_and_scores_the_others_apart(case):
    noise, data, more, model = case
    own = model.evaluate(renamed(data))
    assert noise.skill(own) > noise.by_chance
    assert (own.unseen, own.verdict) == (None, None)
    assert "None is new" in own.summary()

    mixed = model.evaluate(pd.concat([data, more]))
    assert mixed.learned == pytest.approx(own.learned, rel=0.05)
    assert f"learned from {mixed.learned:,} of" in mixed.summary()
    noise.check(mixed.unseen)
    assert mixed.to_dict()["unseen"]["title"].startswith("Not learned")
    assert model.evaluate(more).learned == 0


def test_copies_under_other_ids_do_not_validate(case):
    noise, data, _, _ = case
    model = noise.fit(pd.concat([data, renamed(data), renamed(data, 2000)]))
    if model.report is not None or noise.estimator is not Generator:
        noise.check(model.report)


def test_a_valid_file_loses_what_training_holds(case):
    noise, data, more, _ = case
    same = noise.fit(data, valid=renamed(data), max_steps=1)
    assert same.report is None
    assert any("Nothing is held out" in line for line in same.warnings)
    noise.check(noise.fit(data, valid=pd.concat([data, data.pipe(renamed), more])).report)


def augmented(data, rng, first):
    """Under new ids: the runs rescaled and with noise, or the texts with a word replaced."""
    if "text" in data:
        changed = [f"w{rng.integers(900)} {text.split(' ', 1)[1]}" for text in data["text"]]
        return renamed(data, first).assign(text=changed)
    x = data.filter(like="x")
    return renamed(data, first).assign(**x * rng.uniform(0.8, 1.2) + rng.normal(0, 0.1, x.shape))


@pytest.mark.parametrize("name", ["runs", "values", "texts"])
def test_augmented_copies_do_not_validate(name):
    noise, rng = NOISES[name], np.random.default_rng(0)
    data, more = (texts(rng, 12) if name == "texts" else noise.make(rng) for _ in range(2))
    copies = [augmented(data, rng, first) for first in (1000, 2000, 3000)]
    noise.check(noise.fit(pd.concat([data, *copies]), refit=False).report)
    given = noise.fit(data, valid=pd.concat([copies[0], more]), max_steps=1)
    assert given.report.title.startswith(f"Validation: {SIZE} ")


@pytest.mark.parametrize("name", ["runs", "values", "texts"])
def test_augmented_copies_of_what_an_ancestor_learned_are_not_new(name, tmp_path):
    noise, rng = NOISES[name], np.random.default_rng(0)
    data, more, new = (texts(rng, 12) if name == "texts" else noise.make(rng) for _ in range(3))
    noise.fit(data, max_steps=1).save(tmp_path / "m.gw")
    child = noise.estimator(init_from=tmp_path / "m.gw", max_steps=1).fit(more)
    copies = augmented(data, rng, 1000)
    mixed = child.evaluate(pd.concat([copies, new]))
    assert 0.95 * SIZE <= mixed.learned + mixed.doubted <= 1.1 * SIZE
    honest = child.evaluate(new)
    assert (honest.learned, honest.doubted, honest.warnings) == (0, 0, [])
    for scored, count in ((new, 0), (copies, 1)):
        with collect() as said:
            child.score(scored)
        assert sum("flatters the score" in line for line in said.warnings) == count
    assert noise.estimator(init_from=child, max_steps=1).fit(copies).report is None
    assert noise.estimator(init_from=child, max_steps=1, valid=copies).fit(more).report is None


def test_short_texts_with_a_word_changed_are_never_scored_as_new():
    noise, rng = NOISES["texts"], np.random.default_rng(0)
    data, more = texts(rng, 6), texts(rng, 6)
    copies = augmented(data, rng, 1000)
    noise.check(noise.fit(pd.concat([data, copies]), refit=False).report)
    model = noise.fit(data, valid=copies, max_steps=1)
    assert model.report is None
    mixed = model.evaluate(pd.concat([copies, more]))
    assert mixed.learned + mixed.doubted == pytest.approx(SIZE, rel=0.1)
    assert model.evaluate(more).verdict is not None


def test_more_members_of_learned_groups_are_doubted_and_never_called_learned():
    noise, rng = NOISES["runs"], np.random.default_rng(0)
    data = noise.make(rng)
    *groups, more = (augmented(data, rng, first) for first in (1000, 2000, 3000))
    model = noise.fit(pd.concat(groups), max_steps=1)
    report = model.evaluate(more)
    assert (report.learned, report.doubted, report.verdict, report.unseen) == (0, SIZE, None, None)
    mixed = model.evaluate(pd.concat([more, noise.make(rng)]))
    # Doubt takes in a few new examples too.
    assert SIZE <= mixed.doubted <= 1.1 * SIZE
    assert f"{mixed.doubted} of these {2 * SIZE} examples may be near-copies" in mixed.summary()
    assert mixed.verdict is None
    assert mixed.unseen.title == f"Not learned: {2 * SIZE - mixed.doubted} labels"
    noise.check(mixed.unseen)
    assert Classifier(init_from=model, max_steps=1).fit(more).report is None


@pytest.mark.parametrize("name", ["runs", "values", "tags"])
def test_a_score_on_a_few_examples_comes_with_a_margin_that_covers_chance(name):
    noise = NOISES[name]
    report = noise.fit(noise.make(np.random.default_rng(0)), max_steps=10, refit=False).report
    margin = float(re.search(r"by up to ([\d.]*\d)", report.summary())[1])
    if name == "values":
        assert report["rmse"] * (1 + margin / 100) > 1 > margin / 100
    else:
        assert report["accuracy"] - margin < 0.5 < 1 - margin


def test_nothing_that_an_ancestor_learned_validates(case):
    noise, data, more, model = case
    go_on = {"max_steps": 2, "valid_share": 0.2}
    child = noise.estimator(init_from=model, **go_on).fit(more)
    for options in ({}, {"valid": data}):
        grandchild = noise.estimator(init_from=child, **go_on, **options).fit(renamed(data))
        assert grandchild.report is None
    noise.check(noise.estimator(init_from=model, **go_on).fit(pd.concat([data, more])).report)


@pytest.mark.parametrize("name", ["runs", "values", "texts", "tags"])
def test_the_final_fit_counts_as_learning(name):
    noise = NOISES[name]
    data = noise.make(np.random.default_rng(0))
    assert noise.fit(data, max_steps=2).evaluate(data).unseen is None
    model = noise.fit(data, max_steps=2, refit=False)
    headline = model.report.headline
    assert model.evaluate(data).unseen[headline] == pytest.approx(model.report[headline], rel=1e-4)


def test_one_recording_validates_only_on_the_rows_added_since():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=630), "y": rng.integers(2, size=630)})
    parent = Classifier(label="y", hidden=8, max_steps=2).fit(data[:600])
    child = Classifier(init_from=parent, max_steps=2).fit(data[100:])
    assert child.report.title == "Validation: 30 labels"


@pytest.mark.parametrize(("width", "stride"), [(6, 1), (32, 4)])
def test_overlapping_windows_of_one_recording_are_split_in_time(width, stride):
    rng = np.random.default_rng(0)
    signal, labels = rng.normal(size=(800, 2)), np.repeat(rng.permutation(20) % 2, 40)
    starts = np.arange(0, 800 - width, stride)
    x = signal[starts[:, None] + np.arange(width)]
    y, order = labels[starts + width // 2], rng.permutation(len(x))
    NOISES["runs"].check(Classifier(**EAGER, noise=0, refit=False, filters=32).fit(x, y).report)
    assert Classifier(hidden=8, max_steps=1, filters=0).fit(x[order], y[order]).report is None


def test_a_generator_knows_its_lines_in_any_order():
    rng = np.random.default_rng(0)
    lines = ["".join(row) for row in rng.choice(list("abcdefgh"), (60, 40))]
    model = Generator(hidden=8, max_steps=1, valid_share=0).fit(lines[:40])
    assert model.evaluate(list(rng.permutation(lines))).learned == pytest.approx(40 * 41, rel=0.03)


@pytest.mark.parametrize("time", ["time", "none"])
def test_a_forecaster_tells_another_site_from_its_own_in_other_units(time):
    hours = np.arange(400)
    loads = (
        50 + 10 * np.sin(hours / 24 * 2 * np.pi) + np.random.default_rng(0).normal(size=(2, 400))
    )
    times = {"time": pd.date_range("2024-01-01", periods=400, freq="h")} if time == "time" else {}
    own, other = (pd.DataFrame({**times, "y": load}) for load in loads)
    settings = {"time": time, "target": "y", "horizon": 4, "members": 1, "hidden": 8}
    model = Forecaster(**settings, max_steps=2).fit(own)
    rescaled = own.assign(y=(own["y"] / 10).round(3))
    assert Forecaster(init_from=model, max_steps=2).fit(rescaled).report is None
    child = Forecaster(init_from=model, max_steps=2).fit(other)
    assert child.report.title == model.report.title
    assert Forecaster(init_from=child, max_steps=2).fit(other).report is None
    if time == "none":
        assert model.evaluate(other).learned == 0


def test_compare_finds_no_variant_above_chance():
    data = labelled_runs(np.random.default_rng(0))
    copies = pd.concat([data, renamed(data)])
    settings = NOISES["runs"].settings | {"vary": {"pool": ["max", "mean"]}, "seeds": 1}
    result = gatewise.compare("classify", copies, isolate=False, **settings)
    assert max(each.mean for each in result.standings) < 0.7


def test_tune_does_not_pass_off_its_luckiest_trial():
    settings = {"label": "y", "id": "run", "cell": "lstm", "hidden": 32, "bidirectional": False}
    data = labelled_runs(np.random.default_rng(0))
    result = gatewise.tune(
        "classify", data, trials=6, max_steps=3, refit=False, filters=0, **settings
    )
    assert result.model.report["accuracy"] < result.score + 1e-9
    assert "other half" in str(result)
    assert result.model.report.verdict is None


def test_the_correction_for_a_search_is_unbiased():
    chosen, corrected = [], []
    for hits in np.random.default_rng(0).binomial(12, 0.5, (300, 30, 2)) / 12:
        trials = [[{"accuracy": half} for half in trial] for trial in hits]
        best = hits.mean(axis=1).argmax()
        chosen.append(Report("", {"accuracy": hits[best].mean()}, higher_is_better=True))
        corrected.append(without_selection(chosen[-1], trials[best], trials, "accuracy"))
    assert np.mean([each["accuracy"] for each in chosen]) > 0.68
    assert np.mean([each["accuracy"] for each in corrected]) == pytest.approx(0.5, abs=0.02)


def test_the_correction_for_a_search_keeps_each_metric_in_its_range():
    def trial(accuracies, recall, loss):
        return [{"accuracy": each, "recall": recall, "log_loss": loss} for each in accuracies]

    trials = [trial((0.8, 0.8), 0.5, 1.0), trial((0.9, 0.5), 1, 0.1), trial((0.5, 0.9), 1, 0.1)]
    whole = Report("", {"accuracy": 0.8, "recall": 0.7, "log_loss": 0.6}, higher_is_better=True)
    corrected = without_selection(whole, trials[0], trials, "accuracy")
    assert corrected.metrics == pytest.approx({"accuracy": 0.5, "recall": 1, "log_loss": 0.1})


def test_a_model_of_the_first_release_admits_what_it_does_not_know():
    folder = Path(__file__).parents[1] / "model_file" / "format_1"
    old = gatewise.load(folder / "classify-text.safetensors")
    reader, labels = old.pipeline.reader, old.classes_
    data = texts(np.random.default_rng(0))
    data = pd.DataFrame({reader.text: data["text"], reader.label: labels[data["y"]]})
    report = old.evaluate(data)
    assert report.learned is None
    assert "no record of what it learned" in report.summary()
    assert Classifier(init_from=old, max_steps=2).fit(data).report is None
    child = Classifier(init_from=old, max_steps=2, valid=data[80:]).fit(data[:80])
    assert "no record of what it learned" in child.report.summary()


def test_a_detector_sets_its_threshold_on_no_copy_and_no_learned_row():
    rng = np.random.default_rng(0)
    data, more = (runs(rng, 20).iloc[:400, -3:] for _ in range(2))
    settings = {"id": "run", "hidden": 8, "max_steps": 2}
    model = gatewise.Detector(**settings).fit(pd.concat([data, renamed(data)]))
    assert model.evaluate(data).unseen.title == "Not learned: 80 rows"
    with pytest.raises(gatewise.GatewiseError, match="copies of learned ones"):
        gatewise.Detector(**settings, valid=renamed(data)).fit(data)
    whole = gatewise.Detector(**settings, valid_share=0).fit(data)
    assert whole.report is None
    assert gatewise.Detector(init_from=whole, max_steps=2).fit(data).report is None
    assert whole.evaluate(more).learned == 0
