"""Write a synthetic electricity load to try gatewise on. Nothing in it was measured.

    python examples/sample.py synthetic-load.csv

It holds a year of hours. The last day has a temperature but no load, ready to be forecast.
"""

import sys

import numpy as np
import pandas as pd

DAYS = 365


def synthetic_load(days: int = DAYS, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    time = pd.date_range("2024-01-01", periods=24 * (days + 1), freq="h")
    hour, day = time.hour.to_numpy(), np.arange(len(time)) / 24

    def wander(size: float, hours: int) -> np.ndarray:
        shocks = pd.Series(rng.normal(size=2 * len(time)))
        noise = shocks.ewm(halflife=hours).mean().to_numpy()[len(time) :]
        return size * noise / noise.std()

    seasonal = 13 - 9 * np.cos(2 * np.pi * (day - 15) / 365)
    temperature = seasonal - 4 * np.cos(2 * np.pi * (hour - 3) / 24) + wander(3.5, 36)
    morning, evening = np.exp(-(((hour - 9) / 3) ** 2)), np.exp(-(((hour - 18.5) / 2.5) ** 2))
    routine = np.where(time.day_of_week < 5, 190 * morning + 60, 70 * morning) + 230 * evening
    heating, cooling = np.maximum(14 - temperature, 0), np.maximum(temperature - 20, 0)
    load = 700 + routine + 13 * heating + 22 * cooling + wander(12, 6) + rng.normal(0, 6, len(time))
    load[-24:] = np.nan
    return pd.DataFrame({"time": time, "load": load.round(1), "temperature": temperature.round(1)})


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "synthetic-load.csv"
    synthetic_load().to_csv(path, index=False)
    print(f"Wrote {DAYS} days of synthetic load to {path}")
