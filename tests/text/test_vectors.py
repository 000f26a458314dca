import gzip
import shutil

import numpy as np
import pytest

import gatewise
from gatewise import Classifier, GatewiseError
from gatewise.data.text import hub, vectors

GLOVE = "the 1 2\nLovely 9 9\nlovely 3 4\n. . . 5 6\na\u00a0b 7 8\nsuperb 3 4\n"


def stored_vector(model, token):
    row = model.pipeline.lexicon.pretrained.numbers([token])[0]
    return model.weights["embedding.pretrained.weight"][row]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE.encode()),
        ("fasttext.vec", ("6 2\n" + GLOVE.replace("\n", " \r\n")).encode()),
        ("glove.txt.gz", gzip.compress(GLOVE.encode(), mtime=0)),
    ],
)
def test_vector_files(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    found = vectors.read_vector_file(str(tmp_path / name), (), str.lower)
    assert found.tokens == ["the", "lovely", ". . .", "a\u00a0b", "superb"]
    assert found.matrix.tolist() == [[1, 2], [3, 4], [5, 6], [7, 8], [3, 4]]


def test_past_the_common_words_only_wanted_ones_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "COMMON_WORDS", 1)
    (tmp_path / "v.txt").write_text(GLOVE)
    assert vectors.read_vector_file(str(tmp_path / "v.txt"), {"superb"}).tokens == ["the", "superb"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nb 1\n", "row 2.*not a word and 2 numbers"),
        (b"a 1 2\nb 1 nan\n", "row 2.*finite"),
        (b"2 2\na \x00\x00\x80?\x00\x00\x00@\n", "binary"),
        (b"3 2\n", "no vectors"),
        (b"", "row 1"),
    ],
)
def test_bad_vector_files(content, message, tmp_path):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(GatewiseError, match=message):
        vectors.read_vector_file(str(tmp_path / "v.txt"), ())


def test_a_missing_file_is_not_sought_on_the_hub():
    assert not hub.is_model("data/glove.6B.50d.txt")
    assert hub.is_model("sentence-transformers/all-MiniLM-L6-v2")


@pytest.mark.parametrize("tuned", [False, True])
def test_frozen_or_tuned_and_the_model_stands_alone(tuned, reviews, tiny, tmp_path):
    source = tmp_path / "v.txt"
    source.write_text(GLOVE)
    keywords = {"vectors": source, "tune_vectors": tuned, "embedding_norm": tuned}
    with pytest.raises(GatewiseError, match="also an input"):
        Classifier(label="mood", text="review", **keywords).fit(reviews, output=source)
    Classifier(label="mood", text="review", **tiny, **keywords).fit(reviews, output=tmp_path / "m")
    source.unlink()

    model = gatewise.load(tmp_path / "m")
    assert model.settings.texts.vectors == "v.txt"
    assert (stored_vector(model, "lovely") == [3, 4]).all() != tuned
    assert (stored_vector(model, "lovely") == stored_vector(model, "superb")).all() != tuned
    unseen, unknown = model.predict_proba(["superb", "zzzzzz"])
    assert not np.allclose(unseen, unknown)


def test_a_models_tokenizer_and_embeddings_are_taken(model_folder, reviews, tiny, tmp_path):
    folder, tokens, matrix = model_folder
    Classifier(label="mood", text="review", vectors=folder, **tiny).fit(reviews).save(
        tmp_path / "m"
    )
    shutil.rmtree(folder)

    model = gatewise.load(tmp_path / "m")
    assert model.pipeline.read(["The food LOVELY"]).corpus[0] == ["the", "food", "love", "##ly"]
    assert (stored_vector(model, "##ly") == matrix[tokens.index("##ly")]).all()
    assert model.score(reviews) > 0.9
    assert len(model.predict(["", "[PAD] ☃"])) == 2
