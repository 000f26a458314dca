"""Throughout `gatewise.data`, a time is a float64 count of microseconds since 1970.

That is exact until the year 2255, and NaN where there is no time.
"""

from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats

SECOND = 1e6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.25 * DAY


def to_index(times: Floats) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.rint(times).astype(np.int64).view("M8[us]"))


def from_index(times: Any) -> Floats:
    """The times of an index or a column: instants if it has a zone, else as they stand."""
    index = pd.DatetimeIndex(times).as_unit("us")
    return np.where(index.isna(), np.nan, index.to_numpy("M8[us]").view(np.int64))
