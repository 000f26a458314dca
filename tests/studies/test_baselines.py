import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from gatewise.estimator.linear import LinearFilter
from gatewise.nn import Stack
from gatewise.studies.baselines import BASELINES, Transformer
from gatewise.studies.measuring import measure

STAND_INS = {
    "transformer": lambda both: Transformer(3, (16,), bidirectional=both),
    "filter": lambda both: LinearFilter(3, 16, centred=both),
}


def size(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize(("inputs", "hidden"), [(64, (64,)), (32, (32,)), (64, (128, 64))])
def test_baselines_are_as_large_as_the_lstm(inputs, hidden, both):
    lstm = Stack("lstm", inputs, hidden, bidirectional=both)
    for rival in (
        Transformer(inputs, hidden, both),
        Stack("mamba", inputs, hidden, bidirectional=both),
    ):
        assert size(rival) == pytest.approx(size(lstm), rel=0.03)
        assert rival.output_size == lstm.output_size


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("name", STAND_INS)
def test_padding_is_never_read(name, both):
    torch.manual_seed(0)
    layer, x = STAND_INS[name](both), torch.randn(2, 9, 3)
    x[1, 4:] = torch.nan
    assert_close(layer(x, lengths=torch.tensor([9, 4]))[0][1:, :4], layer(x[1:, :4])[0])


@pytest.mark.parametrize("name", STAND_INS)
def test_one_way_baselines_are_causal_and_carry_a_state(name):
    torch.manual_seed(0)
    layer, x = STAND_INS[name](False), torch.randn(2, 9, 3)
    early, state = layer(x[:, :5])
    assert_close(layer(x)[0][:, :5], early)
    assert not torch.allclose(layer(x[:, 5:], state)[0], layer(x[:, 5:])[0])


def test_nothing_crosses_a_reset_in_the_transformer():
    torch.manual_seed(0)
    layer, x = Transformer(3, (16,)), torch.randn(2, 9, 3)
    resets = (torch.arange(9) == 5).expand(2, -1)
    assert_close(layer(x, layer(x)[1], resets=resets)[0][:, 5:], layer(x[:, 5:])[0])


def cases():
    rng = np.random.default_rng(0)
    hours = pd.date_range("2024", periods=400, freq="h")
    load = pd.DataFrame({"time": hours, "heat": rng.normal(size=400)})
    load["load"] = 10 + np.sin(hours.hour / 24 * 2 * np.pi) + load["heat"]
    x = rng.normal(size=(40, 6, 2))
    words = [list(rng.choice(["so", "good", "bad", "very"], 6)) for _ in range(40)]
    texts = [" ".join(each) for each in words]
    ahead = {"time": "time", "target": "load", "known": "heat", "horizon": 4, "members": 1}
    return {
        "forecast": ("forecast", load, None, ahead),
        "sequences": ("classify", x, x[:, 0, 0] > 0, {}),
        "steps": ("regress", x, x.cumsum(axis=1)[..., 0], {"truncate": 4}),
        "texts": ("classify", texts, ["good" in each[:2] for each in words], {"embedding": 8}),
        "tag": ("tag", words, [[w[0] for w in each] for each in words], {"embedding": 8}),
        "generate": ("generate", [" ".join(texts)], None, {"embedding": 8, "valid_share": 0.3}),
    }


@pytest.mark.parametrize("case", cases())
@pytest.mark.parametrize("model", BASELINES)
def test_every_baseline_trains_on_every_task(model, case):
    task, data, y, settings = cases()[case]
    settings |= {"cell": model, "hidden": 8, "max_steps": 4, "backend": "eager"}
    run = measure(task, data, y, settings)
    assert np.isfinite([next(iter(run.metrics.values())), run.metrics["valid_loss"]]).all()
    assert min(run.parameters, run.seconds, run.latency) > 0


def test_the_linear_forecaster_finds_a_linear_law():
    task, data, y, settings = cases()["forecast"]
    run = measure(task, data, y, settings | {"cell": "linear", "max_steps": 300})
    assert run.metrics["mae"] < run.baselines["seasonal naive"]["mae"] / 4
