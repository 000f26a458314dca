"""Small synthetic series, and a forecaster that trains on them in a moment."""

import numpy as np
import pandas as pd

from gatewise import Forecaster

TINY = {"hidden": 8, "members": 1, "max_steps": 8, "batch_size": 16}
LOAD = {"time": "time", "target": "load", "horizon": 6, "lookback": 48}
SHOPS = {"time": "time", "id": "shop", "target": "sales", "horizon": 7}


def hourly(hours=600, seed=0, start="2023-01-02", tz=None):
    rng = np.random.default_rng(seed)
    time = pd.date_range(start, periods=hours, freq="h", tz=tz)
    temp = rng.normal(15, 3, hours)
    load = 100 + 20 * np.sin(2 * np.pi * time.hour / 24) + 2 * temp + rng.normal(0, 1, hours)
    return pd.DataFrame(
        {
            "time": time,
            "load": load,
            "temp": temp,
            "wind": rng.normal(5, 1, hours),
            "sky": rng.choice(["clear", "cloud"], hours),
        }
    )


def shops(lengths, seed=0):
    """Daily series that all end on the same day."""
    rng = np.random.default_rng(seed)
    frames = []
    for number, (name, days) in enumerate(lengths.items(), 1):
        time = pd.date_range(end="2023-12-31", periods=days)
        sales = number * (50 + 10 * (time.day_of_week >= 5) + rng.normal(0, 1, days))
        frames.append(pd.DataFrame({"shop": name, "time": time, "sales": sales}))
    return pd.concat(frames, ignore_index=True)


def fit(data, **settings):
    return Forecaster(**(TINY | settings)).fit(data)


def cut_at(frame, origin, hidden=("load", "wind")):
    """The file as it stood at `origin`: later rows hold only what is known ahead."""
    frame = frame.copy()
    frame.loc[frame["time"] > origin, list(hidden)] = np.nan
    return frame


def numbers(table):
    return table.loc[:, "forecast":].select_dtypes("float").to_numpy()
