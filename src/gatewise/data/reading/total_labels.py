"""The words that may label a total, a statistic or a note, and where a row has them."""

import re
from collections.abc import Iterable

import numpy as np

from gatewise.arrays import Flags
from gatewise.data.reading.cells import Row, kind_of, name_key
from gatewise.data.reading.header import Kinds

_TOTAL = (
    r"(?:(?:grand|sub|sous|zwischen|gesamt)[ -]?)?(?:totals?|totale|totaal|sum|summe|gesamt"
    r"|ergebnis|eindtotaal|totalt|summ?a|somme|razem|celkem|yhteensä|összesen|toplam|итого?|всего"
    r"|average|mean|avg|合计|总计|小计|合計|総計|小計|平均|합계|총계)"
)
# A subtotal may name its group, as "North Total" and "Total for May" do.
TOTAL_LABEL = rf"(?i)^(?:.{{1,30}} {_TOTAL}\W*|{_TOTAL}(?:[ :.(].{{0,30}})?)$"
SUBTOTAL = r"(?i)(?:sub|sous|zwischen)[ -]?(?:total|summe)|小[计計]"
# Labels that say little for a sum: a phrase such as "Total junk", or one that names an average.
AVERAGE = r"(?i:\b(?:average|mean|avg)\b|平均)"
_PHRASE = re.compile(rf"^(?i:{_TOTAL}) (?!for )[a-z]|{AVERAGE}")
# Other labels of a summary, under pandas' name for the figure. Any of them may be a sum too.
STATISTIC = re.compile(
    r"(?:(?P<min>min(?:imum)?)|(?P<max>max(?:imum)?)|(?P<median>median)|(?P<count>count|anzahl)"
    r"|(?P<std>sd|std|st(?:d|andard)?\W*dev(?:iation)?)|(?P<var>var(?:iance)?)"
    r"|(?P<mean>all|mittelwert|moyenne))\W*",
    re.IGNORECASE,
)
ANY_LABEL = rf"{TOTAL_LABEL}|(?:^| ){STATISTIC.pattern}$"
KNOWN = re.compile(rf"{_TOTAL}\W*|{STATISTIC.pattern}", re.IGNORECASE)
# These count only within a block that is known to be a summary.
FURTHER_STATISTIC = re.compile(r"\W*(?:rsd|cv|sem?|range|25%|50%|75%)\W*", re.IGNORECASE)
# A row of two cells, joined by a tab.
MARKED_NOTE = re.compile(
    r"[^\t]+:\t[^\t]+"  # End time:, 10:14
    r"|(?:\W+|[a-z])\t[a-z][^\t]+"  # p, provisional
    r"|\d\d?\W?\t[^\t]*\D [^\t]+"  # 1, Not yet final
)
ROW_COUNT = re.compile(
    r"\((\d{1,12}) rows?(?: affected)?\)|(\d{1,12}) rows? (?:selected\.|in set \(.*\))"
)


def is_total(label: str) -> bool:
    return bool(re.fullmatch(rf"{_TOTAL}\W*", label, re.IGNORECASE))


def subject(label: str) -> str:
    """What a label or a column's name, such as "Total sales", is the total of."""
    return name_key(re.sub(rf"(?i)\b{_TOTAL}\b|\W", "", label))


def label_of(row: Row) -> str:
    return next((cell for cell in row if kind_of(cell) == "word"), "")


def label_column(row: Row, kinds: Kinds) -> int | None:
    """The column of a word that may label a total."""
    if len(row) < 2 or any(kind_of(row[i]) == "date" for i in kinds if i < len(row)):
        return None
    words = [i for i, cell in enumerate(row) if kind_of(cell) == "word"]
    known = (i for i in words if KNOWN.fullmatch(row[i]))
    return next(known, words[0] if words and kinds.get(words[0]) == "date" else None)


def are_phrases(labels: Iterable[str]) -> Flags:
    """By Python's engine: pandas 2 would use Arrow's, which has no lookahead."""
    return np.array([bool(_PHRASE.search(label)) for label in labels], bool)
