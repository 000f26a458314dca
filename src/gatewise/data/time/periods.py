"""Periods that name no calendar date, such as "FY2015 Q1", "2020-P13" or "1990/91"."""

import re
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gatewise.arrays import Floats

_PER_YEAR = {"q": 4, "h": 2, "s": 2}


@dataclass(frozen=True)
class PeriodLabels:
    """Writes period `year * per_year + n - 1` as the file writes its periods.

    Attributes:
        texts: What stands before, between and after the numbers of a label.
        fields: Which number stands in each place, as a letter of `dates.FORMATS`, and its width.
    """

    per_year: int
    texts: Sequence[str]
    fields: Sequence[tuple[str, int]]

    def written(self, periods: Floats) -> pd.Index:
        distinct, places = np.unique(np.rint(periods).astype(np.int64), return_inverse=True)
        return pd.Index([self._label(period) for period in distinct.tolist()])[places]

    def _label(self, period: int) -> str:
        year, n = divmod(period, self.per_year)
        label = self.texts[0]
        for (field, width), text in zip(self.fields, self.texts[1:], strict=True):
            number = n + 1 if field == "n" else (year + (field == "N")) % 10**width
            label += f"{number:0{width}}{text}"
        return label


def count_periods(
    texts: Sequence[str], codes: Floats, form: str, formats: MutableMapping[str, str]
) -> tuple[Floats, PeriodLabels]:
    """Number the `texts`, which `form` reads as `codes`. `formats` remembers the year's length."""
    years, n = np.divmod(codes, 100)
    marker = re.search(r"(\w) %n", form)
    per_year = _PER_YEAR.get(marker[1], 0) if marker else 1
    if not per_year:
        # Only the end of a year shows how many periods it has.
        at_least = formats.get("periods", 1 if np.ptp(years) else 52 if "w" in form else 12)
        per_year = max(int(n.max()), int(at_least))
        formats["periods"] = str(per_year)
    widths = np.min([list(map(len, re.findall(r"\d+", text))) for text in texts], axis=0)
    fields = list(zip(re.findall(r"%(\w)", form), widths.tolist(), strict=True))
    labels = PeriodLabels(per_year, re.split(r"\d+", texts[-1].strip()), fields)
    return np.where(n <= per_year, years * per_year + n - 1, np.nan), labels
