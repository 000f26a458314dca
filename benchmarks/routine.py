"""A forecaster in daily use, on public data.

    python benchmarks/routine.py [CASE ...] [--seeds 0 1 2]

`updates` trains on vic_elec without its last year, and then goes through that year: frozen, with a
weekly `update` from the whole file, and with one from the last four weeks alone. The other cases
measure how often the 80% interval of a total holds.
"""

import time
from copy import copy
from functools import partial

import forecast_sets
import harness
import numpy as np
import pandas as pd

WEEK, ROWS_IN_AN_HOUR, RECENT_WEEKS = 168, 2, 4


def updates(seed):
    import gatewise

    data, year = pd.read_csv(forecast_sets.VIC), forecast_sets.VIC_COLUMNS["holdout"]
    started = time.process_time()
    model = gatewise.Forecaster(seed=seed, **forecast_sets.VIC_COLUMNS).fit(data)
    training = time.process_time() - started
    figures = _by_quarter("frozen", model.backtest(data))
    figures |= _by_quarter("whole file", model.backtest(data, update_every=WEEK))

    week = WEEK * ROWS_IN_AN_HOUR
    first = len(data) - year * ROWS_IN_AN_HOUR
    seconds = _seconds_to_update(model, data[: first + week])
    tables = []
    for start in range(first, len(data), week):
        if start > first:
            model.update(data[start - RECENT_WEEKS * week : start])
        tables.append(model.backtest(data[start - RECENT_WEEKS * week : start + week]))
    figures |= _by_quarter("recent rows", pd.concat(tables, ignore_index=True))
    return figures | {
        "training cpu seconds": training,
        "update cpu seconds": seconds,
        "share of training": seconds / training,
    }


def _seconds_to_update(model, data):
    """The median of three, each on a copy."""
    times = []
    for _ in range(3):
        started = time.process_time()
        copy(model).update(data)
        times.append(time.process_time() - started)
    return float(np.median(times))


def _by_quarter(name, table):
    error = (table["forecast"] - table["actual"]).abs()
    covered = table["actual"].between(table["q0.1"], table["q0.9"])
    quarters = covered.groupby(table["time"].dt.quarter).mean()
    return {f"{name} mae": error.mean()} | {f"{name} Q{q}": x for q, x in quarters.items()}


def totals(name, asked, seed, **more):
    import gatewise

    case = forecast_sets.SETS[name]()
    model = gatewise.Forecaster(seed=seed, **case.settings | more).fit(case.data)
    table = model.backtest(case.data, **asked).dropna()
    below, above = table["actual"] < table["q0.1"], table["actual"] > table["q0.9"]
    at_zero = table["q0.1"] == 0
    return {
        "totals": len(table),
        "covered": 1 - (below | above).mean(),
        "below": below.mean(),
        "above": above.mean(),
        "q0.1 is zero": at_zero.mean(),
        "total is zero where q0.1 is": (table["actual"][at_zero] == 0).sum()
        / max(at_zero.sum(), 1),
        "at or above": (table["actual"] >= table["q0.9"]).mean(),
        "forecast over actual": table["forecast"].sum() / table["actual"].sum(),
    }


CASES = {
    "updates": updates,
    "days": partial(totals, "vic_elec", {"sum_over": 24}),
    "states": partial(totals, "australia_tourism", {"sum_by": "State"}, id="State,Region,Purpose"),
    "half-years": partial(totals, "carparts", {"sum_over": 6}),
}


def main():
    arguments = harness.parser(__doc__, CASES).parse_args()
    results = harness.Results("routine", arguments.fresh)
    for name in arguments.cases:
        runs = [
            results.get(f"{name}-{seed}", partial(CASES[name], seed)) for seed in arguments.seeds
        ]
        figures = (f"{key} {harness.spread([run[key] for run in runs], 3)}" for key in runs[0])
        print(f"{name}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
