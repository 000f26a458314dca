"""Every task and the tracer on a device other than the CPU: a pretend one, and a GPU if any."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
from gpu_samples import FEATURES, UNUSUAL_CELLS
from second_device import DEVICE, second_device

import gatewise
from gatewise.cells import CELLS
from gatewise.errors import GatewiseError
from gatewise.estimator.runner import predicting
from gatewise.nn import Recurrent
from gatewise.registry import TASKS, estimator_of
from gatewise.scan import cudnn, dispatch, intercept, run_loop, trace
from gatewise.train import distributed

RANDOM = np.random.default_rng(0)
SERIES = pd.DataFrame({"load": np.sin(np.arange(120) / 4), "heat": RANDOM.normal(size=120)})
RUNS = pd.DataFrame({"run": np.repeat(np.arange(24), np.arange(24) % 3 + 3)})
RUNS = RUNS.assign(shake=RANDOM.normal(size=len(RUNS)), fault=RUNS["run"] % 2)
WORDS = RUNS.assign(word=RANDOM.choice(["up", "down", "flat"], len(RUNS)))
FORECAST = {"target": "load", "past": "heat", "horizon": 2, "lookback": 4, "members": 1}
CASES = {
    "forecast": (SERIES, FORECAST),
    "forecast stateful": (SERIES, FORECAST | {"stateful": True}),
    "classify": (RUNS, {"id": "run", "label": "fault"}),
    "classify text": (WORDS, {"text": "word", "label": "fault"}),
    "tag": (WORDS, {"id": "run", "token": "word", "tag": "fault"}),
    "regress": (RUNS, {"id": "run", "target": "fault"}),
    # Short runs, since training passes over each some forty times, and here a step is slow.
    "detect": (RUNS, {"id": "run"}),
    "generate": (["to be or not to be, " * 20], {"truncate": 4}),
}
TINY = {"hidden": 4, "max_steps": 2, "batch_size": 4}

pytestmark = pytest.mark.filterwarnings("ignore::gatewise.scan.FallbackWarning")


@pytest.fixture(params=["pretend", "gpu"])
def device(request, monkeypatch):
    if request.param == "gpu":
        yield torch.device(request.getfixturevalue("gpu"))
        return
    devices = {"cuda": DEVICE, "auto": DEVICE, "cpu": torch.device("cpu")}
    monkeypatch.setattr(distributed, "choose_device", devices.get)
    # Torch's fused Adam checks the device's name.
    monkeypatch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", id)
    monkeypatch.setattr(dispatch, "_is_on_gpu", lambda x: not x.is_cpu)
    monkeypatch.setattr(dispatch, "_recording", lambda x: None)  # it refuses any tensor subclass
    monkeypatch.setattr(dispatch, "_checked_trace", trace)  # and so does this
    monkeypatch.setattr(cudnn, "needs_replay", lambda upstream: False)  # and this
    monkeypatch.setattr(dispatch, "why_no_triton", lambda device: None)
    monkeypatch.setattr(dispatch, "_run_triton", pretend_triton)
    with second_device() as pretend:
        yield pretend


def pretend_triton(scan, traced):
    assert not scan.inputs[0].is_cpu
    return run_loop(scan)


def test_the_pretend_device_is_strict():
    with second_device() as device, pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=device) + torch.ones(2)


def test_every_task_has_a_case():
    assert {case.split()[0] for case in CASES} == set(TASKS)


@pytest.mark.parametrize("case", CASES)
def test_a_task_trains_there_and_loads_on_either(case, device, tmp_path):
    """It trains on Triton. Loaded, it runs on the CPU's kernel, and on cuDNN."""
    data, settings = CASES[case]
    model = estimator_of(case.split()[0])(**TINY, **settings, device="cuda", backend="triton")
    model.fit(data, output=tmp_path / "model.gw")
    assert {each.device.type for each in model.network.parameters()} == {device.type}
    probe = model.pipeline.probe(2, 4)
    expected = model.runner(probe)
    for name in ("cpu", "cuda"):
        loaded = gatewise.load(tmp_path / "model.gw", device=name)
        assert next(loaded.network.parameters()).is_cpu == (name == "cpu")
        np.testing.assert_allclose(loaded.runner(probe), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_cuda_is_refused_without_a_gpu(case, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    data, settings = CASES[case]
    with pytest.raises(GatewiseError, match="finds no GPU"):
        estimator_of(case.split()[0])(**settings, device="cuda").fit(data)


@pytest.mark.parametrize(
    ("settings", "has_triton", "takes_the_gpu"),
    [
        ({"cell": "gru", "batch_size": 4}, True, False),
        ({"cell": "gru", "batch_size": 4, "backend": "triton"}, True, True),
        ({"cell": "gru"}, False, True),
        ({"cell": "gru", "backend": "fused"}, True, False),
        ({"cell": "gru", "checkpoint": True}, False, False),
        ({"cell": "layernorm-lstm"}, True, True),
        ({"cell": "layernorm-lstm"}, False, False),
        ({"cell": "layernorm-lstm", "batch_size": 40_000}, False, True),
    ],
)
def test_auto_takes_a_gpu_where_it_pays(settings, has_triton, takes_the_gpu, device, monkeypatch):
    if not has_triton:
        monkeypatch.setattr(dispatch, "why_no_triton", lambda device: "There is no Triton.")
    data, columns = CASES["tag"]
    model = gatewise.Tagger(**TINY | {"batch_size": 2000} | settings, **columns).fit(data)
    assert next(model.network.parameters()).is_cpu != takes_the_gpu


@pytest.mark.parametrize("case", CASES)
def test_auto_keeps_a_small_model_of_any_task_on_the_cpu(case, monkeypatch):
    monkeypatch.setattr(distributed, "choose_device", lambda name: torch.device("meta"))
    data, settings = CASES[case]
    model = estimator_of(case.split()[0])(**TINY, **settings).fit(data)
    assert next(model.network.parameters()).is_cpu


@pytest.mark.parametrize("allowed", [True, False])
def test_a_prediction_there_turns_tf32_off_and_leaves_it_as_it_was(allowed, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
    with predicting(torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32 == allowed


def test_no_process_asks_for_a_gpu_that_is_not_there(monkeypatch):
    for name, value in {"is_available": True, "device_count": 2, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert distributed.choose_device("auto") == torch.device("cuda", 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    assert distributed.choose_device("auto") == torch.device("cpu")
    with pytest.raises(GatewiseError, match="2 GPUs for 3 processes"):
        distributed.choose_device("cuda")


class Shuffled(torch.nn.Module):
    """Ops for which the tracer makes tensors of its own."""

    state_sizes = FEATURES

    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.tensor([2, 0, 1]))

    def forward(self, x, h):
        padded = torch.nn.functional.pad(x.max(1, keepdim=True).values, (1, 1), value=0.1)
        return h[:, self.order].cumsum(1) + padded + x.sigmoid().bernoulli()


@pytest.mark.parametrize("kind", [*CELLS.values(), *UNUSUAL_CELLS, Shuffled])
def test_a_cell_has_the_same_graph_there(kind, device):
    cell, steps = kind(FEATURES, 4) if kind in CELLS.values() else kind(), []
    with intercept(lambda scan: steps.append(trace(scan).step) or run_loop(scan)):
        for place in ("cpu", device):
            x = torch.ones(2, 2, FEATURES, device=place)
            Recurrent(cell).to(place)(x, lengths=[2, 1], resets=torch.eye(2))
    assert steps[0] == steps[1]
