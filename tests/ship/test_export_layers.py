import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from ship_cells import Branching, MatrixMemory, Noisy, OwnStart, Pairs, TwoStage
from torch import nn

import gatewise
from gatewise import GatewiseError
from gatewise.backends.onnx.cells import COMPARISONS, COMPOSED, DIRECT
from gatewise.cells import CELLS
from gatewise.graph.nodes import ELEMENTWISE, REDUCTIONS
from gatewise.nn import GRU, LSTM, RNN, Pool, Recurrent, Stack
from gatewise.scan.state import flatten, map_state

EAGER = {"backend": "eager"}
LAYERS = {
    "LSTM": lambda: LSTM(3, 5, 2, bidirectional=True, **EAGER),
    "GRU": lambda: GRU(3, 5, bidirectional=True, batch_first=True, bias=False, **EAGER),
    "RNN": lambda: RNN(3, 5, nonlinearity="relu", bidirectional=True, **EAGER),
    "projected": lambda: LSTM(3, 5, proj_size=2, **EAGER),
    "torch cell": lambda: Recurrent(nn.LSTMCell(3, 5), **EAGER),
    **{
        name: lambda cell=cell: Stack(cell, 3, (5, 4), bidirectional=True, **EAGER)
        for name, cell in [*CELLS.items(), ("two stages", TwoStage), ("pairs", Pairs)]
    },
}
STOCK = {"LSTM", "GRU", "RNN", "torch cell", "lstm", "gru", "rnn", "event-lstm"}


def run(path, **inputs):
    feed = {name: each.numpy() for name, each in inputs.items()}
    return onnxruntime.InferenceSession(path).run(None, feed)


def numbered(state):
    return {f"state{n}": each for n, each in enumerate(flatten(state))}


def assert_same(found, expected):
    for ours, theirs in zip(found, flatten(expected), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "layer.onnx"


@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_layer_matches_at_other_sizes_with_nan_padding(name, resets, path):
    layer = LAYERS[name]()
    exported = gatewise.export(layer, path, lengths=True, resets=resets)
    assert ("Scan" not in exported.recurrences) == (name in STOCK and not resets)

    x, lengths = torch.randn(41, 5, 3), torch.tensor([41, 0, 17, 1, 40])
    flags = torch.rand(41, 5) < 0.1
    state = layer(x.transpose(0, 1) if layer.batch_first else x)[1]
    x[torch.arange(41)[:, None] >= lengths] = torch.nan
    x, flags = (each.transpose(0, 1) if layer.batch_first else each for each in (x, flags))
    masks = {"lengths": lengths} | ({"resets": flags} if resets else {})
    assert_same(run(path, x=x, **numbered(state), **masks), layer(x, state, **masks))


def test_every_op_of_a_cell_has_an_onnx_rule():
    assert {*DIRECT, *COMPARISONS, *COMPOSED} >= ELEMENTWISE | REDUCTIONS


def test_torchs_own_layer_exports_and_is_left_as_it_was(path):
    layer, x = nn.LSTM(3, 5, 2, dropout=0.5), torch.randn(20, 2, 3)
    assert gatewise.export(layer, path).recurrences == {"LSTM": 2}
    assert layer.training
    assert all(each.requires_grad for each in layer.parameters())
    zeros = torch.zeros(2, 2, 5)
    assert_same(run(path, x=x, state0=zeros, state1=zeros), layer.eval()(x))


def test_a_batch_with_no_steps_at_all_keeps_its_state(path):
    gatewise.export(GRU(3, 5), path, lengths=True)
    state = torch.randn(1, 2, 5)
    found = run(path, x=torch.randn(4, 2, 3), state0=state, lengths=torch.zeros(2).long())
    assert_same(found, (torch.zeros(4, 2, 5), state))


def test_extra_inputs_reach_the_cell(path):
    layer = Stack("event-lstm", 3, 5, {"event_size": 2}, **EAGER)
    assert gatewise.export(layer, path, extra_sizes=[2]).recurrences == {"Scan": 1}
    x, events = torch.randn(9, 4, 3), torch.rand(9, 4, 2)
    state = map_state(torch.zeros_like, layer(x)[1])
    assert_same(run(path, x=x, extra0=events, **numbered(state)), layer(x, extra=[events]))


@pytest.mark.parametrize("cell", [OwnStart, MatrixMemory])
def test_a_reset_asks_for_the_cells_own_start(cell, path):
    layer, x = Recurrent(cell(3, 5), **EAGER), torch.randn(9, 4, 3)
    gatewise.export(layer, path, lengths=True)
    lengths, first = torch.tensor([9, 3, 1, 5]), (torch.arange(9) == 0)[:, None].repeat(1, 4)
    expected = layer(x, lengths=lengths)
    anything = torch.ones_like(expected[1])
    assert_same(run(path, x=x, state0=anything, resets=first, lengths=lengths), expected)


def test_a_matrix_cell_may_take_its_batch_size_with_len(path):
    class Outer(nn.Module):
        def forward(self, x, memory):
            memory = 0.5 * memory + x.view(len(x), -1, 1) * x.view(len(x), 1, -1)
            return memory.sum(1), memory

    layer, x = Recurrent(Outer(), ((3, 3),), **EAGER), torch.randn(9, 4, 3)
    gatewise.export(layer, path, input_size=3)
    assert_same(run(path, x=x, state0=torch.zeros(4, 3, 3)), layer(x))


class Reading(nn.Module):
    input_size, state_sizes = 3, 4

    def __init__(self):
        super().__init__()
        self.gru = nn.GRUCell(7, 4)

    def forward(self, x, h, memory, padding):
        scores = torch.bmm(memory, h.view(len(x), 4, 1)).view(len(x), -1)
        read = scores.masked_fill(padding, -torch.inf).softmax(1)[:, None] @ memory
        return self.gru(torch.cat([x, read.view(len(x), 4)], 1), h)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_cell_with_a_context_may_take_its_batch_size_with_len(precision, path):
    def probe(rows, steps):
        padding = torch.arange(steps + 2) > torch.arange(rows)[:, None] + 1
        context = [torch.randn(rows, steps + 2, 4), padding]
        lengths = torch.linspace(steps, 1, rows).long()
        return {"x": torch.randn(steps, rows, 3), "lengths": lengths, "context": context}

    layer, given = Recurrent(Reading(), **EAGER), probe(5, 11)
    gatewise.export(layer, path, probe=probe, precision=precision)
    context = {f"context{n}": each for n, each in enumerate(given["context"])}
    found = run(path, x=given["x"], lengths=given["lengths"], **context)
    for ours, theirs in zip(found, layer(**given), strict=True):
        np.testing.assert_allclose(
            ours, theirs.detach(), atol=1e-5 if precision == "fp32" else 0.05
        )


@pytest.mark.parametrize("suffix", [".onnx", ".c"])
def test_a_context_without_a_probe_is_explained(suffix, path):
    with pytest.raises(GatewiseError, match=r"Reading cannot be called.*'memory'.*probe="):
        gatewise.export(Recurrent(Reading()), path.with_suffix(suffix))


def test_a_mask_written_through_data_is_exported(path):
    class Masked(nn.Module):
        def forward(self, x, memory):
            scores = x[:, None] + memory
            scores.data.masked_fill_(torch.eye(3).bool(), -torch.inf)
            return scores.softmax(2)

    layer, x = Recurrent(Masked(), ((3, 3),), **EAGER), torch.randn(9, 4, 3)
    gatewise.export(layer, path, input_size=3)
    assert_same(run(path, x=x, state0=torch.zeros(4, 3, 3)), layer(x))


def test_a_layer_within_a_cell_is_part_of_its_step(path):
    class Stepping(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = GRU(3, 5)

        def forward(self, x, h):
            return self.gru(x[None].tanh(), h[None])[0][0]

    layer, x = Recurrent(Stepping(), 5, **EAGER), torch.randn(9, 4, 3)
    gatewise.export(layer, path, input_size=3)
    assert_same(run(path, x=x, state0=torch.zeros(4, 5)), layer(x))


def test_a_changed_stock_cell_is_not_taken_for_one(path):
    cell = CELLS["lstm"](3, 5)
    cell.from_hidden.register_forward_hook(lambda module, inputs, output: output * 2)
    assert gatewise.export(Recurrent(cell), path).recurrences == {"Scan": 1}


def test_a_module_of_ones_own(path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.pool = nn.Embedding(11, 3), Pool("attention", 5, batch_first=True)
            self.layer = Recurrent(TwoStage(3, 5), batch_first=True, **EAGER)

        def forward(self, tokens, lengths):
            return self.pool(self.layer(self.embedding(tokens), lengths=lengths)[0], lengths)

    def probe(batch, steps):
        lengths = torch.randint(1, steps + 1, (batch,))
        return {"tokens": torch.randint(11, (batch, steps)), "lengths": lengths}

    model, inputs = Model(), probe(7, 50)
    gatewise.export(model, path, probe=probe)
    assert_same(run(path, **inputs), model(**inputs))
    with pytest.raises(GatewiseError, match="arguments by name"):
        gatewise.export(model, path, probe=lambda *sizes: tuple(probe(*sizes).values()))
    with pytest.raises(GatewiseError, match="pass probe="):
        gatewise.export(model, path)


@pytest.mark.parametrize(
    ("cell", "message"), [(Branching, "torch.where"), (Noisy, "differs from the original")]
)
def test_a_file_that_would_be_wrong_is_not_written(cell, message, path):
    path.write_bytes(b"the last good export")
    with pytest.raises(GatewiseError, match=message):
        gatewise.export(Recurrent(cell(3, 5), 5, **EAGER), path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"the last good export"]


def test_versions_suit_older_runtimes(path):
    gatewise.export(GRU(3, 5), path)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(s.domain, s.version) for s in model.opset_import]) == (
        8,
        [("", 17)],
    )
    with pytest.raises(GatewiseError, match="no pipeline"):
        gatewise.runtime.load(path)


class Attending(nn.Module):
    state_sizes = ((2, 3),)

    def __init__(self):
        super().__init__()
        self.query = nn.Linear(3, 5)

    def forward(self, x, state, memory):
        weights = torch.bmm(memory, self.query(x + state[0].sum(1))[..., None]).softmax(1)
        read = (weights * memory).sum(1)
        return read, (state[0].tanh() + read[:, :2, None] * x[:, None],)


def test_tuples_dicts_and_context_as_arguments(path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = LSTM(3, 5, **EAGER), Recurrent(Attending(), **EAGER)

        def forward(self, batch, state, negate):
            memory, state = self.encoder(batch["source"], state)
            y, _ = self.decoder(batch["target"], context=[memory.transpose(0, 1)])
            return {"y": -y if negate else y, "state": state}

    def probe(rows, steps):
        batch = {"source": torch.randn(steps + 2, rows, 3), "target": torch.randn(steps, rows, 3)}
        return {"batch": batch, "state": tuple(torch.randn(2, 1, rows, 5)), "negate": True}

    model, given = Model(), probe(5, 11)
    gatewise.export(model, path, probe=probe)
    inputs = {f"batch_{name}": each for name, each in given["batch"].items()}
    assert_same(run(path, **inputs, **numbered(given["state"])), list(model(**given).values()))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_op_from_a_later_opset_raises_the_files(precision, path):
    class Softened(nn.GRUCell):
        def forward(self, x, h):
            return super().forward(x, h).softmax(1)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = Recurrent(Softened(3, 64), 64, **EAGER)

        def forward(self, x):
            patches = self.layer(x)[0][-1].view(-1, 16, 4)
            return nn.functional.fold(patches, (5, 5), 4)

    model, x = Model(), torch.randn(9, 2, 3)
    options = {"probe": lambda rows, steps: {"x": torch.randn(steps, rows, 3)}}
    gatewise.export(model, path, precision=precision, **options)
    assert onnx.load(path).opset_import[0].version == 18
    np.testing.assert_allclose(run(path, x=x)[0], model(x).detach(), atol=1e-3)
