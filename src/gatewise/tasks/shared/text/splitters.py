"""How a text is cut into tokens. A saved model depends on these rules, so they never change."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

# Scripts that put no space between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
_LETTER = rf"[^\W{_UNSPACED}]"
_APOSTROPHES = "'\u2019"


def words(text: str) -> list[str]:
    """Words and punctuation marks, as treebanks cut them: "isn't" is "is" and "n't".

    In a script that has no spaces, each character is a word.
    """
    return _word_pattern().findall(text)


def plain_words(text: str) -> list[str]:
    return words(plain(text))


def plain(text: str) -> str:
    """One spelling for what differs only in case, width or the kind of apostrophe."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


def spaced_words(text: str) -> Iterable[str]:
    """Words that keep a leading space, and other spaces apart, so that they can be joined again.

    A word that starts a line is given a space too, or it would count as another word.
    """
    pattern = re.compile(rf" ?(?:{_word_pattern().pattern})|\s")
    return (match[0] for match in pattern.finditer(re.sub(rf"\n(?={_LETTER})", "\n ", text)))


@cache
def _word_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, which would cut Hindi and Arabic words to pieces.
    marks = "".join(c for c in map(chr, range(0x300, 0x2100)) if unicodedata.category(c)[0] == "M")
    negation = rf"[nN][{_APOSTROPHES}][tT]\b"
    clitic = rf"[{_APOSTROPHES}](?i:s|d|m|re|ve|ll)\b"
    number = r"\d+(?:[.,]\d+)+"
    word = rf"{_LETTER}+(?:[{marks}]+{_LETTER}*)*(?!(?<=[nN])[{_APOSTROPHES}][tT]\b)"
    return re.compile(rf"{negation}|{clitic}|{number}|{word}|\S")
