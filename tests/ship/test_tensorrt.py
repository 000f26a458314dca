"""No test here has a GPU. The stand-in for TensorRT runs its "engine" in ONNX Runtime."""

import ctypes
import shlex
import sys
from types import SimpleNamespace as Namespace

import numpy as np
import onnx
import pytest
import torch
from ship_models import KINDS, assert_same_table, trained, with_future

import gatewise
from gatewise import GatewiseError
from gatewise.backends.onnx.builder import walk_nodes
from gatewise.backends.onnx.cells import COMPARISONS, DIRECT
from gatewise.cells import CELLS
from gatewise.cli import main
from gatewise.exporting import quantising, tensorrt
from gatewise.nn import LSTM, Recurrent, Stack
from gatewise.runtime.session import Session

# Some of the operators that docs/operators.md of onnx/onnx-tensorrt lists for TensorRT 10.15.
PARSED = set(
    """Abs Add And ArgMax Cast Ceil Clip Concat Constant ConstantOfShape Conv Cos CumSum Div Equal
    Erf Exp Expand Flatten Floor GRU Gather GatherElements Gemm Greater GreaterOrEqual Identity
    LSTM LayerNormalization Less LessOrEqual Log LogSoftmax MatMul Max Min Mod Mul Neg Not Or Pad
    Pow RNN Range Reciprocal ReduceMax ReduceMean ReduceSum Relu Reshape Scan Shape Sigmoid Sign
    Sin Slice Softmax Softplus Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where""".split()
)


def operators(path):
    return {node.domain + node.op_type for node in walk_nodes(onnx.load(path).graph.node)}


@pytest.mark.parametrize("kind", KINDS)
def test_models_use_only_operators_that_the_parser_lists(kind, exported):
    assert operators(exported(kind)) <= PARSED


def test_cells_use_only_operators_that_the_parser_lists(tmp_path):
    assert {*DIRECT.values(), *COMPARISONS.values()} <= PARSED
    for cell in CELLS:
        layer = Stack(cell, 3, 4, bidirectional=True, backend="eager")
        assert operators(gatewise.export(layer, tmp_path / "m.onnx", lengths=True).path) <= PARSED


class Fake:
    """TensorRT's module, builder, parser, configuration, profile, engine and context in one."""

    NetworkDefinitionCreationFlag = Namespace(STRONGLY_TYPED=1)
    MemoryPoolType, BuilderFlag = Namespace(WORKSPACE="workspace"), Namespace(TF32="TF32")
    Logger = type("Logger", (), {"WARNING": 2, "__init__": lambda self, level: None})

    def __init__(self):
        self.flags, self.pools, self.profile, self.bias = {"TF32"}, {}, {}, 0.0
        self.shapes, self.addresses = {}, {}
        self.clear_flag, self.set_memory_pool_limit = self.flags.remove, self.pools.__setitem__
        self.set_tensor_address = self.addresses.__setitem__

    def itself(self, *arguments):
        return self

    Builder = OnnxParser = Runtime = deserialize_cuda_engine = create_execution_context = itself
    create_builder_config = create_optimization_profile = add_optimization_profile = itself

    def create_network(self, flags):
        self.network_flags = flags

    def parse(self, graph):
        self.graph, self.session = graph, Session(graph)
        return True

    def set_shape(self, name, *shapes):
        self.profile[name] = shapes

    def build_serialized_network(self, network, config):
        return memoryview(b"plan")

    def set_input_shape(self, name, shape):
        smallest, _, largest = self.profile[name]
        self.shapes[name] = shape
        return (np.array(smallest) <= shape).all() and (np.array(largest) >= shape).all()

    def get_tensor_profile_shape(self, name, profile):
        return self.profile[name]

    def get_tensor_shape(self, name):
        blank = {each: np.zeros(shape) for each, shape in self.shapes.items()}
        return self.session.run(blank)[name].shape

    def execute_async_v3(self, stream):
        inputs = {}
        for each in onnx.load_from_string(self.graph).graph.input:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            array = inputs[each.name] = np.empty(self.shapes[each.name], dtype)
            ctypes.memmove(array.ctypes.data, self.addresses[each.name], array.nbytes)
        for name, array in self.session.run(inputs).items():
            array += self.bias
            ctypes.memmove(self.addresses[name], array.ctypes.data, array.nbytes)
        return True


@pytest.fixture
def fake(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorrt", Fake())
    monkeypatch.setattr(tensorrt, "DEVICE", "cpu")
    monkeypatch.setattr(quantising, "TIMING_ROUNDS", 1)
    return sys.modules["tensorrt"]


def test_an_engine_gets_a_workspace_a_profile_and_fp16_in_the_graph(fake, tmp_path):
    limits = {"workspace": 64, "max_batch": 4, "max_length": 100}
    result = gatewise.export(
        trained("life")[0], "m.onnx", tensorrt=True, precision="fp16", **limits
    )
    assert (tmp_path / "m.engine").read_bytes() == b"plan"
    assert 0 < result.engine_error < 2e-2
    assert (fake.pools, fake.flags, fake.network_flags) == ({"workspace": 64 << 20}, set(), 2)
    assert fake.profile["resets"] == ((1, 1), (4, 64), (4, 100))
    weights = onnx.load_from_string(fake.graph).graph.initializer
    assert onnx.TensorProto.FLOAT16 in {each.data_type for each in weights}
    assert operators("m.onnx") <= PARSED


def test_no_stock_node_takes_lengths_in_fp16(fake):
    gatewise.export(LSTM(3, 4), "m.onnx", lengths=True, tensorrt=True, precision="fp16")
    assert operators("m.onnx") & {"LSTM", "Scan"} == {"Scan"}


@pytest.mark.parametrize("kind", ["sites", "life"])
def test_an_engine_predicts_more_rows_than_its_profile_takes(kind, fake):
    model, data = trained(kind)
    gatewise.export(model, "m.onnx", tensorrt=True, max_batch=1)
    data = with_future(model, data)
    assert_same_table(tensorrt.load_engine("m.onnx").predict(data), model.predict(data))
    fake.bias = 1.0
    with pytest.raises(GatewiseError, match="built from another model"):
        tensorrt.load_engine("m.onnx")


def test_an_engine_that_differs_is_not_written(fake, tmp_path):
    fake.bias = 0.01
    with pytest.raises(GatewiseError, match="from TensorRT differs"):
        gatewise.export(LSTM(3, 4), "m.onnx", tensorrt=True)
    assert [each.name for each in tmp_path.iterdir()] == ["m.onnx"]


def test_a_file_with_a_guard_gets_no_engine(fake, tmp_path):
    class Cell(torch.nn.GRUCell):
        most_rows = None

        def forward(self, x, h):
            if x.shape[1] != 3:
                raise ValueError("The input must be 3 wide.")
            return super().forward(-x if self.most_rows and len(x) > self.most_rows else x, h)

    layer = Recurrent(Cell(3, 4), 4, backend="eager")
    assert gatewise.export(layer, "plain.onnx", tensorrt=True).engine_error < 1e-4
    layer.cell.most_rows = 64
    with pytest.raises(GatewiseError, match=r"no engine.*test_tensorrt.py, line \d+"):
        gatewise.export(layer, "m.onnx", tensorrt=True)
    assert [each.name for each in tmp_path.glob("m.*")] == ["m.onnx"]


def test_a_guard_that_no_size_in_the_profile_meets_is_no_obstacle(fake):
    class Scaled(torch.nn.Module):
        reads_values = False

        def forward(self, x):
            assert x.shape[1] != 40
            if self.reads_values and x.max() > 100:
                return -x
            return x / float(x.shape[2])

    def export(max_length):
        limits = {"max_batch": 8, "max_length": max_length}
        return gatewise.export(module, "m.onnx", probe=probe, tensorrt=True, **limits)

    def probe(rows, steps):
        return {"x": torch.randn(rows, steps, 3)}

    module = Scaled()
    assert export(39).engine_error < 1e-4
    with pytest.raises(GatewiseError, match=r"no engine.*--max-length"):
        export(50)
    module.reads_values = True
    with pytest.raises(GatewiseError, match="no engine"):
        export(39)


def test_an_engine_needs_every_shape_that_a_guard_reads_to_be_known(fake):
    class Cell(torch.nn.Module):
        state_sizes = ((2, 2),)

        def forward(self, x, h):
            assert x.shape[0] != 40
            return x + h.flatten(1), h.tanh() + x.view(-1, 2, 2)

    class Heads(torch.nn.Module):
        def __init__(self, heads):
            super().__init__()
            self.heads, self.layer = heads, Recurrent(Cell(), backend="eager")

        def forward(self, x):
            return self.layer(torch.cat([x] * self.heads, 1) if self.heads > 1 else x)[0]

    def probe(rows, steps):
        return {"x": torch.randn(steps, rows, 4)}

    limits = {"probe": probe, "tensorrt": True, "max_length": 50}
    assert gatewise.export(Heads(1), "m.onnx", max_batch=39, **limits).engine_error < 1e-4
    for heads, max_batch in ((1, 40), (2, 19)):
        with pytest.raises(GatewiseError, match=r"no engine.*test_tensorrt.py"):
            gatewise.export(Heads(heads), "m.onnx", max_batch=max_batch, **limits)


def test_without_tensorrt_it_says_what_to_install_and_what_to_run(fake, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    trained("runs")[0].save("m.gw")
    assert main(["export", "m.gw", "-o", "my model.onnx", "--tensorrt"]) == 1
    message = capsys.readouterr().err
    assert "pip install tensorrt" in message
    words = shlex.split(message.splitlines()[-1])
    assert words[:3] == ["trtexec", "--onnx=my model.onnx", "--saveEngine=my model.engine"]
    assert words[-1].startswith("--maxShapes=x:256x1024x2x")
    assert gatewise.runtime.load("my model.onnx").task == "classify"
    assert main(["export", "m.gw", "-o", "m.onnx", "--tensorrt", "--precision", "int8"]) == 1
    assert "Use --precision fp16" in capsys.readouterr().err


@pytest.mark.parametrize("pick", [lambda x: x[x > 100], lambda x: x[:, : (x > 100).sum()]])
def test_a_guard_on_a_size_that_values_decide_gets_no_engine(pick, fake):
    class Picking(torch.nn.Module):
        def forward(self, x):
            return -x if pick(x).shape[-1] > 0 else x.tanh()

    def probe(rows, steps):
        return {"x": torch.randn(rows, steps)}

    with pytest.raises(GatewiseError, match="no engine"):
        gatewise.export(Picking(), "m.onnx", probe=probe, tensorrt=True, max_batch=4, max_length=9)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_guard_that_only_a_batch_size_and_a_length_together_meet_gets_no_engine(copies, fake):
    class Joint(torch.nn.Module):
        def forward(self, x):
            y = torch.cat([x] * copies) if copies > 1 else x
            return -x if y.shape[0] * y.shape[1] == copies * 7 * 47 else 2 * x

    def probe(rows, steps):
        return {"x": torch.randn(rows, steps, 3)}

    with pytest.raises(GatewiseError, match="no engine"):
        gatewise.export(Joint(), "m.onnx", probe=probe, tensorrt=True, max_batch=8, max_length=50)
