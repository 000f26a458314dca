"""Task models for the doctor's benchmark: healthy ones, and ones with a planted fault."""

import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from harness import DATA

import gatewise

SMALL = {"hidden": 16, "max_steps": 150, "batch_size": 32}
# Fixed filters would make up for a fault that is planted in the network.
SEQUENCES = SMALL | {"filters": 0, "bidirectional": True, "pool": "max"}
FORECAST = {**SMALL, "members": 1, "refit": False}


@dataclass
class Job:
    """An estimator, its data, and the data that it is diagnosed on if that differs."""

    kind: str
    data: Any
    settings: dict
    other: Any = None
    # What a fix that is a sentence, and not flags, comes to.
    by_hand: dict = field(default_factory=dict)

    def run(self):
        """The findings, and the error on validation data: 0 at best."""
        model = getattr(gatewise, self.kind)(**self.settings).fit(self.data)
        findings = model.diagnose(self.data if self.other is None else self.other).findings
        return findings, model.report.error + model.report.higher_is_better

    def but(self, **settings):
        return replace(self, settings=self.settings | settings)

    def fixed(self, finding):
        words = shlex.split(finding.command)
        pairs = zip(words[::2], words[1::2], strict=True)
        return self.but(
            **{flag[2:].replace("-", "_"): value for flag, value in pairs} | self.by_hand
        )


def series(values, seed, **settings):
    frame = pd.DataFrame({"y": values})
    return Job("Forecaster", frame, {**FORECAST, "target": "y", "seed": seed, **settings})


def load(seed, period):
    """Synthetic load that follows a cycle and the weather."""
    rng = np.random.default_rng(seed)
    weather = pd.Series(rng.standard_normal(3000)).ewm(span=12).mean() * 3
    values = 50 + 8 * np.sin(np.arange(3000) * 2 * np.pi / period) + 5 * weather
    job = series(values + rng.standard_normal(3000), seed, horizon=6, season=period, segment=1)
    job.data["weather"] = weather
    return job.but(known="weather", lookback=2 * period)


def runs(seed, kind, count=300, steps=40, noise=0.1):
    """Synthetic sensor runs, whose answer is the frequency of one channel."""
    rng = np.random.default_rng(seed)
    pace = rng.uniform(0.2, 0.8, count)
    x = 0.5 * rng.standard_normal((count, steps, 3))
    x[..., 0] += np.sin(pace[:, None] * np.arange(steps) + rng.uniform(0, 6, (count, 1)))
    answer = pace + 0.17 * noise * rng.standard_normal(count)
    frame = pd.DataFrame(x.reshape(-1, 3), columns=["a", "b", "c"])
    frame["run"] = np.repeat(np.arange(count), steps)
    frame["y"] = np.repeat(answer > 0.5 if kind == "Classifier" else answer, steps)
    role = {"label" if kind == "Classifier" else "target": "y"}
    return Job(kind, frame, {**SMALL, "id": "run", "seed": seed, "refit": False, **role})


def usual(seed, variant):
    """A healthy job, of another task and cell for each variant."""
    kind = ("Forecaster", "Classifier", "Regressor")[variant % 3]
    job = load(seed, 24 if seed else 20) if kind == "Forecaster" else runs(seed, kind)
    return job.but(cell=("lstm", "gru")[variant // 3 % 2])


# Each gives the faulty job and its healthy twin, or None where no model could do better.


def rate_high(seed, variant):
    job = usual(seed, variant)
    return job.but(learning_rate=[0.5, 1, 3, 10][variant % 4]), job


def collapsed(seed, variant):
    job = usual(seed, variant)
    return job.but(cell_options={"forget_bias": -[6, 10][variant % 2]}), job


def locked(seed, variant):
    job = usual(seed, variant)
    return job.but(cell_options={"forget_bias": [7, 12][variant % 2]}), job


def leak(seed, variant):
    job = usual(seed, 3 * (variant % 2))
    noise = [0, 0.1, 0.3][variant % 3] * np.random.default_rng(seed).standard_normal(3000)
    data = job.data.assign(copy=1000 * (job.data["y"].shift(-(variant % 2)).ffill() + noise))
    if variant % 2:
        return replace(job.but(past="copy"), data=data, by_hand={"past": ()}), job
    return replace(job.but(known="weather,copy"), data=data), job


def collinear(seed, variant):
    job = usual(seed, variant)
    if job.kind == "Forecaster":
        data = job.data.assign(copy=1.8 * job.data["weather"] + 32)
        return replace(job.but(known="weather,copy"), data=data), job
    return replace(job, data=job.data.assign(copy=1.8 * job.data["b"] + 32)), job


def other_units(seed, variant):
    job = usual(seed, variant)
    name = "weather" if job.kind == "Forecaster" else "b"
    return replace(
        job, other=job.data.assign(**{name: job.data[name] * 10 ** (2 + variant % 2)})
    ), None


def overfit(seed, variant):
    """Few runs, with a weak signal in one channel and noise in the rest."""
    rng, count = np.random.default_rng([seed, variant]), [100, 150, 200][variant % 3]
    job = runs(seed, ("Classifier", "Regressor")[variant % 2], count, steps=12)
    level = np.repeat(rng.standard_normal(count), 12)
    answer = level + 0.8 * np.repeat(rng.standard_normal(count), 12)
    job.data[list("abcdefgh")] = rng.standard_normal((len(level), 8))
    job.data["a"] += level
    job.data["y"] = answer > 0 if job.kind == "Classifier" else answer
    job = job.but(valid_share=0.5, hidden=32, max_steps=60)
    return job.but(max_steps=400, patience=0, dropout=0, weight_decay=0, noise=0), job


def lagged(seed, variant):
    walk = np.random.default_rng([seed, variant]).standard_normal(4000).cumsum()
    return series(500 + walk, seed, horizon=[1, 3, 6][variant % 3], lookback=24), None


def flat(seed, variant):
    noise = np.random.default_rng([seed, variant]).standard_normal(4000)
    return series(
        50 + noise, seed, horizon=[1, 3, 6][variant % 3], lookback=[24, 48][variant % 2]
    ), None


def no_skill(seed, variant):
    """The series repeats itself but for steps of a random walk, so last season is unbeatable."""
    rng, period = np.random.default_rng([seed, variant]), [7, 12, 24][variant % 3]
    walks = rng.standard_normal((4000 // period, period)).cumsum(axis=0)
    values = 500 + (walks + 30 * rng.standard_normal(period)).ravel()
    return series(values, seed, horizon=[2, 6][variant % 2], season=period), None


def long_lookback(seed, variant):
    job = load(seed, 8 + variant).but(cell=("lstm", "gru")[variant % 2])
    return job.but(lookback=[200, 250, 300][variant % 3]), job


FAULTS = [
    (rate_high, "learning-rate-high"),
    (collapsed, "forget-collapse"),
    (locked, "forget-locked"),
    (leak, "target-leak"),
    (collinear, "collinear-inputs"),
    (other_units, "unscaled-input"),
    (overfit, "overfit"),
    (lagged, "lagged-forecast"),
    (flat, "flat-forecast"),
    (no_skill, "no-skill"),
    (long_lookback, "unused-lookback"),
]


def public(split):
    """Small models of public data, by name."""
    ett = {"time": "date", "target": "HUFL", "past": "OT,LUFL", "horizon": 24}
    vic = {"time": "Time", "target": "Demand", "known": "Temperature", "freq": "1h", "horizon": 24}
    trips = {"time": "date_time", "id": "Region,Purpose", "target": "Trips", "horizon": 4}
    engines = {"id": "1", "time": "2", "remaining_life": 125}
    text = {"hidden": 32, "max_steps": 300}
    lines = {"format": "label-text"}
    jobs = {
        "dev": {
            "etth1": ("Forecaster", "etth1/ETTh1.csv", FORECAST | ett),
            "ecg200": (
                "Classifier",
                "ecg200/ECG200_TRAIN",
                SEQUENCES | {"wide": True, "label": "1"},
            ),
            "sst5": ("Classifier", "sst5/stsa.fine.train", text | lines),
        },
        "scored": {
            "vic_elec": ("Forecaster", "vic_elec/vic_electricity.csv", FORECAST | vic),
            "tourism": ("Forecaster", "australia_tourism/australia_tourism.csv", FORECAST | trips),
            "vowels": ("Classifier", "japanese_vowels/JapaneseVowels_TRAIN.ts", SEQUENCES),
            "acsf1": ("Classifier", "acsf1/ACSF1_TRAIN.ts", SEQUENCES),
            "cmapss": ("Regressor", "cmapss_fd001/train_FD001.txt", SMALL | engines),
            "sst2": ("Classifier", "sst2/stsa.binary.train", text | lines),
            "partut": ("Tagger", "ud_english_partut/en_partut-ud-train.conllu", text),
            "shakespeare": ("Generator", "tinyshakespeare/input.txt", SMALL | {"hidden": 32}),
        },
    }
    return {name: Job(kind, DATA / path, each) for name, (kind, path, each) in jobs[split].items()}
