"""Find a guard that some input within given sizes would meet."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import product

import numpy as np
import onnx
from onnx import helper

from gatewise.backends.onnx.builder import bodies, prune, walk_nodes
from gatewise.errors import GatewiseError
from gatewise.exporting.guards import BRANCH, NUMBER
from gatewise.exporting.subject import Subject
from gatewise.runtime.session import Session

MOST_PAIRS = 2**20
READ_SIZES = ("Shape", "Size")
# For each op, the first of the inputs whose values decide the shape of its result.
SHAPED_FROM = dict.fromkeys(("NonZero", "Unique", "Range", "ConstantOfShape"), 0) | dict.fromkeys(
    ("Compress", "Slice", "Reshape", "Expand", "Tile", "TopK", "Pad", "Split", "Resize", "OneHot"),
    1,
)
Dimensions = list[int | str]


def guard_within_reach(
    model: onnx.ModelProto, subject: Subject, max_batch: int, max_length: int
) -> str | None:
    """Its name, if there is one."""
    if not (guards := _guards_in(model.graph)):
        return None
    has_two_axes = all(_is_known(_axes(each)) for each in model.graph.input)
    for guard, reads_only_sizes in guards.items():
        if not (reads_only_sizes and has_two_axes):
            return guard
    session, may_stop = Session(model.SerializeToString()), _quick_test(model)
    batches, lengths = range(1, max_batch + 1), range(1, max_length + 1)
    shapes: Iterable[tuple[int, int]] = product(batches, lengths)
    if may_stop is None or max_batch * max_length > MOST_PAIRS:
        shapes = [*product(batches, [1]), *product([1], lengths), (max_batch, max_length)]
    try:
        for shape in shapes:
            if may_stop is None or may_stop(*shape):
                session.run(subject.probe(*shape))
    except GatewiseError as error:
        for guard in guards:
            if guard in str(error):
                return guard
        raise
    return None


def _guards_in(graph: onnx.GraphProto) -> dict[str, bool]:
    """The name of each, and whether it depends on nothing but the inputs' sizes and weights."""
    guards, settled = {}, {"", *(each.name for each in graph.initializer)}
    shaped_by_values = set[str]()
    for node in walk_nodes(graph.node):
        if _is_guard(node):
            guards[node.name] = node.input[1] in settled
        shaping = node.input[SHAPED_FROM.get(node.op_type, len(node.input)) :]
        if shaped_by_values.intersection(node.input) or not settled.issuperset(shaping):
            inner = (each.name for body in bodies(node) for each in body.input)
            shaped_by_values.update(node.output, inner)
        elif node.op_type in READ_SIZES or (settled.issuperset(node.input) and not bodies(node)):
            settled.update(node.output)
    return guards


def _quick_test(model: onnx.ModelProto) -> Callable[[int, int], bool] | None:
    """Whether a guard may stop a batch size and length. It runs the guards without the network.

    There is no such test if ONNX cannot infer a shape that a guard reads.
    """
    known, blanks = _known_axes(model), dict[str, Dimensions | None]()
    nodes = [deepcopy(node) for node in walk_nodes(model.graph.node) if not bodies(node)]
    for node in nodes:
        if node.op_type in READ_SIZES:  # a blank input stands for the tensor
            axes, node.input[0] = known.get(node.input[0]), f"blank {len(blanks)}"
            blanks[node.input[0]] = axes
    outputs = [onnx.ValueInfoProto(name=node.output[0]) for node in nodes if _is_guard(node)]
    graph = helper.make_graph(nodes, "guards", [], outputs, model.graph.initializer)
    prune(graph)
    needed = {n.input[0]: blanks[n.input[0]] for n in graph.node if n.op_type in READ_SIZES}
    if None in needed.values():
        return None
    for name, axes in needed.items():
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, axes))
    alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    session = Session(alone.SerializeToString())

    def may_stop(batch: int, steps: int) -> bool:
        sizes: dict[int | str, int] = {"batch": batch, "steps": steps}
        shapes = {name: [int(sizes.get(n, n)) for n in axes or ()] for name, axes in needed.items()}
        try:
            session.run({name: np.empty(shape, bool) for name, shape in shapes.items()})
        except GatewiseError:
            return True
        return False

    return may_stop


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
    return {name: axes for name, axes in shaped.items() if _is_known(axes)}


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(body for node in walk_nodes(model.graph.node) for body in bodies(node))]


def _axes(value: onnx.ValueInfoProto) -> Dimensions:
    axes = value.type.tensor_type.shape.dim
    return [axis.dim_value if axis.HasField("dim_value") else axis.dim_param for axis in axes]


def _is_known(axes: Dimensions) -> bool:
    return all(isinstance(axis, int) or axis in ("batch", "steps") for axis in axes)


def _is_guard(node: onnx.NodeProto) -> bool:
    return BRANCH in node.name or NUMBER in node.name
