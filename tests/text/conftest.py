"""Small synthetic texts, and models trained on them."""

import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from gatewise import Classifier, Generator, Tagger
from gatewise.cli import main

FILLER = ["the", "food", "was", "really", "and", "service", "today", "quite"]
MOODS = {"bad": ["awful", "cold"], "good": ["lovely", "tasty"], "so-so": ["fine", "average"]}


@pytest.fixture(scope="session")
def tiny():
    return {"hidden": 16, "embedding": 16, "max_steps": 60, "learning_rate": 0.03}


@pytest.fixture(scope="session")
def reviews():
    rng, rows = np.random.default_rng(0), []
    for mood in list(MOODS) * 60:
        words = [*rng.choice(FILLER, rng.integers(2, 8)), rng.choice(MOODS[mood])]
        rows.append({"mood": mood, "review": " ".join(rng.permutation(words))})
    return pd.DataFrame(rows)


@pytest.fixture(scope="session")
def classifier(reviews, tiny):
    return Classifier(label="mood", text="review", **tiny).fit(reviews)


@pytest.fixture(scope="session")
def sentences():
    """Tokens and BIO tags. A place and a person look alike, and only the word before tells."""
    rng, tokens, tags = np.random.default_rng(0), [], []
    for _ in range(150):
        cue, kind = [("met", "PER"), ("in", "LOC")][rng.integers(2)]
        name = ["".join(rng.choice(list("abcdefg"), 5)).title() for _ in range(rng.integers(1, 3))]
        before = rng.choice(FILLER, rng.integers(0, 4)).tolist()
        tokens.append([*before, cue, *name, "."])
        tags.append([*"O" * (len(before) + 1), f"B-{kind}", *[f"I-{kind}"] * (len(name) - 1), "O"])
    return tokens, tags


@pytest.fixture(scope="session")
def tagger(sentences, tiny):
    return Tagger(**tiny | {"max_steps": 160}, dropout=0, weight_decay=0, refit=False).fit(
        *sentences
    )


@pytest.fixture(scope="session")
def verse(tmp_path_factory):
    path = tmp_path_factory.mktemp("verse") / "verse.txt"
    path.write_text("the cat sat, and then the dog ran.\n" * 100)
    return path


@pytest.fixture(scope="session")
def generator(verse, tiny):
    return Generator(**tiny | {"hidden": (16, 16), "max_steps": 100}, truncate=16).fit(verse)


@pytest.fixture
def model_folder(tmp_path):
    """A folder laid out as a Hugging Face model, with a tokenizer that pads and truncates."""
    pytest.importorskip("tokenizers")
    tokens = ["[PAD]", "[UNK]", "##ly", "love", *FILLER, "awful", "cold", "tasty", "fine"]
    tokenizer = {
        "version": "1.0",
        "truncation": {
            "direction": "Right",
            "max_length": 2,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "padding": {
            "strategy": {"Fixed": 20},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        },
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: number for number, token in enumerate(tokens)},
        },
    }
    folder = tmp_path / "encoder"
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    matrix = np.random.default_rng(0).normal(size=(len(tokens), 6)).astype(np.float32)
    weights = {
        "embeddings.position_embeddings.weight": np.ones((4, 6), np.float32),
        "embeddings.word_embeddings.weight": matrix,
    }
    save_file(weights, folder / "model.safetensors")
    return folder, tokens, matrix


@pytest.fixture
def run(capsys):
    """Run the command line, and give its output and its messages."""

    def run(*arguments, code=0):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert status == code, captured.err
        return captured

    return run
