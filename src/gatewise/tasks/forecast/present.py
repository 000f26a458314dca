"""Arithmetic on windows with gaps, which are NaN."""

import numpy as np

from gatewise.arrays import Flags, Floats
from gatewise.tasks.shared.preparation import fill_forward


def mean_present(values: Floats, axis: int) -> Floats:
    """The mean of the values that are not NaN, or 0 where there are none."""
    present = ~np.isnan(values)
    total = np.where(present, values, 0).sum(axis)
    return total / np.maximum(present.sum(axis), 1).astype(values.dtype)


def only_zeros(window: Floats) -> Flags:
    """The rows that hold a value, and none but 0."""
    return (window == 0).any(axis=1) & ~(abs(window) > 0).any(axis=1)


def runs_holding(flags: Flags, marks: Flags) -> Flags:
    """The `flags` of each row's unbroken runs in which one is among the `marks`."""
    runs = (~flags).cumsum(axis=1) + (flags.shape[1] + 1) * np.arange(len(flags))[:, None]
    return flags & np.isin(runs, runs[flags & marks])


def centred(values: Floats, present: Flags) -> Floats:
    """The values that are `present`, less their mean along the second axis, and 0 elsewhere."""
    values = np.where(present, values, np.nan)
    return np.nan_to_num(values - mean_present(values, 1)[:, None])


def quantile_present(values: Floats, level: float) -> Floats:
    """Each row's quantile of the values that are not NaN, or 0 where there are none."""
    ranks = (level * (np.isfinite(values).sum(axis=1) - 1)).round().astype(np.intp)
    return np.nan_to_num(np.sort(values, axis=1)[np.arange(len(values)), ranks])


def fill_along_season(window: Floats, season: int) -> Floats:
    """A gap takes the value before it, moved along its row's mean season, or else that mean."""
    count, length = window.shape
    cycles = np.pad(window, [(0, 0), (0, -length % season)], constant_values=np.nan)
    profile = mean_present(cycles.reshape(count, -1, season), 1)[:, np.arange(length) % season]
    return np.nan_to_num(fill_forward((window - profile).T).T) + profile
