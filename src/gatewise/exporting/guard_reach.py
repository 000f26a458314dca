"""Prove that no input within given sizes meets a guard, by trying the guards at every size."""

from copy import deepcopy
from itertools import product

import numpy as np
import onnx
from onnx import helper

from gatewise.backends.onnx.builder import bodies, prune, walk_nodes
from gatewise.errors import GatewiseError
from gatewise.exporting.guards import BRANCH, NUMBER
from gatewise.runtime.session import Session

MOST_PAIRS = 2**20
Dimensions = list[int | str]


def guard_within_reach(model: onnx.ModelProto, max_batch: int, max_length: int) -> str | None:
    """The name of one that such an input meets, or of which that cannot be ruled out."""
    nodes = [node for node in walk_nodes(model.graph.node) if not bodies(node)]
    guards = {
        node.name: node.output[0] for node in nodes if BRANCH in node.name or NUMBER in node.name
    }
    if not guards:
        return None
    graph, blanks = _without_data(model, nodes)
    computed = {name for node in graph.node for name in node.output}
    for guard, output in guards.items():
        if output not in computed or max_batch * max_length > MOST_PAIRS:
            return guard
        graph.output.add(name=output)
    prune(graph)
    needed = {n: blanks[n] for node in graph.node for n in node.input if n in blanks}
    for name, axes in needed.items():
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, axes))
    alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    session = Session(alone.SerializeToString())
    for batch, steps in product(range(1, max_batch + 1), range(1, max_length + 1)):
        sizes: dict[int | str, int] = {"batch": batch, "steps": steps}
        shapes = {name: [int(sizes.get(n, n)) for n in axes] for name, axes in needed.items()}
        try:
            session.run({name: np.empty(shape, bool) for name, shape in shapes.items()})
        except GatewiseError as error:
            return next((guard for guard in guards if guard in str(error)), next(iter(guards)))
    return None


def _without_data(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto]
) -> tuple[onnx.GraphProto, dict[str, Dimensions]]:
    """The nodes that need only weights and known shapes, and the blank inputs that have those."""
    graph = helper.make_graph([], "guards", [], [], model.graph.initializer)
    known, blanks = _known_axes(model), {}
    settled = {"", *(each.name for each in graph.initializer)}
    for node in map(deepcopy, nodes):
        if node.op_type in ("Shape", "Size") and node.input[0] in known:
            blank = f"blank {node.input[0]}"
            blanks[blank], node.input[0] = known[node.input[0]], blank
            settled.add(blank)
        if settled.issuperset(node.input):
            graph.node.append(node)
            settled.update(node.output)
    return graph, blanks


def _known_axes(model: onnx.ModelProto) -> dict[str, Dimensions]:
    """Of each tensor whose shape follows from the batch size and the length."""
    model = deepcopy(model)
    # Only the inputs' labels are trusted: a step's "batch" may be the file's batch times heads.
    for number, graph in enumerate(_graphs(model)):
        for value in (*(graph.input if number else ()), *graph.value_info, *graph.output):
            for axis in value.type.tensor_type.shape.dim:
                axis.ClearField("dim_param")
    graphs = _graphs(onnx.shape_inference.infer_shapes(model, data_prop=True))
    values = (each for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output))
    shaped = {each.name: _axes(each) for each in values if each.type.tensor_type.HasField("shape")}
    return {name: axes for name, axes in shaped.items() if all(map(_is_known, axes))}


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(body for node in walk_nodes(model.graph.node) for body in bodies(node))]


def _axes(value: onnx.ValueInfoProto) -> Dimensions:
    axes = value.type.tensor_type.shape.dim
    return [axis.dim_value if axis.HasField("dim_value") else axis.dim_param for axis in axes]


def _is_known(axis: int | str) -> bool:
    return isinstance(axis, int) or axis in ("batch", "steps")
