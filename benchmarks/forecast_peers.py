"""Other forecasters, on the same splits. Each gives a table with `actual` and `forecast`."""

import forecast_sets
import numpy as np
import pandas as pd

# Chronos-2 reads up to 8,192 steps, at a cost in proportion.
CHRONOS_CONTEXT = 2048


def ets(case):
    """statsforecast's exponential smoothing, its form chosen for each series by AICc."""
    from statsforecast.models import AutoETS

    horizon, model = case.settings["horizon"], AutoETS(season_length=case.settings["season"])
    return pd.concat(
        pd.DataFrame({"id": str(name), "actual": values[-horizon:]}).assign(
            forecast=model.forecast(values[:-horizon], horizon)["mean"]
        )
        for name, values in case.series().items()
    ).reset_index(drop=True)


def chronos(case):
    """`amazon/chronos-2` as it comes, given each series' history and its known columns."""
    from chronos import Chronos2Pipeline

    model = Chronos2Pipeline.from_pretrained("amazon/chronos-2", use_kernels=False)
    horizon, known = case.settings["horizon"], case.settings.get("known", [])
    inputs, actual = [], []
    for _, rows in case.data.groupby(case.settings["id"]):
        for end in range(len(rows) - case.settings["holdout"], len(rows), horizon):
            past, ahead = rows[:end][-CHRONOS_CONTEXT:], rows[end : end + horizon]
            inputs.append(
                {
                    "target": past["y"].to_numpy(),
                    "past_covariates": {name: past[name].to_numpy() for name in known},
                    "future_covariates": {name: ahead[name].to_numpy() for name in known},
                }
            )
            actual.append(ahead["y"])
    medians = model.predict_quantiles(inputs, horizon, quantile_levels=[0.5], batch_size=12)[0]
    forecast = np.concatenate([each.numpy().ravel() for each in medians])
    return pd.DataFrame({"actual": np.concatenate(actual), "forecast": forecast})


def lightgbm_on_speed(case):
    data, holdout = case.data, case.settings["holdout"]
    train, test = data[:-holdout].dropna(), data[-holdout:].dropna()
    forecast = _lightgbm(train[["speed"]], train["power"], 100).predict(test[["speed"]])
    return pd.DataFrame({"actual": test["power"], "forecast": forecast})


def lightgbm_on_lags(case):
    """A model for each step ahead, on the attributes, the known columns and 12 months of lags.

    Each series is divided by its mean over those months, and weighted by it.
    """
    data = case.data.sort_values([*case.settings["id"], "date"])
    volume = data.groupby(case.settings["id"], observed=True)["volume"]
    months, parts = np.sort(data["date"].unique())[-case.settings["holdout"] :], []
    for step, month in enumerate(months, 1):
        lags = pd.concat({f"lag{i}": volume.shift(step + i) for i in range(12)}, axis=1)
        level = lags.mean(axis=1) + 1
        x = data[[*forecast_sets.STALLION_STATIC, *forecast_sets.STALLION_KNOWN]].assign(
            month=data["date"].dt.month, level=level, **lags.div(level, axis=0)
        )
        train, test = (data["date"] < months[0]) & level.notna(), data["date"] == month
        model = _lightgbm(x[train], (data["volume"] / level)[train], 400, level[train])
        forecast = (model.predict(x[test]) * level[test]).clip(0)
        parts.append(pd.DataFrame({"actual": data["volume"][test], "forecast": forecast}))
    return pd.concat(parts)


def _lightgbm(x, y, trees, weight=None):
    import lightgbm

    settings = {"objective": "l1", "learning_rate": 0.1 if trees <= 100 else 0.05, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(x, y, weight=weight), trees)


PEERS = {
    "single": ets,
    "wind_turbine": lightgbm_on_speed,
    "stallion": lightgbm_on_lags,
    "pjm_zones": chronos,
    "power_prices": chronos,
}
