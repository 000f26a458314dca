"""A target that a model cannot learn as it is given: far too large, or of another shape."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from gatewise.doctor.case import SOME_SKILL, Case
from gatewise.doctor.findings import Finding
from gatewise.doctor.inputs import TOO_LARGE
from gatewise.doctor.nested import float_tensors, map_tensors
from gatewise.doctor.wording import number

# A model scales its own output if that is this many times as large as its last layer's.
ENLARGED = 3
# A loss compares the output with the target as they are if an exact output leaves this share of it.
LEFT_WHEN_EXACT = 0.01


def scale(case: Case) -> Iterator[Finding]:
    exam, exact = case.exam, _exact_output(case)
    if exact is None or exam.output is None or exam.head_peak is None or case.has_learned:
        return
    is_large = exact.square().mean().sqrt() > TOO_LARGE
    if not is_large or exam.output.abs().max() > ENLARGED * exam.head_peak.item():
        return
    if exam.loss is not None and not abs(_loss_at(case, exact)) < LEFT_WHEN_EXACT * exam.loss:
        return
    deviation, mean = (each.item() for each in torch.std_mean(exact, correction=0))
    # Without a loss, only the errors show that the model has learned the target as it is.
    if (exam.output - exact).square().mean() < (1 - SOME_SKILL) * deviation**2:
        return
    yield Finding(
        "unscaled-target",
        "warning",
        "The target is not scaled",
        f"The target has mean {number(mean)} and deviation {number(deviation)}, where a last "
        "layer starts at about 0 and 1. Training drives the states to their limits to reach it.",
        "Standardise the target, with the training data's mean and deviation, and train afresh. "
        "Undo that on the predictions.",
        f"target = (target - {mean:.6g}) / {deviation or 1:.6g}",
    )


def broadcast(case: Case) -> Iterator[Finding]:
    """A loss that pairs every output with every target is the same in any order of the outputs."""
    exact, target = _exact_output(case), case.context.target
    if exact is None or target is None or case.exam.loss is None or exact.shape == target.shape:
        return

    def score_alike(one: Tensor, other: Tensor) -> bool:
        return math.isclose(_loss_at(case, one), _loss_at(case, other), rel_tol=1e-5)

    # At large outputs, one term of a Poisson loss hides the other, so small ones are tried too.
    tried = exact, exact / (2 * exact.abs().max())
    if exact.min() == exact.max() or score_alike(*tried):
        return
    if all(score_alike(each, each.flatten().roll(1).view_as(each)) for each in tried):
        yield Finding(
            "broadcast-loss",
            "warning",
            "The loss compares each output with every target",
            f"The output has shape {tuple(exact.shape)} and the target {tuple(target.shape)}, so "
            "they are broadcast. The best that the model can then learn is a constant.",
            "Give both one shape, and train again.",
            "target = target.reshape(output.shape)",
        )


def _exact_output(case: Case) -> Tensor | None:
    """For a plain model with a target like its output, the target in the output's shape."""
    output, target = case.exam.output, case.context.target
    if output is None or target is None or case.context.task or not target.is_floating_point():
        return None
    is_alike = output.squeeze().shape == target.squeeze().shape
    return target.detach().to(output).reshape(output.shape) if is_alike else None


@torch.no_grad()
def _loss_at(case: Case, output: Tensor) -> float:
    """The loss if the model gave this output, or NaN if the loss refuses it."""
    result, loss_of = case.result, case.exam.loss_of
    assert loss_of is not None
    own = next(iter(float_tensors(result)))

    def given(name: str, x: object) -> object:
        # A copy, since a loss may work in place.
        return (output if x is own else x).clone() if isinstance(x, Tensor) else x

    try:
        return loss_of(map_tensors(given, result)).mean().item()
    except (RuntimeError, ValueError):
        return math.nan
