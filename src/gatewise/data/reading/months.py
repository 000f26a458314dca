"""The names of months and weekdays, from the Unicode locale data that Babel holds."""

import unicodedata
from collections.abc import Collection, Sequence
from functools import cache

LANGUAGES = "en de fr es it pt nl sv da nb fi pl cs sk hu ro hr sl tr ru uk bg el id ca".split()
WEEKDAY = 0


def folded(text: str) -> str:
    """Lower case, with no accents."""
    letters = unicodedata.normalize("NFKD", text.lower().replace("ı", "i"))
    return unicodedata.normalize("NFC", "".join(c for c in letters if not unicodedata.combining(c)))


def months_named(words: Collection[str], languages: Sequence[str] = LANGUAGES) -> dict[str, int]:
    """The month that each folded word names, or `WEEKDAY`, in the language that knows the most.

    If two such languages disagree, as Polish and Croatian do on "listopad", no word is known.
    """
    readings = []
    for language in languages if words else ():
        names = _names(language)
        readings.append({word: names[word] for word in words if word in names})
        if language == "en" and len(readings[0]) == len(words):
            break
    best = max(readings, key=lambda found: (len(found), sum(map(bool, found.values()))), default={})
    rivals = (found for found in readings if found.keys() == best.keys())
    agree = all(found[word] in (WEEKDAY, best[word]) for found in rivals for word in best)
    return best if agree else {}


@cache
def _names(language: str) -> dict[str, int]:
    from babel import Locale  # slow to load, and most files name no month

    locale = Locale.parse(language)
    days, months = (
        {
            folded(name).rstrip("."): number
            for context in ("format", "stand-alone")
            for width in ("abbreviated", "wide")
            for number, name in names[context][width].items()
        }
        for names in (locale.days, locale.months)
    )
    # Programs shorten names in their own ways: "Sep" or "Sept", and "Mrz" in German Excel.
    short = {
        name[:length]: number
        for name, number in months.items()
        for length in (3, 4)
        if {n for other, n in months.items() if other.startswith(name[:length])} == {number}
    }
    return dict.fromkeys(days, WEEKDAY) | short | months | ({"mrz": 3} if language == "de" else {})
