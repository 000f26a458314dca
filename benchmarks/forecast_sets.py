"""The public data sets of the forecasting benchmark, each with its columns and its test part."""

from dataclasses import dataclass, field
from functools import partial

import harness
import numpy as np
import pandas as pd

VIC = harness.DATA / "vic_elec" / "vic_electricity.csv"
VIC_COLUMNS = {
    "time": "Time",
    "target": "Demand",
    "known": "Temperature,Holiday",
    "freq": "h",
    "timezone": "Australia/Melbourne",
    "horizon": 24,
    "holdout": 8760,
}
# The horizon and the season of each.
COMPETITIONS = {
    "m1_monthly": (18, 12),
    "m1_quarterly": (8, 4),
    "m1_yearly": (6, 1),
    "tourism_monthly": (24, 12),
    "tourism_quarterly": (8, 4),
    "tourism_yearly": (4, 1),
}
SINGLE_SERIES, FEWEST_POINTS, MOST_POINTS = 40, 24, 100
ETT_TRAIN, ETT_VALID, ETT_TEST = 8640, 2880, 2880
STALLION_KNOWN = [
    *("price_regular", "price_actual", "discount_in_percent", "easter_day", "good_friday"),
    *("new_year", "christmas", "labor_day", "independence_day", "revolution_day_memorial"),
    *("regional_games", "beer_capital", "music_fest"),
]
STALLION_STATIC = ["agency", "sku", "avg_population_2017", "avg_yearly_household_income_2017"]


@dataclass
class Case:
    """`settings` go to the forecaster, and `backtest` to its backtest of the holdout."""

    data: object
    settings: dict
    metric: str
    backtest: dict = field(default_factory=dict)

    def series(self):
        """Each series' values by its id, for data with one id column."""
        groups = self.data.groupby(self.settings["id"], sort=False)[self.settings["target"]]
        return {name: values.to_numpy() for name, values in groups}

    def score(self, table):
        """The metric, from a table with the ids, `actual` and `forecast`."""
        table = table.dropna(subset="actual")
        error = table["forecast"] - table["actual"]
        if self.metric == "mase":
            season, horizon = self.settings["season"], self.settings["horizon"]
            histories = {name: values[:-horizon] for name, values in self.series().items()}
            naive = {name: abs(x[season:] - x[:-season]).mean() for name, x in histories.items()}
            return float((error.abs() / table["id"].astype(str).map(naive)).mean())
        if self.metric == "smape":
            return 200 * float((error.abs() / (table["forecast"].abs() + table["actual"])).mean())
        if self.metric == "standard mse":
            deviation = self.data[self.settings["target"]][:ETT_TRAIN].std(ddof=0)
            return float(((error / table["target"].astype(str).map(deviation)) ** 2).mean())
        return float(error.abs().mean() if self.metric == "mae" else (error**2).mean() ** 0.5)


def vic_elec():
    return Case(VIC, VIC_COLUMNS, "mae")


def vic_growing():
    """The same load, made to grow by a tenth each year."""
    data = pd.read_csv(VIC)
    data["Demand"] *= 1.1 ** (np.arange(len(data)) / (48 * 365))
    return Case(data, VIC_COLUMNS, "mae")


def hottest_hours():
    """Which hours of vic_elec's test year are among its hottest twentieth."""
    hourly = pd.read_csv(VIC)["Temperature"].to_numpy().reshape(-1, 2).mean(axis=1)[-8760:]
    return hourly > np.quantile(hourly, 0.95)


def m4_hourly():
    train, test = (
        pd.read_csv(harness.DATA / "m4_hourly" / f"Hourly-{part}.csv", index_col=0)
        for part in ("train", "test")
    )
    series = {name: np.append(train.loc[name].dropna(), test.loc[name]) for name in train.index}
    return Case(_long(series), {"id": "id", "target": "y", "horizon": 48, "holdout": 48}, "smape")


def etth1():
    data = pd.read_csv(harness.DATA / "etth1" / "ETTh1.csv")[: ETT_TRAIN + ETT_VALID + ETT_TEST]
    columns = {"time": "date", "target": list(data.columns[1:]), "horizon": 96}
    split = {"holdout": ETT_TEST, "valid_size": ETT_VALID, "refit": False}
    return Case(data, columns | split, "standard mse", {"stride": 1})


def australia_tourism():
    data = pd.read_csv(harness.DATA / "australia_tourism" / "australia_tourism.csv")
    columns = {"time": "date_time", "id": ["Region", "Purpose"], "target": "Trips"}
    return Case(data, columns | {"horizon": 8, "holdout": 8}, "mae")


def competition(name):
    data = pd.read_csv(harness.DATA / "competitions" / f"{name}.csv")
    horizon, season = COMPETITIONS[name]
    window = {"horizon": horizon, "holdout": horizon, "season": season}
    return Case(data, {"id": "id", "target": "y"} | window, "mase")


def single_series():
    """Series at even spacing among those whose history is neither too short nor too long."""
    fitting = [
        (case.settings, name, values)
        for case in map(competition, COMPETITIONS)
        for name, values in case.series().items()
        if FEWEST_POINTS <= len(values) - case.settings["horizon"] <= MOST_POINTS
    ]
    chosen = (fitting[i] for i in np.linspace(0, len(fitting) - 1, SINGLE_SERIES, dtype=int))
    return [Case(_long({name: values}), settings, "mase") for settings, name, values in chosen]


def carparts():
    data = pd.read_csv(harness.DATA / "carparts" / "carparts.csv")
    return Case(data, {"wide": True, "horizon": 12, "holdout": 12}, "rmse")


def wind_turbine():
    data = pd.read_csv(harness.DATA / "wind_turbine" / "T1.csv", encoding="cp1252").iloc[:, :3]
    data.columns = ["time", "power", "speed"]
    data["time"] = pd.to_datetime(data["time"], format="%d %m %Y %H:%M")
    data = data.set_index("time").resample("h").mean()["2018-02":"2018-08"].reset_index()
    columns = {"time": "time", "target": "power", "known": "speed"}
    return Case(data, columns | {"horizon": 24, "holdout": 28 * 24}, "mae")


def pjm_zones():
    data = pd.read_csv(harness.DATA / "pjm_zones" / "pjm_in_zone.csv")
    columns = {"time": "ds", "id": "unique_id", "target": "y"}
    return Case(data, columns | {"horizon": 24, "holdout": 90 * 24}, "mae")


def power_markets():
    """The markets end on different dates, so each has a model of its own."""
    data = pd.read_csv(harness.DATA / "power_prices" / "electricity-short-with-ex-vars.csv")
    columns = {
        "time": "ds",
        "id": "unique_id",
        "target": "y",
        "known": ["Exogenous1", "Exogenous2"],
    }
    settings = columns | {"horizon": 24, "holdout": 336}
    return [Case(rows, settings, "mae") for _, rows in data.groupby("unique_id")]


def stallion():
    data = pd.read_parquet(harness.DATA / "stallion" / "stallion.parquet")
    columns = {"time": "date", "id": ["agency", "sku"], "target": "volume"}
    inputs = {"known": STALLION_KNOWN, "static": STALLION_STATIC}
    return Case(data, columns | inputs | {"horizon": 6, "holdout": 6}, "mae")


def _long(series):
    ids = np.repeat(list(series), [len(values) for values in series.values()])
    return pd.DataFrame({"id": ids, "y": np.concatenate(list(series.values()))})


_NAMED = (vic_elec, m4_hourly, etth1, australia_tourism, carparts, wind_turbine, pjm_zones)
SETS = {make.__name__: make for make in (*_NAMED, stallion, vic_growing)}
SETS |= {name: partial(competition, name) for name in COMPETITIONS}
# These are several cases each, whose figures are averaged.
GROUPS = {"single": single_series, "power_prices": power_markets}
