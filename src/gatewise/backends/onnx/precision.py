"""Rewrite a model's matrices to 16 or 8 bits, in standard ONNX operators.

ONNX Runtime's own int8 LSTM scales a whole batch by one number, so that a row's result depends on
its batch mates. Here each row has its own scale, and a stream still equals the whole sequence.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gatewise.backends.onnx.builder import Builder, bodies, opset_of, prune, replace_all, walk_nodes
from gatewise.backends.onnx.cells import GATE_ORDER, Weights

# Below this many weights, integer arithmetic saves too little to be worth its extra error.
FEWEST_FOR_INTEGER_PRODUCTS = 2**19
# Activations get seven bits, as x86 without VNNI sums pairs of products in 16 and would saturate.
ACTIVATION_LIMIT, ACTIVATION_ZERO, WEIGHT_LIMIT = 63, 64, 127
LENGTHS_INPUT = 4  # of an LSTM, GRU or RNN node
LINEAR_GEMM = {"alpha": 1.0, "beta": 1.0, "transB": 1}


def weights_by_layer(model: onnx.ModelProto) -> dict[str, dict[str, Weights]]:
    """Each layer's float32 arrays. A weight's name is its layer's, a dot, and a word."""
    layers: defaultdict[str, dict[str, Weights]] = defaultdict(dict)
    for each in model.graph.initializer:
        if "." in each.name and each.data_type == onnx.TensorProto.FLOAT:
            layers[each.name.rpartition(".")[0]][each.name] = numpy_helper.to_array(each)
    return dict(layers)


def is_matrix(weight: Weights) -> bool:
    """Biases and gains stay in float32: they are few, and every output leans on them."""
    return weight.ndim >= 2 and min(weight.shape[-2:]) > 1


def is_large(weight: Weights) -> bool:
    return is_matrix(weight) and weight.size >= FEWEST_FOR_INTEGER_PRODUCTS


def lower(
    model: onnx.ModelProto, precision: str, layers: Collection[str]
) -> tuple[onnx.ModelProto, set[str]]:
    """A copy with the matrices of `layers` in `precision`, and the layers that compute in it.

    Any other layer only stores its weights so, and a runtime widens them when it loads the file.
    """
    by_layer = weights_by_layer(model)
    chosen = {
        name: w for layer in layers for name, w in by_layer.get(layer, {}).items() if is_matrix(w)
    }
    lowered = deepcopy(model)
    graph, builder = lowered.graph, Builder(precision, opset_of(model))
    transposed = {
        node.output[0]: node.input[0]
        for node in walk_nodes(graph.node)
        if node.op_type == "Transpose" and node.input[0] in chosen
    }
    rewriter = (_Half if precision == "fp16" else _Integer)(chosen, transposed)
    for name, weight in chosen.items():
        builder.bind(name, rewriter.store(builder, name, weight))
    rewriter.rewrite(builder, graph.node)
    replace_all(graph.node, builder.nodes)
    kept = [each for each in graph.initializer if each.name not in chosen]
    replace_all(graph.initializer, [*kept, *builder.constants])
    prune(graph)
    return lowered, {name.rpartition(".")[0] for name in rewriter.computed}


@dataclass
class _Rewriter(ABC):
    """`transposed` maps the name of a weight's transpose to the weight's."""

    weights: dict[str, Weights]
    transposed: dict[str, str]

    def __post_init__(self) -> None:
        self.computed: set[str] = set()

    @abstractmethod
    def store(self, b: Builder, name: str, weight: Weights) -> str:
        """Store a weight in fewer bits. Returns its value in float32."""

    @abstractmethod
    def compute(self, b: Builder, node: onnx.NodeProto, weight: str) -> list[str] | None:
        """The results of a node that multiplies by `weight`, or None to leave it in float32."""

    def rewrite(self, b: Builder, nodes: Sequence[onnx.NodeProto]) -> None:
        for node in nodes:
            for body in bodies(node):
                inner = b.inner()
                self.rewrite(inner, body.node)
                replace_all(body.node, inner.nodes)
            weight = self._factor(node)
            if weight is None or (results := self.compute(b, node, weight)) is None:
                b.nodes.append(node)
                continue
            self.computed.add(weight)
            for name, value in zip(node.output, results, strict=True):
                b.bind(name, value)

    def _factor(self, node: onnx.NodeProto) -> str | None:
        """The weight that `node` multiplies by, as a linear or a recurrent layer does."""
        if node.op_type == "MatMul":
            return self.transposed.get(node.input[1])
        if node.op_type in GATE_ORDER:
            return node.input[2] if node.input[2] in self.weights else None
        is_linear = node.op_type == "Gemm" and _attributes(node) == LINEAR_GEMM
        return node.input[1] if is_linear and node.input[1] in self.weights else None


class _Half(_Rewriter):
    """Products run in float16. Sums, masks and category codes between them stay in float32."""

    def store(self, b: Builder, name: str, weight: Weights) -> str:
        largest = np.finfo(np.float16).max  # an infinity would make NaN of a zero state
        return b.cast(b.constant(weight.clip(-largest, largest).astype(np.float16)), np.float32)

    def compute(self, b: Builder, node: onnx.NodeProto, weight: str) -> list[str]:
        inputs = [
            b.cast(name, np.float16) if name and place != LENGTHS_INPUT else name
            for place, name in enumerate(node.input)
        ]
        results = b.op_with(len(node.output), node.op_type, *inputs, **_attributes(node))
        return [b.cast(each, np.float32) for each in results]


class _Integer(_Rewriter):
    """Symmetric int8, with a scale for each row of a matrix: one output, or one embedding."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.factors: dict[str, tuple[str, str]] = {}

    def store(self, b: Builder, name: str, weight: Weights) -> str:
        largest = np.abs(weight).max(axis=-1, keepdims=True)
        scales = np.where(largest > 0, largest / WEIGHT_LIMIT, 1).astype(np.float32)
        codes, steps = b.constant(np.rint(weight / scales).astype(np.int8)), b.constant(scales)
        if weight.ndim == 2 and is_large(weight):
            self.factors[name] = b.op("Transpose", codes, perm=[1, 0]), b.squeeze(steps, 1)
        return b.op("Mul", b.cast(codes, np.float32), steps)

    def compute(self, b: Builder, node: onnx.NodeProto, weight: str) -> list[str] | None:
        if weight not in self.factors:
            return None
        (codes, scales), (x, _, *bias) = self.factors[weight], node.input
        largest = b.op("Max", b.row_maximum(b.op("Abs", x)), b.floats(1e-30))
        zero = b.constant(np.array(ACTIVATION_ZERO, np.uint8))
        step = b.floats(1 / ACTIVATION_LIMIT)
        rows = b.op("QuantizeLinear", b.op("Div", x, largest), step, zero)
        product = b.cast(b.op("MatMulInteger", rows, codes, zero), np.float32)
        result = b.op("Mul", b.op("Mul", product, scales), b.op("Mul", largest, step))
        return [b.op("Add", result, *bias) if bias else result]


def _attributes(node: onnx.NodeProto) -> dict[str, object]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
