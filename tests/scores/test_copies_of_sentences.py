"""Sentences with a word changed neither validate a tagger or generator nor count as new."""

import numpy as np
import pytest

from gatewise import Generator, Tagger

QUICK = {"hidden": 4, "max_steps": 2}
WORDS = np.array([a + b + c for a in "abcdefghij" for b in "klmnopqrst" for c in "uvwxyz"])
RNG = np.random.default_rng(0)
SENTENCES, NEW = RNG.choice(WORDS, (2, 60, 14))
TAGS = RNG.choice(["A", "B"], (60, 14)).tolist()


def changed(seed):
    sentences, rng = SENTENCES.copy(), np.random.default_rng(seed)
    sentences[np.arange(60), rng.integers(14, size=60)] = rng.choice(WORDS, 60)
    return sentences.tolist()


def text(sentences):
    return ["\n".join(map(" ".join, sentences))]


def test_a_tagger_keeps_changed_sentences_on_one_side_of_the_split():
    sentences = [each for seed in range(5) for each in changed(seed)]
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
