"""What only a GPU can show: real sizes, real concurrency, and models that change device."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from gpu_samples import FEATURES, built_in, results_and_gradients

import gatewise
from gatewise.cells import CELLS
from gatewise.nn import Recurrent, check_cell
from gatewise.scan import FallbackWarning


@pytest.mark.parametrize(("hidden", "batch"), [(64, 32), (100, 7), (256, 256), (760, 33)])
@pytest.mark.parametrize("name", CELLS)
def test_built_in_cell_at_full_size(name, hidden, batch, gpu):
    torch.manual_seed(0)
    cell, extra_sizes = built_in(name, hidden)
    sizes = {"extra_sizes": extra_sizes, "steps": 20, "batch": batch}
    report = check_cell(cell.to(gpu), repeats=0, **sizes)
    assert report.agrees, str(report)


@pytest.mark.parametrize("hidden", [5, 64, 256, 760])
def test_repeated_calls_give_the_same_bits(hidden, gpu):
    """A race would show as a result that changes from one run to the next."""
    layer = Recurrent(built_in("layernorm-lstm", hidden)[0], backend="triton").to(gpu)
    x = torch.randn(100, 700, FEATURES, device=gpu, requires_grad=True)
    lengths = torch.randint(101, (700,))
    first = results_and_gradients(layer, x, lengths=lengths)
    for _ in range(20):
        assert all(map(torch.equal, results_and_gradients(layer, x, lengths=lengths), first))


def test_a_cuda_graph_holds_the_loop(gpu):
    layer = Recurrent(built_in("layernorm-lstm", 64)[0]).to(gpu).requires_grad_(False)
    x, graph = torch.randn(20, 5, FEATURES, device=gpu), torch.cuda.CUDAGraph()
    layer(x)
    with pytest.warns(FallbackWarning, match="CUDA graph"), torch.cuda.graph(graph):
        replayed, _ = layer(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(replayed, layer(x)[0])


def test_auto_takes_the_loop_when_triton_cannot_start(gpu, monkeypatch):
    from gatewise.scan import gpu as triton_scan

    trial = triton_scan._failure_of_a_trial.__wrapped__
    monkeypatch.setattr(triton_scan, "_failure_of_a_trial", trial)
    monkeypatch.setattr(triton_scan.jit, "launch", Mock(side_effect=OSError("no C compiler")))
    layer = Recurrent(built_in("layernorm-lstm", 5)[0]).to(gpu)
    with pytest.warns(FallbackWarning, match="no C compiler"):
        layer(torch.randn(5, 2, FEATURES, device=gpu))


def test_offsets_beyond_32_bits(gpu):
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("it needs 20 GB of GPU memory")
    layer = Recurrent(built_in("gru", 256)[0], backend="triton").to(gpu)
    x = torch.randn(1100, 8192, FEATURES, device=gpu)
    with torch.no_grad():
        torch.testing.assert_close(layer(x)[0][:, -2:], layer(x[:, -2:])[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("trained_on", "backend", "loaded_on"),
    [("cuda", "auto", "cpu"), ("cuda", "triton", "cpu"), ("cpu", "fused", "cuda")],
)
def test_a_model_loads_on_the_other_device(trained_on, backend, loaded_on, gpu, tmp_path):
    torch.backends.cudnn.allow_tf32 = True  # as users have it; the fixture restores it
    frame = pd.DataFrame({"load": np.sin(np.arange(400) / 4)})
    settings = {"target": "load", "horizon": 4, "hidden": 16, "max_steps": 10}
    model = gatewise.Forecaster(**settings, device=trained_on, backend=backend)
    model.fit(frame, output=tmp_path / "load.gw")
    loaded = gatewise.load(tmp_path / "load.gw", device=loaded_on)
    pd.testing.assert_frame_equal(loaded.predict(frame), model.predict(frame), rtol=0, atol=5e-6)
    assert torch.backends.cudnn.allow_tf32
