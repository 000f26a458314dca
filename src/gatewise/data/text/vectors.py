"""Pretrained token vectors, from a text file."""

import io
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gatewise.data.reading.files import opened
from gatewise.errors import GatewiseError
from gatewise.wording import quoted

# A vector file lists its commonest words first. These are kept whether training saw them or not.
COMMON_WORDS = 50_000
LONGEST_LINE = 1 << 20

Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Vectors:
    """A row of `matrix` for each of `tokens`."""

    tokens: list[str]
    matrix: Matrix


def read_vector_file(
    path: str, wanted: Collection[str], spelling: Callable[[str], str] = str
) -> Vectors:
    """The common and the wanted words of a GloVe, word2vec or fastText text file, as a stream.

    Words that `spelling` makes alike are one, with the vector of the one already so spelt, or else
    of the first.
    """
    found: dict[str, Matrix] = {}
    exact: set[str] = set()
    for rank, (row, token, numbers) in enumerate(_entries(path)):
        word = spelling(token)
        better = word in found and word == token and word not in exact
        if better or (word not in found and (rank < COMMON_WORDS or word in wanted)):
            found[word] = _vector(numbers, f"{path}, row {row}")
            if word == token:
                exact.add(word)
    return Vectors(list(found), np.stack(list(found.values())))


def _entries(path: str) -> Iterator[tuple[int, str, str]]:
    """Each line's number, its token, and the text of its vector."""
    lines = _lines(path)
    first = next(lines, (1, ""))
    fields = first[1].split(" ")
    has_counts = len(fields) == 2 and all(field.isdecimal() for field in fields)
    width = int(fields[1]) if has_counts else len(fields) - 1
    row = 0
    for row, line in lines if has_counts else chain([first], lines):
        token, _, numbers = line.partition(" ")
        # A few tokens hold spaces, so the vector is whatever the last fields are.
        spare = numbers.count(" ") + 1 - width
        *rest, numbers = numbers.split(" ", max(spare, 0))
        if spare < 0 or not numbers:
            raise GatewiseError(
                f"{path}, row {row}: {quoted(line)} is not a word and {width or 'its'} numbers. "
                "--vectors takes a text file, so convert a binary one first."
            )
        yield row, " ".join([token, *rest]), numbers
    if not row:
        raise GatewiseError(f"{path} holds no vectors.")


def _lines(path: str) -> Iterator[tuple[int, str]]:
    with opened(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline="\n")
        for row, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            if line := line.rstrip("\r\n\t ").replace("\t", " "):
                yield row, line


def _vector(numbers: str, where: str) -> Matrix:
    try:
        vector = np.array(numbers.split(" "), dtype=np.float32)
    except ValueError:
        vector = np.array([np.nan], dtype=np.float32)
    if not np.isfinite(vector).all():
        raise GatewiseError(
            f"{where}: {quoted(numbers)} is not a vector of finite numbers. --vectors takes a "
            "GloVe, word2vec or fastText text file."
        )
    return vector
