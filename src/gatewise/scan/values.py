"""Which graph value stands behind each tensor of a step, and what the graph takes from outside."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from gatewise.arrays import Floats
from gatewise.errors import CompileError
from gatewise.graph import Node, nodes
from gatewise.scan.draws import Draws
from gatewise.scan.python_state import same

Rule = TypeVar("Rule")


class Unsupported(Exception):
    """Why an op cannot be compiled. The tracer adds the op's name and the line that called it."""


MIXES_ROWS = "it mixes the rows of the batch"
OWN_GRADIENT = "its argument has a gradient of its own, as from a custom autograd.Function"


def call_rule(rule: Callable[..., Any], args: Iterable[Any], options: dict[str, Any]) -> Any:
    try:
        return rule(*args, **options)
    except (TypeError, ValueError) as error:
        if isinstance(error, CompileError):
            raise
        raise Unsupported("the compiler has no rule for these arguments") from error


def by_name(table: dict[str, Rule]) -> dict[str, Rule]:
    """Each key of a table of rules lists all of an op's names."""
    return {name: rule for names, rule in table.items() for name in names.split()}


def memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


@dataclass
class Traced:
    """A tensor that depends on the step's input or state.

    `node` holds one row's numbers, in the tensor's own order. Along the batch `axis` each row has
    one place, or several in turn, as in (batch * heads, n). A batch of one has no axis, since the
    whole tensor is the row.
    """

    tensor: Tensor
    node: Node
    axis: int | None
    # Made with gradients off. If it later needs one, a custom autograd.Function made it.
    unrecorded: bool = False
    overwritten: bool = False

    @property
    def row_shape(self) -> list[int]:
        return row_shape(self.tensor, self.axis, self.tensor.numel() // self.node.width)


def row_shape(tensor: Tensor, axis: int | None, rows: int) -> list[int]:
    return [size // rows if dim == axis else size for dim, size in enumerate(tensor.shape)]


class Values:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.first_axis = 0 if rows > 1 else None
        self.traced: dict[int, Traced] = {}
        self.inputs: list[Node] = []
        self.operands: dict[Node, Tensor] = {}
        # Each random input, after the call that makes it; and those of this version of the step.
        self.noises: list[tuple[object, Callable[[], Tensor], Node]] = []
        self.draws: Draws = {}
        self.sources: dict[tuple[int, str, int | None], tuple[Tensor, Node]] = {}
        # The operands that are plain numbers, and a count of all else that rules have asked for.
        self.numbers: list[float] = []
        self.other_needs = 0

    def bind(self, tensor: Tensor, node: Node, axis: int | None) -> Traced:
        if tensor.dtype not in (torch.float32, torch.bool):
            raise Unsupported(f"it gives {tensor.dtype}, and kernels compute in float32")
        if node.width * self.rows != tensor.numel():
            raise Unsupported(MIXES_ROWS)
        traced = self.traced[id(tensor)] = Traced(tensor, node, axis)
        return traced

    def find(self, tensor: object) -> Traced | None:
        traced = self.traced.get(id(tensor))
        if traced is not None:
            if traced.overwritten:
                raise Unsupported(
                    "it uses a tensor that was changed in place out of autograd's sight"
                )
            if traced.unrecorded and traced.tensor.requires_grad:
                raise Unsupported(OWN_GRADIENT)
        return traced

    def new_input(self, width: int) -> Node:
        self.inputs.append(nodes.leaf("input", len(self.inputs), width))
        return self.inputs[-1]

    def noise(self, call: object, draw: Callable[[], Tensor], width: int) -> Node:
        """A random input. Two versions of the step share them for as long as their calls agree."""
        self.other_needs += 1
        number = len(self.draws)
        has_agreed = number < len(self.noises) and list(self.draws) == list(range(number))
        if not (has_agreed and same(self.noises[number][0], call)):
            number = len(self.noises)
            self.noises.append((call, draw, self.new_input(width)))
        _, self.draws[number], node = self.noises[number]
        return node

    def matrix(self, weight: Tensor) -> Node:
        if id(weight) in self.traced:
            raise Unsupported("both factors depend on the input or the state")
        return self._operand(weight, "matrix", weight)

    def constant(self, tensor: Tensor, axis: int | None) -> Node:
        """A tensor that is the same at every step. If it has a batch, that is at `axis`."""
        if axis is None:
            return self._operand(
                tensor, "vector", tensor if tensor.dim() == 1 else tensor.flatten()
            )
        by_row = tensor.unflatten(axis, (self.rows, -1)).movedim(axis, 0)
        if by_row.stride(0) == 0 or not (tensor.requires_grad or (by_row != by_row[0]).any()):
            first = by_row[0].flatten()
            if not tensor.requires_grad and not first.any():
                return nodes.const(0, len(first))
            return self._operand(tensor, "vector", first, axis)
        return self._operand(tensor, "row", by_row.reshape(self.rows, -1), axis)

    def number(self, value: float) -> Node:
        """Round numbers go into the code. Others may be annealed, so they are passed in."""
        if not math.isfinite(value) or (abs(value) <= 8 and 2 * value == int(2 * value)):
            return nodes.const(value)
        node = nodes.leaf("vector", len(self.operands), 1)
        self.operands[node] = torch.tensor([value], dtype=torch.float32)
        self.numbers.append(value)
        return node

    def fixed_numbers(self, node: Node) -> Floats | None:
        """Those of an operand that all rows share, and that wants no gradient."""
        self.other_needs += 1
        tensor = self.operands[node] if node.op == "vector" else None
        return None if tensor is None or tensor.requires_grad else tensor.numpy(force=True)

    def _operand(self, source: Tensor, kind: str, value: Tensor, axis: int | None = None) -> Node:
        self.other_needs += 1
        if (key := (id(source), kind, axis)) not in self.sources:
            index = len(self.operands)
            if kind == "matrix":
                node = nodes.matrix(index, *value.shape)
            else:
                node = nodes.leaf(kind, index, value.shape[-1])
            self.operands[node] = value if value.dtype is torch.float32 else value.float()
            self.sources[key] = source, node
        return self.sources[key][1]
