"""Lengths, resets, chunks, checkpoints, pooling and recording: the mistakes seen in the field."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from published import LiquidTimeConstant
from twins import assert_near, assert_twins, results_and_gradients, sequence

from gatewise.cells import LSTMCell
from gatewise.errors import GatewiseError
from gatewise.nn import LSTM, Pool, Recurrent, Stack, detach_state, final_output
from gatewise.scan.state import map_state

BACKENDS = pytest.mark.parametrize("backend", ["fused", "eager"])
LENGTHS = [7, 3, 1, 5]


def padded_with_nan(x, lengths=LENGTHS):
    return x.where((torch.arange(len(x))[:, None] < torch.tensor(lengths))[..., None], torch.nan)


@BACKENDS
def test_each_padded_row_equals_that_row_alone(backend):
    layer, x = LSTM(5, 13, bidirectional=True, backend=backend), sequence(7, 4, 5)
    leaves, weights = [x, *layer.parameters()], torch.randn(7, 4, 26)
    outputs, (h, c) = layer(padded_with_nan(x), lengths=LENGTHS)
    loss = 0
    for row, n in enumerate(LENGTHS):
        alone, state = layer(x[:n, row])
        assert_near((outputs[:n, row], h[:, row], c[:, row]), (alone, state))
        assert not outputs[n:, row].any()
        loss += (alone * weights[:n, row]).sum() + state[1].sum()
    together = (outputs * weights).sum() + c.sum()
    assert_near(torch.autograd.grad(together, leaves), torch.autograd.grad(loss, leaves), 1e-4)


@BACKENDS
@pytest.mark.parametrize("lengths", [[0, 3], [0, 0]])
def test_a_row_of_length_zero_keeps_its_state(backend, lengths):
    state = sequence(1, 2, 13), sequence(1, 2, 13)
    outputs, (h, c) = LSTM(5, 13, backend=backend)(sequence(3, 2, 5), state, lengths)
    assert not outputs[:, 0].any()
    assert torch.equal(h[:, 0], state[0][:, 0])
    (outputs.sum() + c.sum()).backward()
    assert (state[1].grad[:, 0] == 1).all()


@pytest.mark.parametrize("shape", [(0, 2), (3, 0)])
def test_an_empty_batch_or_chunk(shape):
    outputs, (h, _) = LSTM(5, 13)(torch.zeros(*shape, 5))
    assert (outputs.shape, h.shape) == ((*shape, 13), (1, shape[1], 13))


def test_chunks_with_a_carried_state_equal_the_whole():
    layer, x, state, pieces = Stack("lstm", 5, (13, 4)), sequence(20, 3, 5), None, []
    for chunk in x.split([1, 12, 7]):
        outputs, state = layer(chunk, detach_state(state))
        pieces.append(outputs)
    assert_near((torch.cat(pieces), state), layer(x))


@BACKENDS
@pytest.mark.parametrize("kind", [LSTMCell, LiquidTimeConstant])
def test_nothing_crosses_a_reset_in_either_direction(backend, kind):
    layer, x = Recurrent(kind(3, 6), backend=backend, bidirectional=True), sequence(9, 2, 3)
    resets = torch.zeros(9, 2, dtype=torch.bool)
    resets[4, 0] = resets[7, 0] = True
    poisoned = torch.cat([x[:4] * torch.nan, x[4:]])
    with torch.no_grad():
        outputs = layer(x, lengths=[7, 9], resets=resets)[0]
        assert_near(outputs[:7, 0], torch.cat([layer(x[:4])[0], layer(x[4:7])[0]])[:, 0])
        assert_near(outputs[:, 1], layer(x)[0][:, 1])
        assert layer(poisoned, resets=resets)[0][4:, 0].isfinite().all()


def test_a_cells_own_start_is_used_and_learned():
    cell, x = LiquidTimeConstant(3, 6), sequence(1, 2, 3)
    outputs = Recurrent(cell, 6, backend="eager")(x)[0]
    assert_near(outputs[0], cell(x[0]))
    assert torch.autograd.grad(outputs.sum(), cell.h0)[0].abs().min() > 0


def test_backward_in_eval_mode():
    assert_twins(*copies(lambda backend: LSTM(5, 13, backend=backend).eval()), sequence(7, 4, 5))


def copies(build, variants=("fused", "eager")):
    layers = [build(each) for each in variants]
    layers[1].load_state_dict(layers[0].state_dict())
    return layers


def test_overlapping_calls_share_no_workspace():
    layer, inputs = LSTM(5, 13), [sequence(200, 16, 5) for _ in range(4)]

    def gradients(x, outputs=None, **options):
        outputs = layer(x)[0] if outputs is None else outputs
        return torch.autograd.grad(outputs.square().sum(), [x, *layer.parameters()], **options)

    expected = [gradients(x) for x in inputs]
    pending = [(x, layer(x)[0]) for x in inputs]
    for retain in (True, False):
        assert_near([gradients(*each, retain_graph=retain) for each in pending], expected, 0)
    with ThreadPoolExecutor(2) as pool:
        assert_near(list(pool.map(gradients, inputs * 3)), expected * 3)


@BACKENDS
def test_checkpoints_give_identical_gradients(backend):
    def build(checkpoint):
        return LSTM(5, 13, bidirectional=True, backend=backend, checkpoint=checkpoint)

    x, lengths = sequence(40, 30, 5), torch.randint(41, (30,))
    runs = [results_and_gradients(each, x, None, lengths) for each in copies(build, (True, False))]
    assert_near(*runs, 0 if backend == "fused" else 1e-6)


def test_inference_keeps_nothing_and_checkpoints_keep_little():
    def saved(layer):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            layer(torch.zeros(400, 8, 5))
        return sum(sizes)

    assert saved(LSTM(5, 13).requires_grad_(False)) == 0
    assert saved(LSTM(5, 13, checkpoint=True)) < saved(LSTM(5, 13)) / 10


def test_strided_inputs_and_gradients():
    x = sequence(4, 5, 14).permute(2, 0, 1)[::2]
    gradients = []
    for layer in copies(lambda backend: LSTM(5, 13, backend=backend)):
        gradients.append(torch.autograd.grad(layer(x)[0].sum(), x))
        gradients.append(torch.autograd.grad(layer(x)[0].mT.contiguous().square().sum(), x))
    assert_near(gradients[:2], gradients[2:], 1e-4)


def test_final_output_is_the_final_state():
    outputs, (h, _) = LSTM(5, 13, bidirectional=True)(sequence(7, 4, 5), lengths=[7, 0, 1, 5])
    assert torch.equal(final_output(outputs, [7, 0, 1, 5], True), torch.cat(list(h), 1))


@pytest.mark.parametrize("kind", ["last", "mean", "max", "attention"])
def test_pooling_ignores_padding(kind):
    pool, x, lengths = Pool(kind, 6, bidirectional=True), sequence(7, 4, 6), [7, 3, 0, 5]
    pooled = pool(padded_with_nan(x, lengths), lengths)
    for row, n in enumerate(lengths):
        assert_near(pooled[row], pool(x[:n, row, None])[0] if n else torch.zeros(6))
    gradients = torch.autograd.grad(pooled.sum(), [x, *pool.parameters()])
    assert all(each.isfinite().all() for each in gradients)


def test_directions_merge_by_concat_sum_or_mean():
    def build(merge):
        return Stack("lstm", 5, 13, bidirectional=True, merge=merge, backend="eager")

    x = sequence(4, 2, 5)
    for merge, share in [("sum", 1), ("mean", 0.5)]:
        both, merged = copies(build, ("concat", merge))
        assert (both.output_size, merged.output_size) == (26, 13)
        assert_near(merged(x)[0], share * sum(both(x)[0].chunk(2, 2)))


def test_record_gives_the_gates_behind_the_output():
    layer, x = LSTM(5, 13, bidirectional=True), padded_with_nan(sequence(7, 4, 5))
    gates, outputs = layer.record(x, lengths=LENGTHS), layer(x, lengths=LENGTHS)[0]
    rebuilt = [gates[f"output{way}"] * gates[f"cell{way}"].tanh() for way in ("", "_reverse")]
    assert_near(torch.cat(rebuilt, 2), outputs)
    stacked = Stack("gru", 5, (3, 2), batch_first=True).record(torch.zeros(4, 7, 5))
    assert (stacked["reset_l0"].shape, stacked["update_l1"].shape) == ((7, 4, 3), (7, 4, 2))


@pytest.mark.parametrize("build", [partial(LSTM, 5, 13, 2), partial(Stack, "slstm", 5, (13, 4))])
def test_record_runs_on_the_kernel_with_the_loops_values_and_gradients(build, monkeypatch):
    fast, plain = copies(lambda backend: build(backend=backend), ("auto", "eager"))
    x, results = sequence(30, 4, 5), []
    for layer in (plain, fast, fast):
        values = list(layer.record(x, lengths=[30, 3, 0, 5]).values())
        results.append((values, torch.autograd.grad(sum(v.square().sum() for v in values), x)))
        monkeypatch.setattr("gatewise.scan.dispatch.run_loop", None)
    assert_near(results[1:], results[:1] * 2, 1e-4)


@pytest.mark.parametrize("batch_first", [False, True])
def test_single_steps_equal_the_whole_and_share_no_memory(batch_first):
    layer = Stack("event-lstm", 5, (13, 4), batch_first=batch_first)
    x, events, state, pieces = sequence(4, 4, 5), torch.rand(4, 4, 1), None, []
    for chunk, event in zip(
        *(each.split(1, int(batch_first)) for each in (x, events)), strict=True
    ):
        outputs, state = layer(chunk, state, extra=[event])
        pieces.append(outputs.clone())
        outputs.zero_()
    assert_near((torch.cat(pieces, int(batch_first)), state), layer(x, extra=[events]))
    with pytest.raises(GatewiseError, match="The state must be"):
        layer(chunk, map_state(lambda each: each[:1], state), extra=[event])
