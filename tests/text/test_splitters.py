import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatewise.arrays import length_buckets
from gatewise.tasks.shared.text.splitters import plain_words, spaced_words
from gatewise.tasks.shared.text.vocabulary import Corpus


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It ISN’T Bob's, it can't", "it is n't bob 's , it ca n't"),
        ("it is n't bob 's", "it is n't bob 's"),
        ("很好吃，iPhone１５太慢!", "很 好 吃 , iphone15 太 慢 !"),
        ("यह बहुत अच्छा है", "यह बहुत अच्छा है"),
        ("cafe\u0301 costs 3.50👍", "café costs 3.50 👍"),
        (" \n\t", ""),
    ],
)
def test_words(text, expected):
    assert plain_words(text) == expected.split()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text() | st.text("an't’ s\n1.,好\u0301"))
def test_spaced_words_join_to_the_text(text):
    assert re.sub("\n +", "\n", "".join(spaced_words(text))) == re.sub("\n +", "\n", text)


def test_a_word_is_the_same_token_at_the_start_of_a_line():
    assert list(spaced_words("\nso, so\n好好")) == ["\n", " so", ",", " so", "\n", "好", "好"]


def test_a_corpus_groups_and_cuts_without_losing_a_token():
    sequences = [list("abc"), [], list("abcdefghij"), list("z")]
    corpus = Corpus.of(sequences)
    assert sorted(row for rows in length_buckets(corpus.lengths, 6) for row in rows) == [0, 1, 2, 3]
    pieces, offsets = corpus.cut(4)
    assert ["".join(pieces[row]) for row in range(len(pieces))] == [
        "abc",
        "abcd",
        "efgh",
        "ij",
        "z",
    ]
    assert offsets.tolist() == [0, 0, 4, 8, 0]
    assert corpus.select([0, 3]).counts() == dict.fromkeys("abcz", 1)
