"""Accuracy of the default forecaster on public data.

    python benchmarks/forecast.py [CASE ...] [--seeds 0 1 2]

Only the horizon, the columns and the split are set; everything else is the default. The `ets`
case needs statsforecast, and `monthly` statsmodels. The `commands` case times the command line.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd

import gatewise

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
ETT_TRAIN, ETT_VALID, ETT_TEST = 8640, 2880, 2880
TOURISM_IDS, TOURISM_TEST = ["Region", "Purpose"], 8


def trained(data, **settings):
    """The model, and the seconds that training took."""
    started = time.perf_counter()
    model = gatewise.Forecaster(**settings).fit(data)
    return model, {"seconds": time.perf_counter() - started}


def scores(model, data):
    report = model.evaluate(data)
    naive = report.baselines["seasonal naive"]["mae"]
    return {name: report[name] for name in ("mae", "rmse", "mase", "coverage")} | {"naive": naive}


def vic_elec(seed):
    model, cost = trained(VIC, seed=seed, **VIC_COLUMNS)
    return scores(model, VIC) | cost


def commands(seed):
    """Train and backtest from the command line, with a look-back of one week."""
    flags = [word for name, value in VIC_COLUMNS.items() for word in (f"--{name}", value)]
    with tempfile.TemporaryDirectory() as folder:
        model, output = Path(folder, "load.gw"), Path(folder, "forecasts.csv")
        runs = [
            harness.gatewise(
                "train", "forecast", VIC, *flags, "--lookback", 168, "--seed", seed, "-o", model
            ),
            harness.gatewise("backtest", model, VIC, "--last", 8760, "-o", output),
        ]
        table = pd.read_csv(output)
    return {
        "mae": (table["forecast"] - table["actual"]).abs().mean(),
        "coverage": table["actual"].between(table["q0.1"], table["q0.9"]).mean(),
        "seconds": sum(run["seconds"] for run in runs),
        "cpu_seconds": sum(run["cpu_seconds"] for run in runs),
        "peak_mb": max(run["peak_mb"] for run in runs),
    }


def m4_hourly(seed):
    history = harness.DATA / "m4_hourly" / "Hourly-train.csv"
    model, cost = trained(history, wide=True, horizon=48, seed=seed)
    table = model.predict(history)
    actual = pd.read_csv(history.with_name("Hourly-test.csv"), index_col=0)
    actual = actual.loc[table.iloc[::48, 0]].to_numpy().ravel()
    forecast = table["forecast"].to_numpy()
    return {
        "smape": 200 * np.mean(abs(forecast - actual) / (abs(forecast) + abs(actual))),
        "coverage": np.mean((table["q0.1"] <= actual) & (actual <= table["q0.9"])),
        **cost,
    }


def etth1(seed):
    data = pd.read_csv(harness.DATA / "etth1" / "ETTh1.csv")[: ETT_TRAIN + ETT_VALID + ETT_TEST]
    targets = list(data.columns[1:])
    split = {"holdout": ETT_TEST, "valid_size": ETT_VALID, "refit": False}
    model, cost = trained(data, time="date", target=targets, horizon=96, seed=seed, **split)
    table = model.backtest(data, stride=1)
    deviation = data[targets][:ETT_TRAIN].std(ddof=0)
    error = (table["forecast"] - table["actual"]) / table["target"].map(deviation)
    covered = table["actual"].between(table["q0.1"], table["q0.9"])
    return {"mse": (error**2).mean(), "mae": error.abs().mean(), "coverage": covered.mean(), **cost}


def tourism_data():
    return pd.read_csv(harness.DATA / "australia_tourism" / "australia_tourism.csv")


def tourism(seed):
    data, columns = tourism_data(), {"time": "date_time", "id": TOURISM_IDS, "target": "Trips"}
    model, cost = trained(data, horizon=TOURISM_TEST, holdout=TOURISM_TEST, seed=seed, **columns)
    return scores(model, data) | cost


def ets(_):
    """Exponential smoothing on the tourism series, its form chosen for each by AICc."""
    from statsforecast.models import AutoETS

    errors, scales = [], []
    for _, series in tourism_data().sort_values("date_time").groupby(TOURISM_IDS)["Trips"]:
        history, actual = np.split(series.to_numpy(), [-TOURISM_TEST])
        errors.append(AutoETS(season_length=4).forecast(history, TOURISM_TEST)["mean"] - actual)
        scales.append([abs(history[4:] - history[:-4]).mean()])
    errors = np.abs(errors)
    return {
        "mae": errors.mean(),
        "rmse": (errors**2).mean() ** 0.5,
        "mase": (errors / scales).mean(),
    }


def monthly_series():
    """The last two stretches of 108 months in each of three data sets that statsmodels carries."""
    from statsmodels.datasets import co2, elec_equip, elnino

    whole = [
        co2.load().data["co2"].resample("MS").mean(),
        elec_equip.load().data.iloc[:, 0],
        elnino.load().data.drop(columns="YEAR").stack(),
    ]
    return [stretch for series in whole for stretch in np.split(series.to_numpy()[-216:], 2)]


def monthly(seed):
    """Each series is trained alone on 96 months, and scored on the next 12."""
    results = []
    for values in monthly_series():
        data = pd.DataFrame({"month": pd.date_range("2000", periods=108, freq="MS"), "y": values})
        model, cost = trained(data, time="month", target="y", horizon=12, holdout=12, seed=seed)
        result = scores(model, data)
        ratio = result["mae"] / result["naive"]
        results.append(
            {"mae / naive": ratio, "wins": ratio < 1, "coverage": result["coverage"], **cost}
        )
    return pd.DataFrame(results).mean().to_dict()


CASES = {
    case.__name__: case for case in (vic_elec, m4_hourly, etth1, tourism, ets, monthly, commands)
}


def main():
    arguments = harness.parser(__doc__, CASES).parse_args()
    results = harness.Results("forecast", arguments.fresh)
    for case in arguments.cases:
        seeds = [0] if case == "ets" else arguments.seeds
        runs = [results.get(f"{case}-{seed}", partial(CASES[case], seed)) for seed in seeds]
        figures = (f"{name} {harness.spread([run[name] for run in runs], 3)}" for name in runs[0])
        print(f"{case}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
