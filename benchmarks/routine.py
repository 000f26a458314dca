"""A forecaster in daily use, on public and synthetic data.

    python benchmarks/routine.py [CASE ...] [--seeds 0 1 2]

`updates` trains on vic_elec without its last year, and then goes through that year: frozen, with a
weekly `update` from the whole file, and with one from the last four weeks alone. `refusals` counts
the wrong and the honest updates that are refused, on synthetic series. The other cases measure how
often the 80% interval of a total holds.
"""

import time
from copy import copy
from functools import partial
from itertools import product

import forecast_sets
import harness
import numpy as np
import pandas as pd
from scipy.signal import lfilter

WEEK, ROWS_IN_AN_HOUR, RECENT_WEEKS = 168, 2, 4
# The frequency, series, learned steps, new steps, season and horizon.
SHAPES = {"hourly": ("h", 1, 8 * WEEK, WEEK, 24, 6), "daily panel": ("D", 6, 364, 14, 7, 3)}
INPUTS = ("swinging", "noisy", "drifting")
SMALL = {"hidden": 16, "members": 1, "max_steps": 60}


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


def refusals(seed):
    """For each shape and kind of new rows, whether each update was refused."""
    import gatewise
    from gatewise.notes import collect

    found = {}
    for number, (shape, kind, role) in enumerate(product(SHAPES, INPUTS, ("known", "past"))):
        rng, horizon = np.random.default_rng([seed, number]), SHAPES[shape][-1]
        data = _synthetic(rng, shape, kind, lead=horizon * (role == "past"))
        columns = {"known": "other,flag"}
        columns[role] = ",".join(filter(None, ["x", columns.get(role)]))
        with collect(pass_on=False):
            model = gatewise.Forecaster(
                id="id", time="time", target="y", horizon=horizon, seed=seed, **columns | SMALL
            ).fit(data[data["since"] < 0])
            for name, rows in _new_rows(rng, data, SHAPES[shape][-2]):
                try:
                    is_refused = not copy(model).update(rows, max_steps=1)
                except gatewise.GatewiseError:
                    is_refused = True
                found.setdefault(name, {}).setdefault(shape, []).append(is_refused)
    return found


def _synthetic(rng, shape, kind, lead):
    """`y` is a level, a season, noise, a flag's effect and that of `x`, `lead` steps later."""
    freq, series, learned, new, season, _ = SHAPES[shape]
    since, frames = np.arange(-learned, new), []
    cycle = np.sin(2 * np.pi * since / season)
    for number in range(series):
        if kind == "swinging":
            x = 5 + 5 * np.sin(since / rng.uniform(1.3, 3) + rng.uniform(0, 7))
        elif kind == "noisy":
            x = rng.gamma(2, 2.5, len(since))
        else:
            x = 8 + 2 * cycle + lfilter([1], [1, -0.95], rng.normal(0, 1.2, len(since)))
        size, flag = rng.uniform(0.5, 2), 1.0 * (rng.random(len(since)) < 0.15)
        frame = {
            "id": f"s{number}",
            "time": pd.date_range("2023-01-02", periods=len(since), freq=freq),
            "since": since,
            "x": x,
            "other": rng.normal(5, 2, len(since)),
            "flag": flag,
            "effect": size * 2.5 * np.roll(x, lead),
            "noise": size * rng.normal(0, 2, len(since)),
        }
        y = size * (100 + 15 * cycle + 15 * flag) + frame["effect"] + frame["noise"]
        frames.append(pd.DataFrame(frame).assign(y=y, lead=lead))
    return pd.concat(frames, ignore_index=True)


def _new_rows(rng, data, season):
    """Each kind's name, and the file with that change."""
    since, x, y = data["since"], data["x"], data["y"]
    share = (since + 1).clip(lower=0) / (since.max() + 1)

    def changed(where=since >= 0, **columns):
        return data.assign(**{name: data[name].mask(where, new) for name, new in columns.items()})

    def followed(new_x):
        """With the effect that this input really has."""
        more = (new_x - x).where(since >= 0, 0).shift(data["lead"][0], fill_value=0)
        slope = (data["effect"] / x.shift(data["lead"][0])).groupby(data["id"]).transform("median")
        return changed(x=new_x, y=y + slope * more)

    for factor in (1.61, 1.94, 2.24, 0.51):
        yield "Wrong: an input times 1.61, 1.94, 2.24 or 0.51", changed(x=x * factor)
    for factor in (3.6, 10, 0.28):
        yield "Wrong: an input times 3.6, 10 or 0.28", changed(x=x * factor)
    for factor in (2.24, 0.28):
        later = since > rng.integers(0, since.max() // 2)
        yield "Wrong: an input times 2.24 or 0.28, from a later step", changed(later, x=x * factor)
    for new_x in (1.8 * x + 32, (x - 32) / 1.8):
        yield "Wrong: an input from Celsius to Fahrenheit, or back", changed(x=new_x)
    for factor in (1.61, 0.45):
        yield "Wrong: the target times 1.61 or 0.45", changed(y=y * factor)
    for new_x in (1.94 * x, 3.6 * x, 0.28 * x, 1.8 * x + 32):
        name = "Wrong: new rows alone, with an input times 1.94, 3.6 or 0.28, or in Fahrenheit"
        yield name, changed(x=new_x)[since >= 0]
    yield "Wrong: a flag inverted", changed(flag=1 - data["flag"])
    yield "Wrong: two inputs swapped", changed(x=data["other"], other=x)
    yield "Wrong: a learned value 5% higher", changed(since == -rng.integers(2, 99), y=1.05 * y)
    yield "Honest: no change", data
    yield "Honest: new rows alone, with no change", data[since >= 0]
    yield "Honest: the target grows by 30%", changed(y=y * (1 + 0.3 * share))
    yield "Honest: three times the noise", changed(y=y + 2 * data["noise"])
    yield (
        "Honest: the target dips by 20% for a season",
        changed(
            (since - rng.integers(0, since.max() + 2 - season)).between(0, season - 1), y=0.8 * y
        ),
    )
    for factor in (1.5, 0.5):
        effect = (factor - 1) * data["effect"]
        yield "Honest: an input's effect times 1.5 or 0.5", changed(y=y + effect)
    for factor in (2, 0.5):
        yield "Honest: an input really grows to twice or half", followed(x * factor**share)


def _print_refusals(runs):
    def count(name, shape):
        each = [is_refused for run in runs for is_refused in run[name][shape]]
        return f"{sum(each)} of {len(each)}"

    rows = [[name, *(count(name, shape) for shape in SHAPES)] for name in runs[0]]
    print(harness.table(["New rows", *SHAPES], rows), flush=True)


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
    "refusals": refusals,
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
        if name == "refusals":
            _print_refusals(runs)
            continue
        figures = (f"{key} {harness.spread([run[key] for run in runs], 3)}" for key in runs[0])
        print(f"{name}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
