"""How well `explain` recovers effects that are known, in synthetic hourly series."""

from functools import partial

import numpy as np
import pandas as pd
from faults import wander
from harness import Results, parser, spread, table

import gatewise

DAYS, HELD_OUT_DAYS = 100, 10


# Each gives its inputs, as name: (role, values, the effect of any values).
def linear(rng, hours):
    temperature = 15 + 4 * wander(hours, 10, rng) + 3 * np.cos(2 * np.pi * hours / 24)
    return {"temperature": ("known", temperature, lambda x: 3 * x)}


def curved(rng, hours):
    temperature = 15 + 5 * wander(hours, 10, rng)
    return {"temperature": ("known", temperature, lambda x: 0.4 * (x - 17) ** 2)}


def flag(rng, hours):
    on = (rng.random(len(hours) // 6) < 0.2).repeat(6)
    return {"promotion": ("known", 1.0 * on, lambda x: 25 * x)}


def correlated(rng, hours):
    first, other = (wander(hours, 10, rng) for _ in range(2))
    return {
        "temperature": ("known", 15 + 4 * first, lambda x: 3 * x),
        "sunshine": ("known", 50 + 10 * (0.8 * first + 0.6 * other), lambda x: -x),
    }


def lagged(rng, hours, lag):
    orders = rng.normal(20, 4, len(hours))
    return {"orders": ("past", orders, lambda x: 3 * np.roll(x, lag))}


# Each kind's inputs, and its horizon.
KINDS = {kind.__name__: (kind, 24) for kind in (linear, curved, flag, correlated)}
KINDS |= {f"lagged-{lag}": (partial(lagged, lag=lag), lag) for lag in (1, 24)}


def measure(kind, seed):
    rng, hours = np.random.default_rng(seed), np.arange(24 * DAYS)
    times = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    make, horizon = KINDS[kind]
    inputs = make(rng, hours)
    real = list(inputs)
    inputs["useless"] = (inputs[real[0]][0], wander(hours, 10, rng), np.zeros_like)
    calendar = 20 * np.sin(2 * np.pi * hours / 24) - 12.0 * (times.day_of_week >= 5)
    level = 200 + 2 * wander(hours, 100, rng) + rng.normal(0, 1, len(hours))
    load = level + calendar + sum(effect(x) for _, x, effect in inputs.values())
    data = pd.DataFrame({"time": times, "load": load} | {n: x for n, (_, x, _) in inputs.items()})
    roles = {inputs["useless"][0]: list(inputs)}
    model = gatewise.Forecaster(time="time", target="load", horizon=horizon, seed=seed, **roles)
    model.fit(data, holdout=24 * HELD_OUT_DAYS)

    found, true = [], []
    for origin in hours[-24 * HELD_OUT_DAYS :: horizon]:
        ahead = slice(origin, origin + horizon)
        given = data[: ahead.stop].assign(load=data["load"][:origin])
        found.append(model.explain(given).pivot(index="time", columns="input")["contribution"])
        effects = {"calendar": (calendar - calendar[:origin].mean())[ahead]}
        for name, (_, x, effect) in inputs.items():
            usual = np.full_like(x, 0 if kind == "flag" else x[:origin].mean())
            effects[name] = (effect(x) - effect(usual))[ahead]
        true.append(pd.DataFrame(effects, times[ahead]))
    found, true = pd.concat(found), pd.concat(true)
    errors, sizes = (found[true.columns] - true).abs().mean(), true.abs().mean()
    return {
        "input": 100 * (errors / sizes)[real].max(),
        "calendar": 100 * errors["calendar"] / sizes["calendar"],
        "useless": 100 * errors["useless"] / sizes[real].min(),
        "mae": float((found.sum(axis=1) - load[-len(found) :]).abs().mean()),
    }


if __name__ == "__main__":
    arguments = parser(__doc__, KINDS).parse_args()
    results, rows = Results("explain", arguments.fresh), []
    for kind in arguments.cases:
        runs = [results.get(f"{kind}-{s}", partial(measure, kind, s)) for s in arguments.seeds]
        rows.append([kind, *(spread([run[name] for run in runs]) for name in runs[0])])
    print(table(["Effect", "Its error, %", "Calendar's, %", "Useless, %", "Forecast MAE"], rows))
