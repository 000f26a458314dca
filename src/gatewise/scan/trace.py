"""Turn a scan's cell into a graph. This happens on every call, so a trace is never stale."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.errors import CompileError
from gatewise.graph import Node, Step, nodes
from gatewise.graph.step import choose
from gatewise.scan.call import Scan
from gatewise.scan.stock import StockCell
from gatewise.scan.tracer import Tracer
from gatewise.scan.values import Unsupported, Values


@dataclass(frozen=True)
class Trace:
    """A step, with the tensors for its operands.

    The step's inputs are the scan's, then its resets if it has any, then one for each of `draws`.
    """

    step: Step
    operands: tuple[Tensor, ...]
    draws: tuple[Callable[[], Tensor], ...] = ()

    def inputs(self, scan: Scan) -> list[Tensor]:
        """The step's inputs over time, each (time, batch, n)."""
        inputs = [each.float() for each in scan.inputs]
        if scan.resets is not None:
            inputs.append(scan.resets.unsqueeze(-1).float())
        if self.draws:
            # In the order that the loop draws them, so that a seed means the same to both.
            drawn = [[draw() for draw in self.draws] for _ in range(len(inputs[0]))]
            drawn = drawn[::-1] if scan.reverse else drawn
            inputs += [torch.stack(each).float() for each in zip(*drawn, strict=True)]
        return inputs


_STOCK_STEPS: dict[object, tuple[Step, list[int]]] = {}


def trace(scan: Scan) -> Trace:
    """Raises `CompileError` with the op and the line, if the cell cannot become a graph."""
    if any(each.dim() != 3 for each in scan.inputs) or any(each.dim() != 2 for each in scan.state):
        raise CompileError("only inputs and states of shape (batch, n) compile")
    if isinstance(scan.cell, torch.jit.ScriptModule):
        raise CompileError("TorchScript hides the cell's ops; pass the plain module")
    if isinstance(scan.cell, StockCell):
        return _trace_stock(scan, scan.cell)
    attributes = _Attributes(scan.cell)
    try:
        first, saw_strangers = _trace_once(scan)
        if saw_strangers or attributes.changed():
            # A cache fills once. A counter, or code that torch cannot see, shows on a second step.
            settled = _Attributes(scan.cell)
            second, _ = _trace_once(replace(scan, inputs=tuple(map(_unlike, scan.inputs))), _unlike)
            if name := settled.changed():
                raise CompileError(f"the cell changes its attribute `{name}` at every step")
            if first.step != second.step or not all(map(_same, first.operands, second.operands)):
                raise CompileError(
                    "the cell computes something outside torch's view (TorchScript, NumPy or "
                    "an extension), or treats its first call differently"
                )
    except Exception:
        attributes.restore()
        raise
    return first


def _trace_stock(scan: Scan, cell: StockCell) -> Trace:
    shapes = [None if weight is None else weight.shape for weight in cell.weights]
    key = (cell.mode, *shapes, scan.resets is None)
    if key not in _STOCK_STEPS:
        # Stand-ins, since the real weights may be tied to each other or of another type.
        blanks = tuple(None if shape is None else torch.zeros(shape) for shape in shapes)
        found, _ = _trace_once(replace(scan, cell=StockCell(cell.mode, blanks)))
        position = {id(blank): index for index, blank in enumerate(blanks)}
        _STOCK_STEPS[key] = found.step, [position[id(each)] for each in found.operands]
    step, order = _STOCK_STEPS[key]
    weights: tuple[Any, ...] = cell.weights
    return Trace(step, tuple([weights[index] for index in order]))


def _unlike(tensor: Tensor) -> Tensor:
    return torch.randn(tensor.shape, generator=torch.Generator().manual_seed(tensor.numel()))


def _trace_once(scan: Scan, vary: Callable[[Tensor], Tensor] = Tensor.detach) -> tuple[Trace, bool]:
    generator = torch.get_rng_state()
    found, saw_strangers, temporaries = _follow_step(scan, vary)
    if not torch.equal(generator, torch.get_rng_state()):
        torch.set_rng_state(generator)
        raise CompileError("the cell draws random numbers in a way that does not compile")
    if any(each() is not None for each in temporaries):
        raise CompileError("the cell or a hook keeps a tensor from each step; use `watch` for that")
    return found, saw_strangers


def _follow_step(
    scan: Scan, vary: Callable[[Tensor], Tensor]
) -> tuple[Trace, bool, list[weakref.ref[Tensor]]]:
    values = Values(scan.inputs[0].shape[1])
    tracer = Tracer(values)
    inputs = [values.new_input(each.shape[2]) for each in scan.inputs]
    states = [nodes.leaf("state", index, each.shape[1]) for index, each in enumerate(scan.state)]
    reset = None if scan.resets is None else values.new_input(1)

    def stand_in(tensor: Tensor, node: Node) -> Tensor:
        # A copy, since the cell may change it in place. Asking for its gradient exposes any
        # custom autograd.Function.
        copy = tensor.detach().float().clone()
        copy = copy.requires_grad_().clone() if torch.is_grad_enabled() else copy
        return values.bind(copy, node, values.first_axis).tensor

    def follow(state: list[Node] | None) -> list[Node]:
        x, *extra = map(stand_in, (each[0] for each in scan.inputs), inputs)
        given = None if state is None else tuple(map(stand_in, map(vary, scan.state), state))
        with tracer:
            output, new_state = scan.step(x, given, *extra)
        return [_result(tracer, each) for each in (output, *new_state)]

    if reset is None:
        results = follow(states)
    else:
        results = follow([nodes.where(reset, float(scan.has_own_start), each) for each in states])
        if scan.has_own_start:
            results = [choose(reset, *pair) for pair in zip(follow(None), results, strict=True)]
    output, *new_states = results
    step = Step(
        tuple(values.inputs), tuple(states), tuple(values.operands), output, tuple(new_states)
    )
    found = Trace(step, tuple(values.operands.values()), tuple(values.draws))
    temporaries = [weakref.ref(each.tensor) for each in values.traced.values()]
    return found, bool(tracer.strangers), temporaries


def _result(tracer: Tracer, tensor: Tensor) -> Node:
    values = tracer.values
    try:
        traced = tracer.find(tensor)
    except Unsupported as reason:
        raise CompileError(f"the cell's result cannot be compiled: {reason}") from None
    shaped = tensor.dim() == 2 and len(tensor) == values.rows and tensor.dtype is torch.float32
    if not shaped or (traced and traced.axis != values.first_axis):
        raise CompileError("only float32 results of shape (batch, n) compile")
    return traced.node if traced else values.constant(tensor, values.first_axis)


def _same(a: object, b: object) -> bool:
    if a is b:
        return True
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.shape == b.shape and bool(torch.isclose(a, b, 0, 0, equal_nan=True).all())
    return isinstance(a, int | float | str | torch.Size | torch.device) and a == b


class _Attributes:
    """What a cell holds, to learn whether a step changes it, and to undo that."""

    def __init__(self, cell: object) -> None:
        modules = cell.modules() if isinstance(cell, nn.Module) else ()
        holders = [vars(module) for module in modules]
        holders += [each for own in holders for each in own.values() if type(each) in (dict, list)]
        self.copies = [(holder, holder.copy()) for holder in holders]

    def changed(self) -> str | None:
        """The name of an attribute that has changed."""
        for holder, copy in self.copies:
            now, then = (
                each if type(each) is dict else dict(enumerate(each)) for each in (holder, copy)
            )
            if len(now) != len(then) or not all(map(_same, now.values(), then.values())):
                different = (key for key in now if not _same(now[key], then.get(key, self)))
                return str(self._name_of(holder) or next(different, ""))
        return None

    def _name_of(self, holder: object) -> str | None:
        owners = (own for own, _ in self.copies if type(own) is dict)
        return next((key for own in owners for key, each in own.items() if each is holder), None)

    def restore(self) -> None:
        if self.changed() is not None:
            for holder, copy in self.copies:
                holder.clear()
                holder.update(copy) if type(holder) is dict else holder.extend(copy)
