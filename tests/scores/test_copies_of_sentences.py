"""Sentences with words changed neither validate a model nor count as new."""

from dataclasses import replace

import numpy as np
import pytest

from gatewise import Classifier, Generator, Tagger
from gatewise.estimator.signatures import signatures_of
from gatewise.estimator.sketches import Sketches
from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.tasks.shared.training.words import near_copies

QUICK = {"hidden": 4, "max_steps": 2}
WORDS = np.array([a + b + c for a in "abcdefghij" for b in "klmnopqrst" for c in "uvwxyz"])
RNG = np.random.default_rng(0)
SENTENCES, NEW = RNG.choice(WORDS, (2, 60, 14))
TAGS = RNG.choice(["A", "B"], (60, 14)).tolist()


def changed(seed, count=1):
    sentences, rng = SENTENCES.copy(), np.random.default_rng(seed)
    places = rng.random(sentences.shape).argsort()[:, :count]
    np.put_along_axis(sentences, places, rng.choice(WORDS, places.shape), axis=1)
    return sentences.tolist()


def text(sentences):
    return ["\n".join(map(" ".join, sentences))]


@pytest.mark.parametrize("copies", [2, 5, 16])
@pytest.mark.parametrize("edit", ["replace", "delete", "insert", "swap"])
def test_each_kind_of_augmentation_is_found(edit, copies):
    rng, texts = np.random.default_rng(0), SENTENCES.repeat(copies, axis=0).tolist()
    for each in texts:
        for _ in range(3):
            here, there = rng.integers(len(each), size=2)
            if edit == "swap":
                each[here], each[there] = each[there], each[here]
            else:
                each[here : here + (edit != "insert")] = rng.choice(WORDS, int(edit != "delete"))
    groups = near_copies(Corpus.of(texts))
    assert groups.tolist() == np.arange(60).repeat(copies).tolist()


def test_copies_are_found_in_many_small_classes_and_in_one_rare_class():
    texts, origins = [x for seed in range(4) for x in changed(seed, 2)], np.arange(240) % 60
    assert near_copies(Corpus.of(texts), classes=origins % 20).tolist() == origins.tolist()
    texts += np.random.default_rng(1).choice(WORDS, (3000, 14)).tolist()
    groups = near_copies(Corpus.of(texts), classes=(np.arange(3240) < 240) * 1)
    assert groups.tolist() == [*origins, *range(60, 3060)]


@pytest.mark.parametrize("templates", [1, 8, 40])
def test_texts_of_one_template_stay_apart(templates):
    rng = np.random.default_rng(0)
    texts = SENTENCES[np.arange(800) % templates]
    texts[:, [3, 7, 12]] = rng.choice(WORDS, (800, 3))
    assert near_copies(Corpus.of(texts.tolist())).max() >= 0.9 * len(texts)


@pytest.mark.parametrize("count", [200, 500])
def test_texts_that_vary_by_stock_phrases_stay_apart(count):
    """As tickets do: a greeting, one of a few complaints, a product and a closing."""
    rng, unused = np.random.default_rng(0), iter(WORDS.tolist())
    parts = [
        [[next(unused) for _ in range(length)] for _ in range(choices)]
        for choices, length in [(4, 3), (16, 7), (4, 2), (4, 3)]
    ]
    texts = [[x for part in parts for x in part[rng.integers(len(part))]] for _ in range(count)]
    assert np.bincount(near_copies(Corpus.of(texts))).max() <= 4


def test_edited_copies_are_found_under_other_greetings():
    rng, origins = np.random.default_rng(0), np.arange(400) // 20
    greetings, closings = NEW[:5, :3], NEW[5:10, :4]
    parts = rng.choice(greetings, 400), SENTENCES[origins, :9], rng.choice(closings, 400)
    texts = np.hstack(parts)
    texts[np.arange(400), rng.integers(16, size=400)] = rng.choice(WORDS, 400)
    assert near_copies(Corpus.of(texts.tolist()), classes=origins % 3).max() < 30


@pytest.mark.parametrize("texts", [[["a"]], [[], []], [["a", "b"]] * 30, [[], ["a"]] * 20])
def test_tiny_and_empty_texts_are_no_near_copies(texts):
    assert near_copies(Corpus.of(texts)).tolist() == list(range(len(texts)))


def test_a_classifier_knows_texts_with_three_words_changed_on_every_route():
    def texts(*seeds):
        lines = [" ".join(each) for seed in seeds for each in changed(seed, 3)]
        return lines, np.arange(len(lines)) % 2

    model = Classifier(**QUICK, valid_share=0.4, refit=True).fit(*texts(*range(5)))
    assert model.report.baselines["linear model"]["accuracy"] < 0.75
    assert model.evaluate(*texts(9)).doubted == 60
    assert Classifier(**QUICK, valid=texts(9)).fit(*texts(0, 1)).report is None


def test_new_texts_match_about_as_often_as_chance_was_measured_to():
    codes, lengths = (
        np.random.default_rng(0).integers(len(WORDS), size=4000 * 14),
        np.full(4000, 14),
    )
    made = Sketches.of_texts(WORDS.tolist(), codes, lengths, np.zeros(4000, int))
    signed = next(signatures_of(made, distinct=np.arange(4000) < 3000))
    flips = signed.fewest_flips(made.views[0, 3000:], made.keys[3000:])
    assert 0.4 < signed.by_chance[int(np.median(flips))] / 3000 < 0.7


@pytest.mark.parametrize("count", [1, 3])
def test_a_tagger_keeps_changed_sentences_on_one_side_of_the_split(count):
    sentences = [each for seed in range(5) for each in changed(seed, count)]
    report = Tagger(**QUICK, valid_share=0.2, refit=False).fit(sentences, TAGS * 5).report
    assert report.title == f"Validation: {12 * 5 * 14} tokens"
    assert report.baselines["each word's usual tag"]["accuracy"] < 0.6


def test_a_tagger_doubts_changed_sentences_on_every_route():
    mixed = changed(0) + NEW.tolist(), TAGS * 2
    model = Tagger(**QUICK, valid=mixed).fit(SENTENCES.tolist(), TAGS)
    report = model.evaluate(*mixed)
    assert 60 * 14 <= report.learned + report.doubted <= 63 * 14
    assert model.report.metrics == report.unseen.metrics
    assert model.evaluate(NEW.tolist(), TAGS).doubted == 0
    assert Tagger(init_from=model, max_steps=2).fit(changed(1), TAGS).report is None


@pytest.mark.parametrize("prefix", ["", "B-"])
def test_a_tagger_doubts_a_score_far_better_than_in_validation(prefix):
    tags = np.char.add(prefix, TAGS).tolist()
    eager = {"hidden": 16, "max_steps": 60, "token_dropout": 0, "dropout": 0, "average": 0}
    model = Tagger(**eager, valid_share=0.4).fit(SENTENCES.tolist(), tags)
    model.seen = replace(model.seen, signatures=())
    halves = [each[:7] for each in SENTENCES.tolist()], [each[:7] for each in tags]
    assert "far better" in model.evaluate(*halves).verdict
    tuned = Tagger(init_from=model, max_steps=2, valid=halves).fit(NEW.tolist(), tags)
    assert "--init-from" in tuned.report.verdict


@pytest.mark.parametrize("unit", ["word", "character"])
def test_a_generator_doubts_changed_lines(unit):
    lines = [each for seed in range(5) for each in changed(seed)]
    np.random.default_rng(1).shuffle(lines)
    model = Generator(**QUICK, unit=unit, valid_share=0.2).fit(text(lines))
    assert model.report is None
    report = model.evaluate(text(changed(9)))
    assert report.doubted
    assert report.unseen is None
    assert model.evaluate(text(NEW)).doubted == 0


def test_a_generator_doubts_changed_lines_in_a_script_without_spaces():
    signs = {word: chr(0x4E00 + number) for number, word in enumerate(WORDS)}

    def lines(sentences):
        return ["\n".join("".join(signs[word] + "\u7684" * 2 for word in x) for x in sentences)]

    model = Generator(**QUICK, unit="character", valid_share=0).fit(lines(SENTENCES))
    assert model.evaluate(lines(changed(0, 2))).unseen is None
    assert model.evaluate(lines(NEW)).doubted == 0
