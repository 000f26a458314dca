"""Small synthetic data, and a tiny trained model of every kind."""

from functools import cache

import numpy as np
import pandas as pd
import torch
from ship_cells import OwnStart, TwoStage

import gatewise

TINY = {"hidden": 8, "max_steps": 2, "batch_size": 8, "backend": "eager"}
LOAD = {"time": "time", "target": "load", "horizon": 3, "lookback": 12, "members": 1}
SENSORS = {"id": "unit", "time": "cycle", "inputs": "heat,noise,mode"}
WORDS = "good fine bad poor the food was very".split()


def load(rows=200, freq="h", start="2023-03-20", tz=None):
    rng = np.random.default_rng(0)
    time = pd.date_range(start, periods=rows, freq=freq, tz=tz)
    temp, wind = rng.normal(15, 3, rows), rng.normal(5, 1, rows)
    values = 100 + 20 * np.sin(np.arange(rows) / 4) + 2 * temp
    sky, down = rng.choice(["clear", "cloud"], rows), (np.arange(rows) % 37 == 30) * 1.0
    columns = {"time": time, "load": values, "temp": temp, "wind": wind, "sky": sky, "down": down}
    return pd.DataFrame(columns)


def sites():
    return pd.concat([load().assign(site="north"), load().eval("load = load * 3").assign(site="7")])


def items():
    sizes = {"a": "small", "b": "large", "c": "small"}
    parts = [load(60).assign(item=item, size=size) for item, size in sizes.items()]
    return pd.concat(parts)[["item", "size", "time", "load", "temp"]]


def engines(units=10, cycles=40):
    rng, rows = np.random.default_rng(0), units * cycles
    unit, cycle = np.repeat(np.arange(units), cycles), np.tile(np.arange(1, cycles + 1), units)
    return pd.DataFrame(
        {
            "unit": unit,
            "cycle": cycle,
            "heat": rng.normal(size=rows) + cycle / 20,
            "noise": rng.normal(size=rows),
            "mode": rng.choice(["idle", "run"], rows),
            "knock": (rng.random(rows) < 0.1) * 1.0,
            "down": (cycle == 17) * 1.0,
            "kind": np.where(unit % 2, "worn", "new"),
            "alarm": np.where(rng.random(rows) < 0.3, "on", "off"),
        }
    )


def pumps(rows=600, channels=3):
    """Readings that are far from zero and vary little, as many sensors' do."""
    rng = np.random.default_rng(0)
    waves = np.sin(np.arange(rows)[:, None] / (4 + np.arange(channels)))
    values = 500 + waves + 0.1 * rng.normal(size=waves.shape)
    down = (np.arange(rows) % 150 == 20) * 1.0
    return pd.DataFrame(values).add_prefix("s").assign(unit=1, down=down)


def reviews():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 9))) for _ in range(60)]
    return pd.DataFrame({"text": texts, "label": ["up" if "good" in t else "down" for t in texts]})


def sentences():
    words = reviews()["text"].str.split().explode()
    tags = np.where(words.str.len() == 4, "ADJ", "X")
    return pd.DataFrame({"sentence": words.index, "token": words.to_numpy(), "tag": tags})


def forecaster(data=load, **settings):
    return "Forecaster", data, LOAD | settings


def regressor(**settings):
    return "Regressor", engines, SENSORS | {"remaining_life": 30} | settings


def classifier(**settings):
    return "Classifier", engines, SENSORS | {"label": "kind"} | settings


KINDS = {
    "forecast": forecaster(known="temp,sky", past="wind", members=2),
    "smoothed": forecaster(sites, id="site", static="site", season=24),
    "sites": forecaster(sites, id="site", head="attention", cell="gru"),
    "recursive": forecaster(head="recursive", cell=TwoStage, target="load,wind", difference=2),
    "stateful": forecaster(stateful=True, known="temp", downtime="down"),
    "untimed": forecaster(time="none", known="temp", head="last"),
    "resampled": forecaster(
        lambda: load(400, "30min", tz="UTC"), freq="h", timezone="Europe/Berlin", stateful=True
    ),
    "life": regressor(downtime="down", events="knock", cell="event-lstm", difference=2),
    "own start": regressor(cell=OwnStart),
    "windows": regressor(window=8, stride=3, change_lag=1),
    "runs": classifier(segment=2, filters=32),
    "cropped": classifier(crop=9, cell="slstm", pool="last", filters=16, bidirectional=True),
    "alarms": classifier(label="alarm", cell="rnn"),
    "one way": classifier(segment=3, change_lag=3, filters=0, pool="attention"),
    "faults": ("Detector", pumps, {"id": "unit", "downtime": "down"}),
    "reviews": ("Classifier", reviews, {"text": "text", "label": "label"}),
    "tags": ("Tagger", sentences, {}),
    "plays": ("Generator", reviews, {"text": "text", "embedding": 4, "truncate": 8}),
}


@cache
def trained(kind):
    """The model and its data. Its weights are shaken, so that every path affects the result."""
    name, make, settings = KINDS[kind]
    model = getattr(gatewise, name)(**TINY | settings).fit(make())
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.network.parameters():
            weight += 0.15 * torch.randn(weight.shape, generator=generator).to(weight)
    return model, make().reset_index(drop=True)


def with_future(model, data):
    """For a forecaster, the data with its last targets left out, so that known columns remain."""
    if model.task != "forecast":
        return data
    hidden = data.assign(load=data["load"].where(data["time"] < data["time"].iloc[-4]))
    return hidden if model.pipeline.columns.given_known else data


def assert_same_table(found, expected, tolerance=1e-5):
    expected = expected.reset_index(drop=True)
    scale = np.nanmax(np.abs(expected.select_dtypes("float").to_numpy()))
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=tolerance * scale)
