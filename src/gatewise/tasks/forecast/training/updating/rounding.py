"""A value is checked by the bin that it lies in, which rounding by a trifle does not change.

There are two grids of bins, half a bin apart. Each learned value takes the one in which it lies
further from an edge. So a change of under a quarter of a bin never shows, and one of over three
quarters always does.
"""

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints

# Whole numbers lie in the middles of all these bins, so their choice of grid tells nothing.
WIDTHS = np.append(np.outer([float(f"1e{power}") for power in range(-15, 0)], [1, 2, 5]), 1)
BINS_IN_A_SPREAD, SPREAD_OF_A_CONSTANT = 300, 0.001
# Beyond this many from 0, bins grow with the value, so that single precision stays a trifle.
EVEN_BINS = 2e6


def grains_for(values: Floats, series: Ints) -> Ints:
    """For each value, the place in `WIDTHS` that suits its series' spread."""
    distances = abs(values - pd.Series(values).groupby(series).transform("median"))
    spreads = distances.where(distances > 0).groupby(series).transform("median")
    spreads = np.where(spreads > 0, spreads, SPREAD_OF_A_CONSTANT * abs(values))
    return np.searchsorted(WIDTHS[1:], spreads / BINS_IN_A_SPREAD, "right")


def in_bins(values: Floats, grains: Ints) -> Floats:
    widths = WIDTHS[grains]
    even = np.minimum(abs(values), EVEN_BINS * widths)
    beyond = np.log(np.maximum(abs(values), EVEN_BINS * widths)) - np.log(EVEN_BINS * widths)
    return np.sign(values) * (even / widths + EVEN_BINS * beyond)
