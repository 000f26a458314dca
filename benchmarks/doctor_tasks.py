"""Task models for the doctor's benchmark: healthy ones, and ones with a planted fault."""

import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from harness import DATA

import gatewise
from gatewise.doctor import Finding

# The models are the default ones. Those with a planted fault train for fewer steps.
BRIEF = {"max_steps": 150}
KINDS = ("Forecaster", "Classifier", "Regressor")
# Each of those kinds with each of two cells, then a detector and a classifier of texts.
VARIANTS, DETECTOR, TEXTS = 6, 6, 7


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
        try:
            model = getattr(gatewise, self.kind)(**self.settings).fit(self.data)
        except gatewise.GatewiseError as error:
            if "diverged" not in str(error):
                raise
            return [as_finding(line) for line in str(error).splitlines()[1:]], None
        findings = model.diagnose(self.data if self.other is None else self.other).findings
        report = model.report
        return findings, report and report.error + report.higher_is_better

    def but(self, **settings):
        return replace(self, settings=self.settings | settings)

    def in_full(self):
        """With the default number of steps."""
        return replace(self, settings={k: v for k, v in self.settings.items() if k not in BRIEF})

    def fixed(self, finding):
        words = shlex.split(finding.command)
        pairs = zip(words[::2], words[1::2], strict=True)
        return self.but(
            **{flag[2:].replace("-", "_"): value for flag, value in pairs} | self.by_hand
        )


def as_finding(line):
    """A run that diverges stops with its findings, one to a line."""
    code, _, text = line.partition(": ")
    evidence, _, command = text.partition(" Try: ")
    return Finding(code, "error", "", evidence, "", command)


def series(values, seed, **settings):
    frame = pd.DataFrame({"y": values})
    return Job("Forecaster", frame, {**BRIEF, "target": "y", "seed": seed, **settings})


def load(seed, period):
    """Synthetic load that follows a cycle and the weather."""
    rng = np.random.default_rng(seed)
    weather = pd.Series(rng.standard_normal(3000)).ewm(span=12).mean() * 3
    values = 50 + 8 * np.sin(np.arange(3000) * 2 * np.pi / period) + 5 * weather
    job = series(values + rng.standard_normal(3000), seed, horizon=6, season=period)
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
    return Job(kind, frame, {**BRIEF, "id": "run", "seed": seed, **role})


def machine(seed):
    """Synthetic readings of a healthy machine, which follow a load that comes and goes."""
    rng = np.random.default_rng(seed)
    duty = np.sin(np.arange(4000) / 6) + pd.Series(rng.standard_normal(4000)).ewm(span=20).mean()
    readings = {name: duty.shift(3 * n).bfill() ** (1 + n % 2) for n, name in enumerate("abc")}
    frame = pd.DataFrame(readings) + 0.1 * rng.standard_normal((4000, 3))
    return Job("Detector", frame, {**BRIEF, "seed": seed})


def texts(seed, count=600):
    """Synthetic texts, whose label is that of the one telling word among the others."""
    rng = np.random.default_rng(seed)
    labels, words = rng.integers(2, size=count), rng.integers(10, 200, (count, 12))
    words[np.arange(count), rng.integers(12, size=count)] = 5 * labels + rng.integers(5, size=count)
    lines = [" ".join(f"w{word}" for word in row) for row in words]
    frame = pd.DataFrame({"text": lines, "y": labels})
    return Job("Classifier", frame, {**BRIEF, "text": "text", "label": "y", "seed": seed})


def usual(seed, variant):
    """A healthy job, of another task and cell for each variant."""
    if variant >= VARIANTS:
        return machine(seed) if variant == DETECTOR else texts(seed)
    kind = KINDS[variant % 3]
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
    """A model takes all its steps to learn to lean on a column."""
    job = usual(seed, 3 * (variant % 2)).in_full()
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
    """By default, a long look-back is cut into so few segments that all of it is within reach."""
    job = load(seed, 8 + variant).but(cell=("lstm", "gru")[variant % 2], segment=1)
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
# Any model can have these, so they are planted in the detector and the classifier of texts too.
IN_EVERY_TASK = (rate_high, collapsed, locked)


def public(split):
    """Default models of public data, by name. The two largest train for fewer steps."""
    ett = {"time": "date", "target": "HUFL", "past": "OT,LUFL", "horizon": 24}
    vic = {"time": "Time", "target": "Demand", "known": "Temperature", "freq": "1h", "horizon": 24}
    trips = {"time": "date_time", "id": "Region,Purpose", "target": "Trips", "horizon": 4}
    engines = {"id": "1", "time": "2", "remaining_life": 125}
    pump = {"time": "datetime", "exclude": "anomaly,changepoint"}
    lines, capped = {"format": "label-text"}, {"max_steps": 300}
    jobs = {
        "dev": {
            "etth1": ("Forecaster", "etth1/ETTh1.csv", ett),
            "ecg200": ("Classifier", "ecg200/ECG200_TRAIN", {"wide": True, "label": "1"}),
            "sst5": ("Classifier", "sst5/stsa.fine.train", lines),
            "taxi": ("Detector", "nab/nyc_taxi.csv", {"time": "timestamp"}),
        },
        "scored": {
            "vic_elec": ("Forecaster", "vic_elec/vic_electricity.csv", vic),
            "tourism": ("Forecaster", "australia_tourism/australia_tourism.csv", trips),
            "vowels": ("Classifier", "japanese_vowels/JapaneseVowels_TRAIN.ts", {}),
            "acsf1": ("Classifier", "acsf1/ACSF1_TRAIN.ts", {}),
            "cmapss": ("Regressor", "cmapss_fd001/train_FD001.txt", engines),
            "skab": ("Detector", "skab/valve1/0.csv", pump),
            "sst2": ("Classifier", "sst2/stsa.binary.train", lines),
            "partut": ("Tagger", "ud_english_partut/en_partut-ud-train.conllu", capped),
            "shakespeare": ("Generator", "tinyshakespeare/input.txt", capped),
        },
    }
    return {name: Job(kind, DATA / path, each) for name, (kind, path, each) in jobs[split].items()}
