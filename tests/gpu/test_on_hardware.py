"""What only a GPU can show: real sizes, real concurrency, and models that change device."""

import numpy as np
import pandas as pd
import pytest
import torch
from gpu_samples import FEATURES, built_in, results_and_gradients

import gatewise
from gatewise.cells import CELLS
from gatewise.nn import Recurrent, check_cell


@pytest.mark.parametrize(("hidden", "batch"), [(64, 32), (100, 7), (256, 256), (600, 33)])
@pytest.mark.parametrize("name", CELLS)
def test_built_in_cell_at_full_size(name, hidden, batch, gpu):
    torch.manual_seed(0)
    cell, extra_sizes = built_in(name, hidden)
    sizes = {"extra_sizes": extra_sizes, "steps": 20, "batch": batch}
    report = check_cell(cell.to(gpu), backend="triton", repeats=0, **sizes)
    assert report.agrees, str(report)


@pytest.mark.parametrize("hidden", [5, 64, 256, 600])
def test_repeated_calls_give_the_same_bits(hidden, gpu):
    """A race would show as a result that changes from one run to the next."""
    layer = Recurrent(built_in("layernorm-lstm", hidden)[0], backend="triton").to(gpu)
    x = torch.randn(100, 700, FEATURES, device=gpu, requires_grad=True)
    lengths = torch.randint(101, (700,))
    first = results_and_gradients(layer, x, lengths=lengths)
    for _ in range(20):
        assert all(map(torch.equal, results_and_gradients(layer, x, lengths=lengths), first))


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
    frame = pd.DataFrame({"load": np.sin(np.arange(400) / 4)})
    settings = {"target": "load", "horizon": 4, "hidden": 16, "max_steps": 10}
    model = gatewise.Forecaster(**settings, device=trained_on, backend=backend)
    model.fit(frame, output=tmp_path / "load.gw")
    loaded = gatewise.load(tmp_path / "load.gw", device=loaded_on)
    pd.testing.assert_frame_equal(loaded.predict(frame), model.predict(frame), atol=1e-4)
