"""Run scans so that every step's gates, and the gradient at every step's state, can be read."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from gatewise.errors import CompileError
from gatewise.scan import Outcome, Scan, run_loop, trace, watching
from gatewise.scan.arguments import copied, on_copies
from gatewise.scan.dispatch import obstacle
from gatewise.scan.fused import run_fused
from gatewise.scan.state import State

OUTPUT, CELL = "hidden", "cell"
# Below this many steps, the loop has finished before a kernel would have compiled.
FEWEST_STEPS_FOR_A_KERNEL = 1000

# A cell that is made of other cells or layers is still one track.
INSIDE_A_SCAN = ContextVar("inside_a_scan", default=False)


@dataclass(frozen=True)
class Piece:
    """One scan. Its taps are zeros added to h and c: their gradients are dL/dh and dL/dc."""

    scan: Scan
    values: dict[str, Tensor]
    taps: dict[str, Tensor]


@dataclass(eq=False)
class LayerPass:
    """One layer and direction along the sequences, however many calls the model made of it.

    Every tensor is (time, batch, n), and zero past a row's end.
    """

    name: str
    module: str
    pieces: list[Piece] = field(default_factory=list)

    @property
    def scan(self) -> Scan:
        return self.pieces[0].scan

    @property
    def rows(self) -> int:
        return self.scan.inputs[0].shape[1]

    @property
    def batch_first(self) -> bool:
        return bool(getattr(self.scan.layer, "batch_first", False))

    @cached_property
    def steps(self) -> int:
        return sum(len(piece.scan.inputs[0]) for piece in self.pieces)

    @cached_property
    def lengths(self) -> Tensor:
        lengths = torch.zeros(self.rows, dtype=torch.int64)
        for piece in self.pieces:
            steps, rows = piece.scan.inputs[0].shape[:2]
            lengths[:rows] += steps if piece.scan.lengths is None else piece.scan.lengths
        return lengths

    @cached_property
    def x(self) -> Tensor:
        return self.joined([piece.scan.inputs[0].detach() for piece in self.pieces])

    @cached_property
    def values(self) -> dict[str, Tensor]:
        return {
            name: self.joined([piece.values[name].detach() for piece in self.pieces])
            for name in self.pieces[0].values
        }

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        """The pieces' tensors end to end. A hand-written loop may drop rows as they finish."""
        flat = [part.reshape(*part.shape[:2], -1) for part in parts]
        if len(flat) == 1:
            return flat[0]
        return torch.cat([nn.functional.pad(x, (0, 0, 0, self.rows - x.shape[1])) for x in flat])

    def continues_with(self, scan: Scan) -> bool:
        last = self.pieces[-1].scan
        fresh = not any(each.requires_grad or each.any() for each in scan.state)
        can_go_on = last.lengths is None and not scan.reverse
        return can_go_on and not fresh and scan.inputs[0].shape[1] <= last.inputs[0].shape[1]


class Probe:
    """Collects the tracks of the scans that a model runs, in the order that they began."""

    def __init__(self, model: nn.Module) -> None:
        self.names = {module: name for name, module in model.named_modules()}
        self.tracks: list[LayerPass] = []
        self.calls: dict[tuple[nn.Module, str], list[LayerPass]] = {}
        self.recording = True

    def run(self, scan: Scan) -> Outcome:
        if INSIDE_A_SCAN.get():
            return run_loop(scan)
        token = INSIDE_A_SCAN.set(True)
        try:
            track = self._track_of(scan) if self.recording else LayerPass("", "")
            piece, state = _run_tapped(scan, _shapes(scan, track.pieces))
        finally:
            INSIDE_A_SCAN.reset(token)
        track.pieces.append(piece)
        return piece.values[OUTPUT], state

    def _track_of(self, scan: Scan) -> LayerPass:
        calls = self.calls.setdefault((scan.layer, scan.suffix), [])
        if not calls or not calls[-1].continues_with(scan):
            module = self.names.get(scan.layer, "")
            name = (module or type(scan.layer).__name__) + scan.suffix
            calls.append(LayerPass(f"{name} (call {len(calls) + 1})" if calls else name, module))
            self.tracks.append(calls[-1])
        return calls[-1]


@dataclass(frozen=True)
class _Shapes:
    """Without the batch: of the values that a step gives, and of those that are tapped."""

    values: dict[str, torch.Size]
    taps: dict[str, torch.Size]


def _shapes(scan: Scan, earlier: Sequence[Piece]) -> _Shapes:
    if earlier:
        groups = (earlier[0].values, earlier[0].taps)
        return _Shapes(*({name: x.shape[2:] for name, x in each.items()} for each in groups))
    x, *extra = (each.new_ones(each.shape[1:]) for each in scan.inputs)
    with torch.no_grad():
        start = None if scan.has_own_start else scan.state
        values, state = _step(replace(scan, caller=on_copies), x, start, extra, {})
    tapped = {OUTPUT: state[0]} | ({CELL: values[CELL]} if CELL in values else {})
    return _Shapes(*({name: x.shape[1:] for name, x in each.items()} for each in (values, tapped)))


def _step(
    scan: Scan, x: Tensor, state: State, extra: Sequence[Tensor], taps: dict[str, Tensor]
) -> tuple[dict[str, Tensor], tuple[Tensor, ...]]:
    """One step: the watched values in the order that they were made, and the new state."""
    with watching({CELL: taps[CELL]} if CELL in taps else {}) as seen:
        output, new = scan.step(x, state, *extra)
    # A value made from the weights alone has no batch.
    values = {
        name: value for name, value in seen.items() if value.dim() > 1 and len(value) == len(x)
    }
    values.pop(OUTPUT, None)
    h, *rest = new
    if rest and CELL not in values:
        rest[0] = values[CELL] = rest[0] + taps[CELL] if taps else rest[0]
    tapped = h + taps[OUTPUT] if taps else h
    if any(each.is_complex() for each in scan.state):
        values = {name: x.abs() if x.is_complex() else x for name, x in values.items()}
    return values | {OUTPUT: tapped if output is h else output}, (tapped, *rest)


def _run_tapped(scan: Scan, shapes: _Shapes) -> tuple[Piece, tuple[Tensor, ...]]:
    like, own = scan.inputs[0], len(scan.inputs) - 1
    taps = {
        name: scan.state[0].new_zeros(*like.shape[:2], *shape).requires_grad_()
        for name, shape in shapes.taps.items()
    }

    def widened(x: Tensor, state: State, *extra: Tensor) -> State:
        now = dict(zip(taps, extra[own:], strict=True))
        shielded = replace(scan, context=copied(scan.context))
        values, new_state = _step(shielded, x, state, extra[:own], now)
        return torch.cat([values[name].flatten(1) for name in shapes.values], dim=1), new_state

    outputs, state = run_quickly(
        replace(
            scan,
            cell=widened,
            context=(),  # `widened` holds it
            inputs=(*scan.inputs, *taps.values()),
            nesting=(None,) * len(scan.state),
            checkpoint=False,
        )
    )
    parts = outputs.detach().split([shape.numel() for shape in shapes.values.values()], dim=2)
    values = {
        name: part.unflatten(2, shape)
        for (name, shape), part in zip(shapes.values.items(), parts, strict=True)
    }
    output = outputs[..., -parts[-1].shape[2] :].unflatten(2, shapes.values[OUTPUT])
    # A copy, since models call `view` on a layer's output, and change it in place.
    values[OUTPUT] = output.clone(memory_format=torch.contiguous_format)
    return Piece(scan, values, taps), state


def run_quickly(scan: Scan) -> Outcome:
    if len(scan.inputs[0]) >= FEWEST_STEPS_FOR_A_KERNEL and not obstacle(scan.inputs[0]):
        with suppress(CompileError):
            return run_fused(scan, trace(scan))
    return run_loop(scan)
