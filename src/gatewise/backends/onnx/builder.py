"""Write ONNX nodes one call at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

# Old enough for runtimes from 2022 on, and within the range that TensorRT parses.
# A network gets a later one only if it has an op that needs it.
OPSET = 17


@dataclass
class Builder:
    """A list of nodes. Values are names, and constants belong to the outermost graph."""

    prefix: str
    opset: int = OPSET
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    _known: dict[tuple[Any, ...], str] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)

    def inner(self) -> "Builder":
        """A builder for the body of a node. It can read every value of this one."""
        return replace(self, nodes=[])

    def name(self, stem: str) -> str:
        return f"{self.prefix}/{stem}_{next(self._numbers)}"

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.op_with(1, kind, *inputs, **attributes)[0]

    def op_with(self, outputs: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        names = [self.name(kind) for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, name=names[0], **attributes))
        return names

    def bind(self, name: str, value: str) -> str:
        """Give a value a name that other nodes already read."""
        self.nodes.append(helper.make_node("Identity", [value], [name], name=self.name("Identity")))
        return name

    def constant(self, values: NDArray[Any], layer: str = "") -> str:
        """Equal constants are stored once. A weight's name is its layer's, a dot, and a word."""
        key = (layer, values.dtype, values.shape, values.tobytes())
        if key not in self._known:
            name = f"{layer}.weight_{next(self._numbers)}" if layer else self.name("constant")
            self.constants.append(numpy_helper.from_array(values, name))
            self._known[key] = name
        return self._known[key]

    def floats(self, values: ArrayLike) -> str:
        return self.constant(np.asarray(values, np.float32))

    def integers(self, values: ArrayLike) -> str:
        return self.constant(np.asarray(values, np.int64))

    def cast(self, value: str, dtype: type) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def slice(self, value: str, start: int, stop: int, axis: int) -> str:
        return self.op("Slice", value, *(self.integers([n]) for n in (start, stop, axis)))

    def unsqueeze(self, value: str, *axes: int) -> str:
        return self.op("Unsqueeze", value, self.integers(axes))

    def squeeze(self, value: str, *axes: int) -> str:
        return self.op("Squeeze", value, self.integers(axes))

    def row_maximum(self, value: str, keepdims: int = 1) -> str:
        """Along the last axis. From opset 18, the axes are an input."""
        if self.opset < 18:
            return self.op("ReduceMax", value, axes=[-1], keepdims=keepdims)
        return self.op("ReduceMax", value, self.integers([-1]), keepdims=keepdims)

    def inline(self, graph: onnx.GraphProto, inputs: dict[str, str], layer: str) -> list[str]:
        """Copy a whole graph here, as part of `layer`. Returns its outputs."""
        prefix = self.name("inlined") + "/"
        graph = onnx.compose.add_prefix_graph(graph, prefix)
        names = {prefix + name: value for name, value in inputs.items()} | {
            each.name: self.constant(numpy_helper.to_array(each), layer)
            for each in graph.initializer
        }
        for node in walk_nodes(graph.node):
            node.input[:] = [names.get(name, name) for name in node.input]
        self.nodes += graph.node
        return [names.get(each.name, each.name) for each in graph.output]


def typed(
    name: str, kind: int = onnx.TensorProto.FLOAT, shape: Sequence[int | None] | None = None
) -> onnx.ValueInfoProto:
    """An input or an output of a body, of any shape unless one is given."""
    return helper.make_tensor_value_info(name, kind, shape)


def opset_of(model: onnx.ModelProto) -> int:
    return next(each.version for each in model.opset_import if not each.domain)


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def walk_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Every node, with those inside the bodies of others."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from walk_nodes(body.node)


def replace_all(repeated: Any, items: Sequence[Any]) -> None:
    """Protobuf has no assignment to a repeated field."""
    del repeated[:]
    repeated.extend(items)


def prune(graph: onnx.GraphProto) -> None:
    """Drop the nodes and constants that no output depends on."""
    needed, kept = {each.name for each in graph.output}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(name for each in walk_nodes([node]) for name in each.input if name)
    replace_all(graph.node, kept[::-1])
    replace_all(graph.initializer, [each for each in graph.initializer if each.name in needed])
