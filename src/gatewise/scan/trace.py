"""Turn a scan's cell into a graph. A user's cell is traced on every call, so it is never stale."""

import weakref
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from gatewise.errors import CompileError, GatewiseError
from gatewise.graph import Node, Step, nodes
from gatewise.graph.padding import padded_step
from gatewise.graph.step import choose
from gatewise.scan.attributes import sealed_contents
from gatewise.scan.call import Scan
from gatewise.scan.complex_rules import Pair, pair
from gatewise.scan.draws import Draws, random_inputs
from gatewise.scan.forms import Form
from gatewise.scan.python_state import PythonState, same
from gatewise.scan.random_state import PrivateDraws
from gatewise.scan.stock import StockCell
from gatewise.scan.tracer import Tracer
from gatewise.scan.values import Unsupported, Values

KEEPS_TENSORS = "the cell or a hook keeps a tensor from each step; try `watch`"
EXACT_IN_FLOAT32 = (torch.float32, torch.bfloat16, torch.float16, torch.bool)


@dataclass(slots=True)
class Trace:
    """A step, with the tensors for its operands.

    The step's inputs are the scan's, then its resets if it has any, then the random ones.
    """

    step: Step
    operands: tuple[Tensor, ...]
    # What the cell draws when it is given a state, and when it is given None.
    draws: tuple[Draws, Draws] | None = None
    # Of the output and of each state. There are none if all are real and (batch, n).
    forms: tuple[Form, ...] = ()
    # The lengths of the context's axes that were rounded up, so that the step serves others too.
    padded: tuple[int, ...] = ()

    def inputs(self, scan: Scan) -> list[Tensor]:
        """The step's inputs over time, each (time, batch, n)."""
        inputs = [each if each.dtype is torch.float32 else each.float() for each in scan.inputs]
        inputs = [each if each.dim() == 3 else each.flatten(2) for each in inputs]
        if scan.resets is not None:
            inputs.append(scan.resets.unsqueeze(-1).float())
        if self.draws:
            widths = [each.width for each in self.step.inputs[len(inputs) :]]
            inputs += random_inputs(scan, *self.draws, widths)
        return inputs


class _Effects(NamedTuple):
    """What a step did, beyond reading its parameters and plain numbers."""

    derived: bool  # had torch compute something from those alone
    saw_unknown: bool  # read a tensor of unknown origin
    kept: bool  # left one of its own tensors alive


class _Trial(PrivateDraws):
    """It also notices an op in place that the tracer does not see, as within TorchScript."""

    has_hidden_write = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable:
            # The tracer is off this stack while it runs an op that it has seen.
            modes = torch.overrides._get_current_function_mode_stack()
            self.has_hidden_write |= any(isinstance(each, Tracer) for each in modes)
        return super().__torch_dispatch__(func, types, args, kwargs)


_STOCK_STEPS: dict[object, tuple[Step, list[int]]] = {}
_SEALED: weakref.WeakKeyDictionary[Any, dict[object, tuple[list[object], Trace]]]
_SEALED = weakref.WeakKeyDictionary()
_CONFIRMED: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def trace(scan: Scan) -> Trace:
    """Raises `CompileError` with the op and the line, if the cell cannot become a graph."""
    if isinstance(scan.cell, StockCell):
        return _trace_stock(scan, scan.cell)
    for each in (*scan.inputs, *(s for s in scan.state if s.dtype is not torch.complex64)):
        if each.dtype not in EXACT_IN_FLOAT32:
            raise CompileError(f"kernels compute in float32, and the cell is given {each.dtype}")
    if isinstance(scan.cell, torch.jit.ScriptModule):
        raise CompileError("TorchScript hides the cell's ops; pass the plain module")
    if scan.context:
        return _trace_with_context(scan)
    if (contents := sealed_contents(scan.cell)) is None:
        return _trace_afresh(scan)[0]
    sizes = [*(each.shape[2:] for each in scan.inputs), *map(Form.of, scan.state)]
    key = (*sizes, scan.resets is None, scan.has_own_start, torch.is_inference_mode_enabled())
    known = _SEALED.setdefault(scan.cell, {})
    before, found = known.get(key, ([], None))
    if found is None or len(before) != len(contents) or not all(map(is_, before, contents)):
        found, effects = _trace_afresh(scan)
        if not any(effects):
            known[key] = contents, found
    return found


def _trace_with_context(scan: Scan) -> Trace:
    context = tuple(map(_with_own_rows, scan.readable_context()))
    found, _ = _trace_afresh(replace(scan, context=context))
    # Any axis may be the one that varies. A larger one, once padded, cannot pass for a smaller.
    sizes = {size for each in scan.context for size in each.shape[1:] if size > 1}
    return reduce(_with_padding, sorted(sizes, reverse=True), found)


def _with_own_rows(tensor: Tensor) -> Tensor:
    """Rows that share memory are traced as one, which would get the gradient of them all."""
    return tensor.contiguous() if tensor.requires_grad and not tensor.stride(0) else tensor


def padded_length(length: int) -> int:
    """The next multiple of 8. From 64 on there are four lengths to an octave."""
    return length + -length % max(8, 2 ** (length - 1).bit_length() // 8)


def _with_padding(traced: Trace, length: int) -> Trace:
    """Round the context's axis of this length up, if that changes no result."""
    longer = padded_length(length)
    if (found := padded_step(traced.step, length, longer)) is None:
        return traced
    (step, strides), operands = found, []
    tensors = dict(zip(traced.step.operands, traced.operands, strict=True))
    for operand, stride in strides.items():
        tensor = tensors[operand]
        if stride and longer > length:
            places = tensor.unflatten(-1, (-1, length, stride))
            last = places[..., -1:, :].detach().expand(*places.shape[:-2], longer - length, stride)
            tensor = torch.cat([places, last], dim=-2).flatten(-3)
        operands.append(tensor)
    operands.append((torch.arange(longer, device="cpu") < length).float())
    return replace(traced, step=step, operands=tuple(operands), padded=(*traced.padded, length))


def _trace_afresh(scan: Scan) -> tuple[Trace, _Effects]:
    """A refusal leaves the cell as it was, so that the loop starts from the right place."""
    owner = scan.cell if isinstance(scan.cell, nn.Module) else scan.layer
    # The tracer notices each op that it can see. Watching for others slows every op.
    trusted = owner in _CONFIRMED
    before, trial = PythonState(owner, copies_tensors=not trusted), _Trial()
    if trusted and before.reaches_torchscript:
        trusted, before = False, PythonState(owner)
    if before.obstacle:
        raise CompileError(before.obstacle)
    if before.seeds_torch:
        raise CompileError("the cell seeds torch's random numbers")
    try:
        with nullcontext() if trusted else trial, before.watching_imports():
            first, effects = _trace_once(scan)
        if effects.saw_unknown or not trusted or before.changed():
            _confirm(scan, owner, first, trial, trusted)
        if effects.kept:
            raise CompileError(KEEPS_TENSORS)
    except Exception as error:
        before.restore()
        if isinstance(error, GatewiseError):
            raise
        raise CompileError(f"tracing it raised {type(error).__name__}: {error}") from error
    return first, effects


def _confirm(scan: Scan, owner: nn.Module, first: Trace, trial: _Trial, trusted: bool) -> None:
    """A cache fills once. A counter, or code that torch cannot see, shows on a second step."""
    _CONFIRMED.discard(owner)
    settled = PythonState(owner, copies_tensors=not trusted)
    inputs = tuple(_unlike(each[:1]) for each in scan.inputs)
    other = replace(scan, inputs=inputs, state=tuple(map(_unlike, scan.state)))
    # With its own start a cell runs twice in a trace, which would hide a flag that alternates.
    runs_twice = scan.has_own_start and scan.resets is not None
    for each in (replace(other, resets=None), other) if runs_twice else (other,):
        with trial:
            second, effects = _trace_once(each)
        if trial.drawn:
            raise CompileError("the cell draws random numbers in a way that does not compile")
        if name := settled.changed():
            changes = f"the cell changes the variable or attribute `{name}` at every step"
            raise CompileError(KEEPS_TENSORS if effects.kept else changes)
    agree = first.step == second.step and all(map(same, first.operands, second.operands))
    if trial.has_hidden_write or not agree:
        raise CompileError(
            "the cell computes something outside torch's view (TorchScript, NumPy or an "
            "extension), or treats its first call differently"
        )
    _CONFIRMED.add(owner)


def _trace_stock(scan: Scan, cell: StockCell) -> Trace:
    weights: tuple[Any, ...] = cell.weights
    shapes = [None if weight is None else weight.shape for weight in weights]
    key = (type(cell), cell.mode, *shapes, len(scan.inputs), scan.resets is None)
    if (known := _STOCK_STEPS.get(key)) is None:
        # Stand-ins, since the real weights may be tied to each other or of another type.
        zeros = partial(torch.zeros, dtype=torch.float32, device=scan.inputs[0].device)
        blanks = tuple(None if shape is None else zeros(shape) for shape in shapes)
        # Two rows give the same graph as any number, and are too few to wake torch's threads.
        inputs = tuple(each[:, :2] for each in scan.inputs)
        state = tuple(each[:2] for each in scan.state)
        small = replace(scan, cell=replace(cell, weights=blanks), inputs=inputs, state=state)
        found, _ = _trace_once(small)
        position = {id(blank): index for index, blank in enumerate(blanks)}
        known = _STOCK_STEPS[key] = found.step, [position[id(each)] for each in found.operands]
    step, order = known
    return Trace(step, tuple([weights[index] for index in order]))


def _unlike(tensor: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(tensor.numel())
    numbers = torch.randn(tensor.shape, generator=generator, device="cpu").to(tensor.device)
    if tensor.is_complex():
        return torch.complex(numbers, numbers.flip(0))
    return numbers > 0 if tensor.dtype is torch.bool else numbers


def _trace_once(scan: Scan) -> tuple[Trace, _Effects]:
    # `torch.utils.checkpoint` counts saved tensors, and a later call may trace less.
    with saved_tensors_hooks(Tensor.detach, lambda saved: saved):
        found, effects, temporaries = _follow_step(scan)
    return found, effects._replace(kept=any(each() is not None for each in temporaries))


def _follow_step(scan: Scan) -> tuple[Trace, _Effects, list[weakref.ref[Tensor]]]:
    values = Values(scan.inputs[0].shape[1])
    tracer = Tracer(values, scan.context)
    inputs = [values.new_input(each.shape[2:].numel()) for each in scan.inputs]
    forms = [Form.of(each) for each in scan.state]
    states = [nodes.leaf("state", index, form.width) for index, form in enumerate(forms)]
    reset = None if scan.resets is None else values.new_input(1)
    stand_in = partial(_stand_in, tracer)

    def follow(state: list[Node] | None) -> list[Tensor]:
        x, *extra = map(stand_in, (each[0] for each in scan.inputs), inputs)
        given = None if state is None else tuple(map(stand_in, scan.state, state))
        with tracer:
            output, new_state = scan.step(x, given, *extra)
        if tracer.refusal:
            raise CompileError(tracer.refusal)
        return [output, *new_state]

    start = float(scan.has_own_start)
    later = follow([each if reset is None else nodes.where(reset, start, each) for each in states])
    pairs = list(zip(scan.state, later[1:], strict=True))
    if any(new.is_complex() and not old.is_complex() for old, new in pairs):
        # Real zeros have become complex, as they will be at every later step.
        state = tuple(old.to(new.dtype) if new.is_complex() else old for old, new in pairs)
        return _follow_step(replace(scan, state=state))
    if forms != [Form.of(each) for each in later[1:]]:
        raise CompileError("the cell is given a complex state, and returns a real one")
    forms.insert(0, Form.of(later[0]))
    results = list(map(partial(_result, tracer), later, forms))
    later_draws = values.draws
    if reset is not None and scan.has_own_start:
        values.draws = {}
        first = map(partial(_result, tracer), follow(None), forms)
        results = [choose(reset, *both) for both in zip(first, results, strict=True)]
    output, *new_states = results
    step = Step(
        tuple(values.inputs), tuple(states), tuple(values.operands), output, tuple(new_states)
    )
    kept_forms = () if all(form.is_flat for form in forms) else tuple(forms)
    draws = (later_draws, values.draws) if values.noises else None
    found = Trace(step, tuple(values.operands.values()), draws, kept_forms)
    made = [each.tensor for each in values.traced.values()]
    made += [tensor for tensor, _ in tracer.complex.pairs.values()]
    effects = _Effects(bool(tracer.derived), tracer.saw_unknown, kept=False)
    return found, effects, list(map(weakref.ref, made))


def _stand_in(tracer: Tracer, tensor: Tensor, node: Node) -> Tensor:
    """A copy, which the cell may change. Asking for its gradient exposes an autograd.Function."""
    values = tracer.values
    if tensor.dtype is torch.bool:
        return values.bind(tensor.clone(), node, values.first_axis).tensor
    if tensor.is_complex():
        half = node.width // 2
        re = _stand_in(tracer, tensor.real, nodes.columns(node, 0, half))
        im = _stand_in(tracer, tensor.imag, nodes.columns(node, half, node.width))
        return tracer.complex.bind(torch.complex(re, im), Pair(re, im))
    copy = tensor.detach().float().clone(memory_format=torch.contiguous_format)
    copy = copy.requires_grad_().clone() if torch.is_grad_enabled() else copy
    return values.bind(copy, node, values.first_axis).tensor


def _result(tracer: Tracer, tensor: Tensor, form: Form) -> Node:
    try:
        if not form.is_complex:
            return _real_result(tracer, tensor)
        with tracer:
            parts = pair(tracer.complex.parts(tensor)).filled()
        return nodes.cat([_real_result(tracer, parts.re), _real_result(tracer, parts.im)])
    except Unsupported as reason:
        raise CompileError(f"the cell's result cannot be compiled: {reason}") from None


def _real_result(tracer: Tracer, tensor: Tensor) -> Node:
    values, traced = tracer.values, tracer.find(tensor)
    shaped = tensor.shape[:1] == (values.rows,) and tensor.dtype is torch.float32
    if not shaped or (traced and traced.axis != values.first_axis):
        raise CompileError("only float32 results with the batch first compile")
    return traced.node if traced else values.constant(tensor, values.first_axis)
