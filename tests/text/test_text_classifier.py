import io
import json
import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gatewise
from gatewise import Classifier, GatewiseError
from gatewise.estimator.seen import SeenData
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.training import text


def prepared(data, **keywords):
    settings = ClassifySettings.from_keywords(label="mood", text="review", **keywords)
    return text.prepare(settings, data, None, None, None, SeenData())


def joined(texts):
    return {" ".join(texts.corpus[row]) for row in range(len(texts.corpus))}


def test_it_learns_three_classes_and_reports_a_baseline(classifier, reviews):
    report = classifier.evaluate(reviews)
    assert report["accuracy"] > 0.95
    assert report.baselines["commonest class"]["accuracy"] == pytest.approx(1 / 3)
    assert list(classifier.predict(reviews)) == ["prediction", "p_bad", "p_good", "p_so-so"]


def test_unsegmented_chinese_needs_no_setting(tiny):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("今天的饭菜送餐"), 5)) + end for end in ["好吃", "难吃"] * 50]
    model = clone(Classifier(**tiny)).fit(texts, [1, 0] * 50)
    assert model.predict(["这家店好吃啊", "这家店难吃啊"]).tolist() == [1, 0]


def test_a_text_alone_in_a_batch_and_after_loading_agree(classifier, reviews, tmp_path):
    together = classifier.predict_proba(reviews)
    classifier.save(tmp_path / "m.gw")
    assert (gatewise.load(tmp_path / "m.gw").predict_proba(reviews) == together).all()
    for row in range(3):
        alone = classifier.predict_proba([reviews["review"][row]])
        np.testing.assert_allclose(alone[0], together[row], atol=1e-5)


@pytest.mark.parametrize("texts", [["", None, "   "], ["zzz qqq", "", "lovely"]])
def test_empty_texts_and_unknown_words_get_a_prediction(classifier, texts):
    np.testing.assert_allclose(classifier.predict_proba(texts).sum(axis=1), [1, 1, 1])


def test_the_vocabulary_comes_from_training_rows_alone(reviews):
    marked = reviews.assign(review=reviews["review"] + [f" x{row}" for row in reviews.index])
    parts = prepared(marked)
    assert set(parts.pipeline.lexicon.words) == set(parts.split.train.corpus.counts())
    assert set(parts.split.valid.corpus.counts()) - set(parts.pipeline.lexicon.words)


def test_a_repeated_text_is_never_on_both_sides(reviews):
    shouted = reviews.assign(review=reviews["review"].str.upper() + " ")
    parts = prepared(pd.concat([reviews, shouted, reviews]), valid_share=0.3)
    assert joined(parts.split.valid)
    assert not joined(parts.split.train) & joined(parts.split.valid)

    parts = prepared(reviews[:100], valid=reviews[50:])
    new = set(reviews["review"][100:]) - set(reviews["review"][:100])
    assert joined(parts.split.valid) <= new
    for near_copy in new - joined(parts.split.valid):
        words = set(near_copy.split())
        assert min(len(words ^ set(each.split())) for each in reviews["review"][:100]) <= 2


def test_an_id_is_never_on_both_sides(reviews):
    users = [f"user{row // 6}" for row in reviews.index]
    data = reviews.assign(user=users, review=reviews["review"] + " " + users)
    parts = prepared(data, id="user")
    shared = set(parts.split.train.corpus.counts()) & set(parts.split.valid.corpus.counts())
    assert not shared & set(users)


def test_max_length_says_how_much_it_cut(caplog):
    data = pd.DataFrame({"mood": ["a", "b", "a", None], "review": ["1 2 3 4 5", "1 2 3", "1", "2"]})
    with caplog.at_level(logging.INFO, "gatewise"):
        parts = prepared(data, max_length=2, valid_share=0)
    assert "cut 2 of 4 texts, and with that 4 tokens (40.0% of all)" in caplog.text
    assert "Left out 1 row with no label" in caplog.text
    assert parts.split.train.corpus.lengths.tolist() == [2, 2, 1]


def test_lines_of_a_label_and_a_text(reviews, run, tmp_path):
    train, plain, model = tmp_path / "train", tmp_path / "new.txt", tmp_path / "m.gw"
    train.write_text("\n".join(reviews["mood"] + " " + reviews["review"]) + "\n\n")
    small = ["--hidden", 16, "--embedding", 16, "--max-steps", 60, "--learning-rate", 0.03]
    run("train", "classify", train, "--format", "label-text", *small, "-o", model)
    assert json.loads(run("evaluate", model, train, "--json").out)["metrics"]["accuracy"] > 0.95

    plain.write_text('lovely food\n\nawful, "the" service\n')
    unlabelled = run("predict", model, plain).out
    assert pd.read_csv(io.StringIO(unlabelled))["prediction"][::2].tolist() == ["good", "bad"]
    plain.write_text('bad lovely food\nbad\ngood awful, "the" service\n')
    assert run("predict", model, plain).out == unlabelled


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffgood so tasty\r\nbad  cold\u2028soup\r\n",
        "good\tso tasty\nbad\tcold soup",
        "label\ttext\ngood\tso tasty\nbad\tcold soup",
        "label text\ngood so tasty\nbad cold soup",
        "__label__good so tasty\n__label__bad cold soup\n",
    ],
)
def test_lines_as_users_save_them(content, tmp_path):
    (tmp_path / "a.txt").write_bytes(content.encode())
    settings = ClassifySettings.from_keywords(format="label-text")
    train = text.prepare(settings, tmp_path / "a.txt", None, None, None, SeenData()).split.train
    assert train.labels.tolist() == ["good", "bad"]
    assert joined(train) == {"so tasty", "cold soup"}


def test_a_model_of_a_table_reads_a_text_on_each_line(classifier, tmp_path):
    (tmp_path / "new.txt").write_text("lovely, the food\nawful\n")
    assert classifier.predict(tmp_path / "new.txt")["prediction"].tolist() == ["good", "bad"]


def test_init_from_keeps_the_vocabulary(classifier, reviews):
    more = reviews.assign(review=reviews["review"] + " brandnew")
    child = Classifier(init_from=classifier, max_steps=2).fit(more)
    assert child.pipeline.lexicon == classifier.pipeline.lexicon
    assert child.score(more) > 0.9


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"label": "mood", "text": "reviw"}, 'nearest name is "review"'),
        ({"label": "mood", "text": "mood"}, "both --text and --label"),
        ({"text": "review"}, "--label"),
        ({"label": "mood", "text": "review", "window": 5}, "--window is for sensor data"),
        ({"label": "mood", "vectors": "a.txt"}, "--vectors is for texts"),
        ({"label": "mood", "text": "review", "tune_vectors": True}, "needs --vectors"),
        ({"label": "mood", "text": "blank"}, "every text to train on is empty"),
    ],
)
def test_refusals(reviews, keywords, message):
    with pytest.raises(GatewiseError, match=message):
        Classifier(**keywords).fit(reviews.assign(blank=""))


def test_the_word_that_decided_gets_the_credit(classifier):
    texts = ["The food was awful today", "", "quite lovely service", "the food " * 80 + "tasty"]
    table = classifier.explain(texts)
    words = table[table["position"] > 0]
    decisive = words.loc[words.groupby("text")["contribution"].idxmax()]
    assert decisive["input"].str.split().str[-1].tolist() == ["awful", "lovely", "tasty"]
    assert decisive["position"].tolist()[:2] == [4, 2]
    odds = np.exp(table.groupby("text")["contribution"].sum())
    np.testing.assert_allclose(odds / (1 + odds), classifier.predict_proba(texts).max(1), 1e-4)
