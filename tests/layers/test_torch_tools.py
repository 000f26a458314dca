"""Under "auto", torch's tracers, transforms and counters work as on torch's layer or a loop."""

import io
import warnings
from functools import partial

import onnxruntime
import pytest
import torch
from published import LiquidTimeConstant
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode
from twins import Formula, assert_near, assert_twins, sequence

import gatewise.nn
from gatewise.errors import GatewiseError
from gatewise.nn import GRU, LSTM, RNN, Recurrent, Stack, convert, revert
from gatewise.notes import collect
from gatewise.scan.state import flatten

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore::UserWarning",
    "error::gatewise.scan.FallbackWarning",
)
LAYERS = {
    "LSTM": lambda: LSTM(3, 6, bidirectional=True),
    "GRU": lambda: GRU(3, 6, 2),
    "stack": lambda: Stack("gru", 3, (6, 4)),
    "own start": lambda: Recurrent(LiquidTimeConstant(3, 6)),
}


class Model(nn.Module):
    def __init__(self, layer, *names):
        super().__init__()
        self.layer, self.names = layer, names

    def forward(self, x, lengths, resets):
        given = {"lengths": lengths, "resets": resets}
        outputs, state = self.layer(x.sin(), **{name: given[name] for name in self.names})
        return outputs.cos(), state


def batch(lengths, steps=3):
    resets = torch.rand(steps, len(lengths)) < 0.4
    return torch.randn(steps, len(lengths), 3), torch.tensor(lengths), resets


def through_onnx(model, example, **options):
    file, names = io.BytesIO(), ["x", "lengths", "resets"]
    torch.onnx.export(model, example, file, input_names=names, dynamo=False, **options)
    session = onnxruntime.InferenceSession(file.getvalue())

    def run(*inputs):
        feed = {each.name: inputs[names.index(each.name)].numpy() for each in session.get_inputs()}
        return [torch.from_numpy(each) for each in session.run(None, feed)]

    return run


def whole_graph(model, example):
    torch.compiler.reset()
    compiled = torch._dynamo.config.patch(allow_rnn=True)(
        torch.compile(model, fullgraph=True, backend="eager")
    )
    compiled(*example)
    return compiled


RECORDERS = {
    "jit.trace": torch.jit.trace,
    "onnx": through_onnx,
    "make_fx": lambda model, example: make_fx(model)(*example),
    "symbolic_trace": lambda model, example: torch.fx.symbolic_trace(model),
    "export": lambda model, example: torch.export.export(model, example).module(),
    "strict": lambda model, example: torch.export.export(model, example, strict=True).module(),
    "fullgraph": whole_graph,
}
MASKS = [(), ("lengths",), ("lengths", "resets")]


@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.parametrize(
    ("name", "masks"),
    [*(("LSTM", m) for m in MASKS), ("stack", MASKS[2]), *(("own start", m) for m in MASKS[1:])],
)
def test_a_recording_is_right_on_other_values(recorder, name, masks):
    model, example = Model(LAYERS[name](), *masks).eval(), batch([3, 3, 2, 3])
    if recorder == "make_fx":
        model(*example)
    shortest = int(name == "own start" and recorder in ("strict", "fullgraph"))
    if shortest and torch.__version__ < "2.13":  # it cannot probe the state within one graph
        model = Model(Recurrent(LiquidTimeConstant(3, 6), state_sizes=6), *masks).eval()
    recorded = RECORDERS[recorder](model, example)
    other = batch([1, shortest, 3, 2])
    assert_near(recorded(*other), model(*other))


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_traced_drop_in_takes_other_sizes(name):
    model, example = Model(LAYERS[name](), "lengths").eval(), batch([3, 1, 2])
    other, axes = batch([4, 0, 6, 1, 2], 7), {"x": {0: "time", 1: "rows"}, "lengths": {0: "rows"}}
    for traced in (
        torch.jit.trace(model, example),
        through_onnx(model, example, dynamic_axes=axes),
    ):
        assert_near(traced(*other), model(*other))


class Scriptable(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        first, state = self.layer(x)
        ends = lengths.clamp(min=1)
        packed, state = self.layer(pack_padded_sequence(x, ends, True, False), state)
        last, state = self.layer(x, state, lengths=lengths)
        return first, pad_packed_sequence(packed)[0], last, state, self.layer(x[0])[0]


@pytest.mark.parametrize(
    ("kind", "options"),
    [(LSTM, {"proj_size": 2}), (GRU, {"bidirectional": True}), (RNN, {"nonlinearity": "relu"})],
)
def test_jit_script_saves_a_model_and_leaves_the_original(kind, options):
    model, file = Scriptable(kind(3, 6, 2, batch_first=True, **options)), io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    file.seek(0)
    x, lengths = torch.randn(3, 5, 3), torch.tensor([2, 5, 0])
    assert_near(torch.jit.load(file)(x, lengths), model(x, lengths))
    assert type(model.layer) is kind


def test_jit_script_of_a_cells_loop_says_what_to_use():
    with pytest.raises(GatewiseError, match=r"torch\.export"):
        torch.jit.script(Model(LAYERS["stack"]()))


@pytest.mark.parametrize("name", LAYERS)
def test_vmap_grad_and_jvp(name):
    model = Model(LAYERS[name](), "lengths", "resets")
    batches, weights = [batch([3, 0]), batch([1, 2])], dict(model.named_parameters())

    def loss(weights, *inputs):
        results = flatten(torch.func.functional_call(model, weights, inputs))
        return sum(each.square().sum() for each in results)

    stacked = map(torch.stack, zip(*batches, strict=True))
    found = torch.vmap(torch.func.grad(loss), (None, 0, 0, 0))(weights, *stacked)
    for number, inputs in enumerate(batches):
        expected = torch.autograd.grad(loss(weights, *inputs), list(weights.values()))
        assert_near([each[number] for each in found.values()], expected, 1e-4)

    x, tangent = sequence(3, 2, 3), torch.randn(3, 2, 3)
    slope = torch.func.jvp(lambda x: model.layer(x)[0].sum(), (x,), (tangent,))[1]
    gradient = torch.autograd.grad(model.layer(x)[0].sum(), x)[0]
    assert_near(slope, (gradient * tangent).sum(), 1e-4)


def test_flops_are_counted_as_for_torchs_layer_or_the_loop():
    def flops(layer):
        with FlopCounterMode(display=False) as counter:
            layer(sequence(30, 4, 3))[0].sum().backward()
        return counter.get_total_flops()

    assert flops(GRU(3, 6)) == flops(nn.GRU(3, 6)) > 0
    assert flops(Stack("lstm", 3, 6)) == flops(Stack("lstm", 3, 6, backend="eager")) > 0


def test_torch_compile_keeps_the_kernel_unless_one_graph_is_required():
    graphs = []
    for name in ("LSTM", "stack"):
        torch.compiler.reset()
        model = Model(LAYERS[name](), "lengths")
        compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
        inputs = batch([30, 2], 30)
        assert torch.equal(compiled(*inputs)[0], model(*inputs)[0])
    assert all(len(each.graph.nodes) < 6 for each in graphs)


@pytest.mark.parametrize("steps", [3, 30])
def test_torchs_checkpoint_around_a_first_call(steps):
    for layer in (Stack("gru", 3, 6), Recurrent(Formula(lambda cell, z, h: z.tanh()))):
        x = sequence(steps, 2, 3)
        outputs = checkpoint(layer, x, use_reentrant=False)[0]
        assert_near(*(torch.autograd.grad(y.sum(), x) for y in (outputs, layer(x)[0])))


def test_a_default_device_keeps_the_kernel():
    with torch.device("cpu"):
        assert LSTM(3, 6, backend="fused")(sequence(3, 2, 3))[0].shape == (3, 2, 6)


def test_convert_and_revert_keep_parameters_hooks_and_sharing():
    shared, calls = nn.LSTM(3, 6), []
    normed = nn.utils.parametrizations.weight_norm(nn.GRU(3, 6), "weight_hh_l0")
    model, x = nn.ModuleList([shared, nn.ModuleList([shared]), normed]).eval(), sequence(9, 2, 3)
    handle = shared.register_forward_hook(lambda module, args, result: calls.append(module))
    before, expected = list(model.parameters()), (shared(x), normed(x))
    for swap, package in [(convert, gatewise.nn), (revert, nn)]:
        assert swap(model) is model
        assert type(model[0]) is package.LSTM
        assert type(model[2]).__base__ is package.GRU
        assert model[1][0] is model[0]
        assert not model[0].training
        assert list(map(id, model.parameters())) == list(map(id, before))
        assert_near((model[0](x), model[2](x)), expected)
        assert calls[-1] is model[0]
    handle.remove()
    assert not model[0]._forward_hooks
    assert_twins(convert(shared), shared, x)


def test_what_a_swap_leaves_behind_is_said():
    class Mine(nn.LSTM):
        pass

    with collect(pass_on=False) as notes:
        assert type(convert(Mine(3, 6))) is Mine
        convert(LSTM(3, 6))
        revert(GRU(3, 6, recurrent_dropout=0.1))
    assert ["Mine" in notes[0].text, "recurrent_dropout" in notes[1].text] == [True] * len(notes)


def test_a_reverted_model_is_quantised_as_torchs():
    theirs, example = Model(nn.LSTM(3, 6)), batch([3, 3])
    with warnings.catch_warnings(action="ignore"):
        expected = torch.ao.quantization.quantize_dynamic(theirs)
        found = torch.ao.quantization.quantize_dynamic(revert(convert(theirs)))
    assert type(found.layer) is type(expected.layer) is not nn.LSTM
    assert_near(found(*example), expected(*example), 0)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_opacus_treats_a_reverted_model_as_torchs(kind):
    validator = pytest.importorskip("opacus.validators").ModuleValidator
    theirs, example = Model(getattr(nn, kind)(3, 6)), batch([3, 3])
    expected, reverted = validator.fix(theirs), revert(convert(theirs))
    assert not validator.is_valid(reverted)
    found = validator.fix(reverted)
    assert type(found.layer) is type(expected.layer)
    assert_near(found(*example), expected(*example), 0)


def test_selective_checkpointing_around_a_call_that_probes_the_cell():
    layer, x = LAYERS["own start"](), sequence(3, 2, 3)
    contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    outputs = checkpoint(layer, x, use_reentrant=False, context_fn=contexts)[0]
    assert_near(*(torch.autograd.grad(y.sum(), x) for y in (outputs, layer(x)[0])))


def test_a_step_that_has_been_called_before_can_be_traced():
    layer, x, h = LAYERS["own start"](), torch.randn(1, 2, 3), torch.randn(2, 6)
    expected = layer(x, h)
    assert_near(torch.jit.trace(layer, (-x, -h))(x, h), expected)
