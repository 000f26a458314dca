"""`gatewise.Detector` with its defaults: on SKAB, on NAB and on synthetic faults."""

import json
import time
from functools import partial

import numpy as np
import pandas as pd
from faults import KINDS, MACHINES, add_fault, fleet, readings
from harness import DATA, Results, parser, spread, table

import gatewise

NORMAL_SKAB_ROWS = 400
RATE = 0.005
TRAINING_STEPS, NORMAL_STEPS, FAULT_STEPS, SPACING, FAULTS_OF_A_KIND = 6000, 8000, 120, 400, 8
ABSENT_SHARES, SMALL_SPIKE, SPIKE_SPACING = (0, 0.05, 0.1, 0.15), 3, 100


def skab(seed):
    """One model for all runs. Each run is read whole, and scored after its training rows."""
    files = sorted((DATA / "skab/valve1").glob("*.csv"))
    runs = [pd.read_csv(file, sep=";").assign(run=file.stem) for file in files]
    normal = pd.concat([run[:NORMAL_SKAB_ROWS] for run in runs])
    model = gatewise.Detector(id="run", time="datetime", exclude="anomaly,changepoint", seed=seed)
    model.fit(normal)
    labels = [run["anomaly"].where(run.index >= NORMAL_SKAB_ROWS) for run in runs]
    reports = list(map(model.evaluate, runs, labels))
    scores = pd.DataFrame([report.metrics for report in reports]).mean()
    baseline = pd.DataFrame([report.baselines["mahalanobis"] for report in reports]).mean()
    # A pump takes a while to recover, and those rows are labelled normal too.
    before = [run["anomaly"].idxmax() for run in runs]
    alarms = [
        model.predict(run[:n])["alarm"][NORMAL_SKAB_ROWS:]
        for run, n in zip(runs, before, strict=True)
    ]
    scores["false_alarm_rate before the fault"] = pd.concat(alarms).mean()
    return {**scores, **baseline.add_prefix("mahalanobis ")}


def nab(seed):
    """One model for each file, trained on the rows before its first window."""
    caught, rates = 0, {}
    for name, windows in json.loads((DATA / "nab/windows.json").read_text()).items():
        rows = pd.read_csv(DATA / "nab" / name, parse_dates=["timestamp"])
        inside = sum(rows["timestamp"].between(*window) for window in windows)
        later = rows["timestamp"] >= windows[0][0]
        model = gatewise.Detector(time="timestamp", seed=seed).fit(rows[~later])
        report = model.evaluate(rows, inside.where(later))
        caught += round(report["events_caught"] * len(windows))
        rates[f"other rows that alarm in {name.removesuffix('.csv')}, %"] = (
            100 * report["false_alarm_rate"]
        )
    return {"windows caught of 7": caught, **rates}


def synthetic(machine, seed, absent_in_training=0.0):
    """Three faults hide in the training rows. The later rows are scored clean, then with faults."""
    rng = np.random.default_rng(seed)
    steps = max(NORMAL_STEPS, (len(KINDS) * FAULTS_OF_A_KIND + 1) * SPACING)
    rows, struck = readings(machine, TRAINING_STEPS + steps, rng)
    rows["step"] = rows.index
    train, test = rows[:TRAINING_STEPS].copy(), rows[TRAINING_STEPS:].reset_index(drop=True)
    for kind, start in zip(rng.permutation(list(struck)), (1000, 3000, 5200), strict=False):
        add_fault(train, kind, rng.choice(struck[kind]), start, 60, rng)
    train = train[np.random.default_rng([seed, 1]).random(len(train)) >= absent_in_training]
    model = gatewise.Detector(time="step", false_alarm_rate=RATE, seed=seed).fit(train)
    rate = model.predict(test[:NORMAL_STEPS])["alarm"].mean()
    gaps = with_absent_rows(model, test[:NORMAL_STEPS], struck["spike"], seed)

    faults = []
    for number, kind in enumerate(list(struck) * FAULTS_OF_A_KIND, 1):
        channel, start = rng.choice(struck[kind]), number * SPACING
        faults.append(
            (kind, channel, start, add_fault(test, kind, channel, start, FAULT_STEPS, rng))
        )
    means = outcomes(model, test, faults)
    draws = np.where(test.index % SPACING, rng.random(len(test)), 1)
    for share in ABSENT_SHARES[1:]:
        caught = outcomes(model, test[draws >= share], faults)["caught"]
        gaps[f"{share:.0%} absent: faults caught, %"] = caught.mean()
        gaps[f"{share:.0%} absent: rhythm caught, %"] = caught["rhythm"].mean()
    return {
        "caught, %": means["caught"].mean(),
        "right cause, %": means["right"].mean(),
        "false alarms over the rate asked for": rate / RATE,
        **means["caught"].groupby("kind").mean().add_suffix(" caught, %"),
        **means["right"].groupby("kind").mean().add_suffix(" right, %"),
        **gaps,
    }


def new_units(units, steps, seed, unlike=1.0):
    """False alarms in 200 new units, and a spike and a shift in each channel of 40 of them."""
    rng = np.random.default_rng(seed)
    model = gatewise.Detector(seed=seed).fit(fleet(units, steps, rng, unlike))
    later = fleet(200, steps, rng, unlike)
    rate = model.predict(later)["alarm"].mean() / model.settings.alarms.false_alarm_rate
    figures, start = {"false alarms over the rate asked for": rate}, 2 * steps // 3
    for kind in ("spike", "level"):
        tables = [pd.DataFrame(unit) for unit in later[:40]]
        for number, rows in enumerate(tables):
            stop = add_fault(rows, kind, number % 4, start, steps // 3, rng)
        alarms = model.predict(np.array(tables))["alarm"].to_numpy().reshape(-1, steps)
        figures[f"{kind} caught, %"] = 100 * np.mean(alarms[:, start:stop].mean(axis=1) >= 0.1)
    return figures


def outcomes(model, rows, faults):
    """For each fault, 100 or 0: whether it is caught, and whether its cause is right."""
    answers, found = model.predict(rows).set_index(rows.index), []
    for kind, channel, start, stop in faults:
        during = answers.loc[start : stop - 1]
        causes = during.query("alarm == 1")["cause"]
        # One false alarm must not count as catching a long fault.
        caught = len(causes) >= len(during) / 10
        right = causes.mode()[0] == channel if caught else np.nan
        found.append({"kind": kind, "caught": caught, "right": right})
    return 100 * pd.DataFrame(found).set_index("kind").astype(float)


def with_absent_rows(model, normal, channels, seed):
    """Small spikes caught, and false alarms, when rows other than the spikes are lost at random."""
    rng, spiked = np.random.default_rng(seed), normal.copy()
    spikes = np.arange(SPIKE_SPACING, len(normal), SPIKE_SPACING)
    for start in spikes:
        add_fault(spiked, "spike", rng.choice(channels), start, 1, rng, SMALL_SPIKE)
    draws, figures = np.where(normal.index.isin(spikes), 1, rng.random(len(normal))), {}
    for share in ABSENT_SHARES:
        kept = normal.index[draws >= share]
        clean, faulty = (model.predict(rows.loc[kept])["alarm"] for rows in (normal, spiked))
        figures[f"{share:.0%} absent: spikes caught, %"] = 100 * faulty[kept.isin(spikes)].mean()
        figures[f"{share:.0%} absent: false alarms over the rate"] = clean.mean() / RATE
    return figures


CASES = {"skab": skab, "nab": nab} | {name: partial(synthetic, name) for name in MACHINES}
CASES |= {
    f"{name}-gaps": partial(synthetic, name, absent_in_training=0.1) for name in ("single", "press")
}
CASES |= {f"fleet-{n}": partial(new_units, n, steps) for n, steps in ((12, 400), (30, 150))}
CASES["fleet-alike"] = partial(new_units, 12, 400, unlike=0)


def measure(name, seed):
    started = time.process_time()
    return CASES[name](seed) | {"CPU seconds": time.process_time() - started}


def main():
    arguments = parser(__doc__, CASES).parse_args()
    results, lines = Results("detect", arguments.fresh), []
    for name in arguments.cases:
        runs = [results.get(f"{name}-{s}", partial(measure, name, s)) for s in arguments.seeds]
        lines += [[name, key, spread([run[key] for run in runs], 3)] for key in runs[0]]
    print(table(["Set", "Figure", "Mean (range)"], lines))


if __name__ == "__main__":
    main()
