"""Where the first NaN or infinity came from."""

import math

import numpy as np
import torch
from torch import Tensor

from gatewise.doctor.case import Case
from gatewise.doctor.exam import is_finite
from gatewise.doctor.findings import Finding
from gatewise.doctor.probe import CELL, OUTPUT, LayerPass
from gatewise.doctor.rules import fixes
from gatewise.doctor.wording import column, number
from gatewise.wording import counted

# The source, the evidence and the fix.
Origin = tuple[str, str, fixes.Fix]

NEAR_OVERFLOW = 1e30
TITLES = {
    "data": "The data holds values that are not finite",
    "weights": "The weights are not finite",
    "forward": "The forward pass makes values that are not finite",
    "loss": "The loss is not finite, though the output is",
    "gradient": "The gradient is not finite, though the forward pass is",
}
UNSAFE_OPS = (
    "Look there for a log, a square root, a power or a division that meets zero or a negative "
    "number, and keep its argument away from it.",
    "value.clamp(min=1e-8)",
)
MISSING_TARGETS = (
    "Select the finite targets before any arithmetic in the loss. A mask that is applied "
    "afterwards still gives NaN gradients."
)


def origin(case: Case) -> tuple[str, Finding] | None:
    """A NaN that reaches neither the result nor a gradient, as in masked padding, is no fault."""
    exam = case.exam
    forward_is_sound = (
        math.isfinite(exam.loss)
        if exam.loss is not None
        else exam.output is None or is_finite(exam.output)
    )
    gradients = [*exam.weight_gradients.values(), *(g[OUTPUT] for g in exam.gradients)]
    if forward_is_sound and all(map(is_finite, gradients)) and not _in_weights(case):
        return None
    found = _in_data(case) or _in_weights(case) or _in_forward_pass(case, forward_is_sound)
    source, evidence, fix = found or (_in_gradient(case) if forward_is_sound else _in_loss(case))
    return source, Finding("non-finite", "error", TITLES[source], evidence, *fix)


def _in_data(case: Case) -> Origin | None:
    exam, series, target = case.exam, case.series, case.context.target
    fill = "Drop those values, or fill them. In a standardised column, 0 is the mean."
    bad = ~series.values.isfinite()
    if series.argument in exam.trials.tensors and bad.any():
        real = bad & series.real[:, :, None, None]
        step, row, sample, place = (real if real.any() else bad).nonzero()[0].tolist()
        value = number(series.values[step, row, sample, place].item())
        return (
            "data",
            f"The input has {counted(bad.sum().item(), 'such value')}. The first is {value}, at "
            f"step {step:,} of row {row:,}, in {column(series.names[place] or f'column {place}')} "
            f"(counting from 0){'' if real.any() else ', which is padding'}.",
            (fill, f"{series.argument}.nan_to_num_(0, 0, 0)"),
        )
    for name, tensor in exam.trials.tensors.items():
        if not is_finite(tensor) and _filling_helps(case, name):
            return "data", f"In {name}, {_first(tensor)}.", (fill, f"{name}.nan_to_num_(0, 0, 0)")
    # A loss may leave the missing targets out, and then the fault is elsewhere.
    output_is_sound = exam.output is None or is_finite(exam.output)
    if target is not None and not is_finite(target) and output_is_sound:
        fix = MISSING_TARGETS, "keep = target.isfinite()"
        return "data", f"In the target, {_first(target)}.", fix
    return None


def _filling_helps(case: Case, name: str) -> bool:
    """A batch may hold NaN that the model never reads, or masks."""
    trials = case.exam.trials
    if (gradient := case.exam.input_gradients.get(name)) is not None and not is_finite(gradient):
        return True
    before = trials.baseline
    after = trials.outputs({name: trials.tensors[name].nan_to_num(0, 0, 0)})
    if not before or not after:
        return True
    return sum(map(is_finite, after)) > sum(map(is_finite, before))


def _in_weights(case: Case) -> Origin | None:
    for name, weight in case.exam.model.named_parameters():
        if not is_finite(weight.detach()):
            advice = (
                "An earlier update did this. Go back to weights from before it, and diagnose "
                "those on the batch that came next. Lower the learning rate, and clip the gradient."
            )
            if (target := case.context.target) is not None and not is_finite(target):
                advice += f" The target has gaps, and they may be the cause. {MISSING_TARGETS}"
            clip = "torch.nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=True)"
            fix = advice, "--clip 1" if case.context.task else clip
            return "weights", f"In {name}, {_first(weight.detach())}.", fix
    return None


def _in_forward_pass(case: Case, is_sound: bool) -> Origin | None:
    exam = case.exam
    # Infinities in a sound pass are deliberate, as in a mask before a softmax.
    module, output, begun = (None if is_sound else exam.bad_output) or (None, None, None)
    for track in exam.tracks[:begun]:
        values = {"input": track.x} | _renamed(track.values)
        if place := _first_step(track, values, track.scan.reverse):
            if place[0] == "input":
                return "forward", f"What {track.name} is given {place[1]}.", UNSAFE_OPS
            evidence = f"The data and weights are finite. In {track.name}, {place[0]} {place[1]}."
            return "forward", evidence, fixes.tame_recurrence(case, track)
    if output is None:
        return None
    name = module or f"{type(exam.model).__name__}.forward"
    evidence = f"The data and weights are finite. In the output of {name}, {_first(output)}."
    return "forward", evidence, UNSAFE_OPS


def _in_loss(case: Case) -> Origin:
    output = case.exam.output
    span = (
        ""
        if output is None
        else f" from {number(output.min().item())} to {number(output.max().item())}"
    )
    evidence = f"The loss is {number(case.exam.loss)}, on finite outputs{span}."
    advice = (
        "Look in the loss for a log, a square root or a division that meets zero, a mask that "
        "keeps nothing, or a CTC target that is too long for its input."
    )
    if case.context.target is not None:
        return "loss", evidence, (advice, "")
    return "loss", evidence, (f"{advice} Look for NaN in the target.", "target.isfinite().all()")


def _in_gradient(case: Case) -> Origin:
    exam = case.exam
    if exam.output_gradient is not None and not is_finite(exam.output_gradient):
        evidence = f"In the loss's own gradient, {_first(exam.output_gradient)}."
        return "gradient", evidence, UNSAFE_OPS
    for track, gradients in zip(exam.tracks[::-1], exam.gradients[::-1], strict=True):
        named = {f"dL/d{name[0]}": norms[..., None] for name, norms in gradients.items()}
        if place := _first_step(track, named, not track.scan.reverse):
            evidence = f"Going back through {track.name}, {place[0]} {place[1]}."
            if not exam.bad_gradients or not _arrived_bad(case, track):
                return "gradient", evidence, fixes.tame_recurrence(case, track)
            evidence += f" It was made after {exam.bad_gradients[0]} in the forward pass."
            return "gradient", evidence, UNSAFE_OPS
    name = next(name for name, each in exam.weight_gradients.items() if not is_finite(each))
    evidence = f"In the gradient of {name}, {_first(exam.weight_gradients[name])}."
    return "gradient", evidence, UNSAFE_OPS


def _arrived_bad(case: Case, track: LayerPass) -> bool:
    """Whether the gradient was already bad on entering the track, and did not overflow in it."""
    curve = case.layers[case.exam.tracks.index(track)].hidden_by_lag
    before_first_bad = curve[: np.isfinite(curve).argmin()]
    return not (before_first_bad > NEAR_OVERFLOW).any()


def _renamed(values: dict[str, Tensor]) -> dict[str, Tensor]:
    names = {OUTPUT: "the hidden state", CELL: "the cell state"}
    return {names.get(name, f'the value "{name}"'): value for name, value in values.items()}


def _first_step(
    track: LayerPass, values: dict[str, Tensor], backwards: bool
) -> tuple[str, str] | None:
    """Which of the values first fails to be finite, and where. Within a step, the earlier made."""
    real = (torch.arange(track.steps)[:, None] < track.lengths)[..., None]
    found = []
    for name, value in values.items():
        places = None if is_finite(value) else (~value.isfinite().cpu() & real).nonzero()
        if places is not None and len(places):
            step, row, unit = places[-1 if backwards else 0].tolist()
            where = (
                f"first is {number(value[step, row, unit].item())} at step {step:,}, in row {row:,}"
            )
            found.append((-step if backwards else step, name, where))
    return min(found, key=lambda each: each[0])[1:] if found else None


def _first(tensor: Tensor) -> str:
    bad = (~tensor.isfinite()).nonzero()
    value = number(tensor[tuple(bad[0])].item())
    return (
        f"{len(bad):,} of {tensor.numel():,} values are not finite. The first is {value}, at "
        f"{bad[0].tolist()}"
    )
