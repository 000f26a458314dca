"""A forecast from what followed the same phase of the window's earlier seasons.

How much a warm night says about the afternoon's load depends on the hour and on the time of year,
which weights that all windows share cannot know. So each window gets a kernel regression of its
own, from one season's course to the steps after it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gatewise.arrays import Floats
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.present import fill_along_season

# Parts of the kernel, beside a mean of 1 for the courses themselves.
NOISE, SAME_PHASE, CONSTANT = 0.1, 0.1, 3.0
# How much a course's last level counts, beside its latest changes.
LEVEL = 0.7


def analogue_forecast(window: Floats, layout: WindowLayout) -> Floats:
    """(windows, reach). `window` has NaN in its gaps."""
    (season, *longer), reach, count = layout.seasons, layout.reach, layout.analogues
    window = window.astype(np.float64)
    if len(holed := np.flatnonzero(np.isnan(window).any(axis=1))):
        window[holed] = fill_along_season(window[holed], season)
    # Steps back from the origin: to itself, then to each earlier one whose outcome is known.
    ages = season * np.append(0, -(-reach // season) + np.arange(count))
    stops = window.shape[1] - ages
    courses = sliding_window_view(window, season, axis=1)[:, stops - season]
    levels = courses[..., -1:]
    outcomes = sliding_window_view(window, reach, axis=1)[:, stops[1:]] - levels[:, 1:]

    fading = 0.25 ** (np.arange(season)[::-1] / season)
    features = np.concatenate([(courses - levels) * fading, LEVEL * levels], axis=2)
    features -= features[:, 1:].mean(axis=1, keepdims=True)
    kernel = features @ features.swapaxes(1, 2)
    kernel /= np.einsum("wii->w", kernel)[:, None, None] / len(ages) + 1e-6
    kernel += CONSTANT + NOISE * np.eye(len(ages))
    for each in longer:
        kernel += SAME_PHASE * ((ages[:, None] - ages) % each == 0)
    weights = np.linalg.solve(kernel[:, 1:, 1:], kernel[:, 1:, :1]).swapaxes(1, 2)
    weights += (1 - weights.sum(axis=2, keepdims=True)) / count
    return levels[:, 0] + (weights @ outcomes)[:, 0]
