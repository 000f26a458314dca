"""Published cells with matrix, complex and per-head states, in every way that a layer runs."""

import modern
import numpy as np
import onnxruntime
import pytest
import torch
from modern import MODERN, context_for
from twins import assert_compiles, assert_near, assert_twins, results_and_gradients, sequence

import gatewise
from gatewise.backends.plan import make_plan
from gatewise.cells import CELLS
from gatewise.graph import walk
from gatewise.nn import Recurrent
from gatewise.scan import intercept, run_loop, trace
from gatewise.scan.stage import KernelStage
from gatewise.scan.state import flatten, map_state

pytestmark = pytest.mark.filterwarnings("error::gatewise.scan.FallbackWarning")
ONE_OF_EACH_KIND = [
    *(modern.MLSTMEinsum, modern.MultiHeadSLSTM, modern.RWKV7AsPrinted, modern.ComplexLRU),
    *(modern.ComplexDiagonalStateSpace, modern.DotProductDecoder),
]


def step_of(cell):
    steps = []
    with intercept(lambda scan: steps.append(trace(scan).step) or run_loop(scan)):
        Recurrent(cell)(sequence(1, 2, cell.input_size))
    return steps[0]


@pytest.mark.parametrize("kind", MODERN)
def test_a_published_cell_compiles_with_lengths_and_resets(kind):
    """Two blocks of steps, heads that overhang a vector, and as many rows as heads and inputs."""
    cell, resets = kind(3, 3, 18), torch.rand(35, 3) < 0.05
    context = context_for(cell, 3)
    x, lengths = sequence(35, 3, 3), [35, 0, 20]
    assert_compiles(cell, x, None, lengths, resets, context=context, leaves=context)


@pytest.mark.usefixtures("two_threads")
def test_replays_follow_rows_that_start_late_in_any_part_of_the_batch():
    cell, x = modern.GatedDeltaNet(3, 2, 32), sequence(11, 70, 3)
    state = tuple(sequence(2, 11, 2 * 32 * 32).unflatten(2, (2, 32, 32)))
    options = {"bidirectional": True, "batch_first": True, "checkpoint": True}
    fast, plain = (Recurrent(cell, backend=each, **options) for each in ("fused", "eager"))
    plain.load_state_dict(fast.state_dict())
    assert_twins(fast, plain, x, state, torch.randint(71, (11,)), leaves=state)
    loss = fast(x)[0].square().sum()
    assert torch.equal(*(torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2)))


@pytest.mark.parametrize("name", ["mlstm", "deltanet", "mamba"])
def test_training_keeps_no_matrix_for_each_step(name):
    layer, x, kept = Recurrent(CELLS[name](4, 64)), sequence(640, 2, 4), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), id):
        state = layer(x)[1]
    assert max(kept) < sum(each.numel() for each in flatten(state)) * len(x) / 20


def test_a_matrix_is_swept_once_and_updated_where_it_lies():
    plan = make_plan(step_of(modern.MLSTMColumns(3, 2, 32)), None, 16, on_cpu=True)
    assert [getattr(each, "width", 0) for each in plan.forward.loop].count(2 * 32 * 32) == 1
    assert plan.forward.sizes["step"] < 32 * 32


@pytest.mark.parametrize("kind", [modern.DeltaNetAsPrinted, modern.RWKV7, modern.RWKV7AsPrinted])
def test_a_product_with_outer_products_and_diagonals_is_not_cubic(kind):
    assert max(node.width for node in walk(step_of(kind(3, 2, 8)).results)) == 2 * 8 * 8


def test_a_matrix_that_stops_being_the_identity_is_noticed():
    class Mixing(modern.GatedDeltaNet):
        mix = torch.eye(4)

        def forward(self, x, S):
            q, k, v = (each.tanh()[..., None] for each in self.split(x))
            S = S @ (self.mix - 0.1 * k @ k.mT) + v @ k.mT
            return (S @ q).flatten(1), S

    cell = Mixing(3, 2, 4)
    for _ in range(2):
        assert_compiles(cell, sequence(4, 3, 3))
        cell.mix[0, 1] = 0.5


@pytest.mark.parametrize("kind", [modern.GatedLinearAttention, modern.MultiheadDecoder])
def test_a_batch_of_one(kind):
    cell = kind(3, 2, 4)
    context = context_for(cell, 1)
    assert_compiles(cell, sequence(4, 1, 3), context=context, leaves=context)


@pytest.mark.parametrize("kind", ONE_OF_EACH_KIND)
@torch.no_grad()
def test_a_stream_runs_on_the_kernel(kind):
    cell, x = kind(3, 2, 4), torch.randn(9, 3, 3)
    layer, context = Recurrent(cell), context_for(cell, 3)
    outputs, state = Recurrent(cell, backend="eager")(x, context=context)
    stream, other = layer.stream(3, context), layer.stream(3, context)
    early = [stream.step(each) for each in x[:4].numpy()]
    other.state = stream.state
    assert_near(torch.from_numpy(np.concatenate([early, other.run(x[4:])])), outputs)
    assert_near(map_state(torch.from_numpy, other.state), state)
    other.reset([1])
    assert_near(torch.from_numpy(other.step(x[0])[1]), outputs[0, 1])
    assert isinstance(other._stages[0], KernelStage)


class Decoding(torch.nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.layer = Recurrent(cell)

    def forward(self, x, lengths, context):
        return self.layer(x, lengths=lengths, context=context)


def in_onnx_runtime(path, **inputs):
    arrays = {name: each.detach().numpy() for name, each in inputs.items()}
    return [torch.from_numpy(y) for y in onnxruntime.InferenceSession(path).run(None, arrays)]


def as_real(tensors):
    return [torch.view_as_real(each) if each.is_complex() else each for each in flatten(tensors)]


@pytest.mark.parametrize("kind", ONE_OF_EACH_KIND)
@torch.no_grad()
def test_export_within_a_module(kind, tmp_path):
    model = Decoding(kind(3, 2, 4))

    def probe(batch, steps):
        x, lengths = torch.randn(steps, batch, 3), torch.linspace(steps, 1, batch).long()
        return {"x": x, "lengths": lengths, "context": context_for(model.layer.cell, batch)}

    gatewise.export(model, tmp_path / "model.onnx", probe=probe)
    x, lengths, context = probe(5, 11).values()
    named = {f"context{n}": each for n, each in enumerate(context)}
    got = in_onnx_runtime(tmp_path / "model.onnx", x=x, lengths=lengths, **named)
    assert_near(got, as_real(model(x, lengths, context)))


@torch.no_grad()
def test_a_complex_state_crosses_onnx_as_pairs(tmp_path):
    layer, x = Recurrent(modern.ComplexLRU(3, 2, 4)), torch.randn(6, 2, 3)
    gatewise.export(layer, tmp_path / "lru.onnx")
    state = layer(x)[1]
    got = in_onnx_runtime(tmp_path / "lru.onnx", x=x, state0=torch.view_as_real(state))
    assert_near(got, as_real(layer(x, state)))


@pytest.mark.parametrize("kind", [modern.GatedDeltaNet, modern.ComplexLRU])
def test_second_derivatives(kind):
    cell, x, found = kind(3, 1, 16), sequence(3, 2, 3), []
    for backend in ("fused", "eager"):
        loss = Recurrent(cell, backend=backend)(x)[0].square().sum()
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), x))
    assert_near(*found, 1e-4)


def test_tracing_again_gives_the_same_bits():
    layer, x = Recurrent(modern.RWKV7(3, 3, 5), backend="fused"), sequence(4, 2, 3)
    first, second = (flatten(results_and_gradients(layer, x)) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("name", ["mlstm", "deltanet"])
def test_the_diagnosis_lets_a_matrix_memory_keep_everything(name):
    layer = Recurrent(CELLS[name](3, 16, forget_bias=8), batch_first=True)
    diagnosis = gatewise.diagnose(layer, torch.randn(6, 30, 3))
    assert diagnosis.layers[0].gates["forget"].mean > 0.99
    assert "forget-locked" not in [each.code for each in diagnosis.findings]


@pytest.mark.parametrize("kind", [modern.MultiHeadSLSTM, modern.RWKV7, modern.ComplexLRU])
def test_the_diagnosis_follows_the_gradient_back_through_any_state(kind):
    layer = Recurrent(kind(3, 2, 4), batch_first=True)
    assert gatewise.diagnose(layer, torch.randn(6, 30, 3)).layers[0].reach > 1
