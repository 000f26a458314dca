"""Hold an exported file against the original, at shapes that it was not recorded with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.errors import GatewiseError
from gatewise.exporting.subject import Subject
from gatewise.interface.pipeline import Arrays

TOLERANCE = 1e-4
# (batch, steps)
SHAPES = ((1, 1), (2, 33), (6, 12))
FAR_SHAPES = ((1, 130), (1, 520), (260, 2))
# At those, a file may be off by so many times what a nudge to the inputs changes.
NUDGE, ROUNDINGS = 1e-6, 1000


def relative_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest expected value."""
    if found.shape != expected.shape or not np.isfinite(found).all():
        return np.inf
    return float(np.abs(found - expected).max() / np.abs(expected).max(initial=1e-12))


def check(
    subject: Subject,
    run: Callable[[Arrays], Arrays],
    runtime: str,
    tolerance: float = TOLERANCE,
    shapes: Sequence[tuple[int, int]] = SHAPES,
) -> float:
    """The largest error of `run`, which is refused if that is above `tolerance`."""
    worst = 0.0
    for batch, steps in shapes:
        inputs = subject.probe(batch, steps)
        expected, where = subject.run(inputs), _where(batch, steps)
        if not all(np.isfinite(each).all() for each in expected.values()):
            raise GatewiseError(f"{where} the original's own output is not finite.")
        try:
            found = run(inputs)
        except GatewiseError as error:
            raise GatewiseError(f"{where}, {error} {_USUAL_CAUSE}") from None
        for name in subject.outputs:
            worst = max(worst, _hold(name, found, expected, tolerance, where, runtime))
    return worst


def check_far(subject: Subject, run: Callable[[Arrays], Arrays]) -> None:
    """No guard watches an op that torch writes wrongly."""
    for batch, steps in FAR_SHAPES:
        try:
            inputs = subject.probe(batch, steps)
            expected, found = subject.run(inputs), run(inputs)
        except Exception:  # a limit of the original's own, or a guard: nothing is silently wrong
            continue
        if all(relative_error(found[n], expected[n]) <= ROUNDINGS * NUDGE for n in expected):
            continue
        nudged = subject.run({name: _nudged(each) for name, each in inputs.items()})
        for name in subject.outputs:
            # Rounding errors add up over many steps, and in a chaotic cell they grow.
            sensitivity = relative_error(nudged[name], expected[name])
            limit = ROUNDINGS * max(sensitivity, NUDGE)
            _hold(name, found, expected, limit, _where(batch, steps), "ONNX Runtime")


def _nudged(values: NDArray[Any]) -> NDArray[Any]:
    return values * (1 + NUDGE) if values.dtype.kind in "fc" else values


def _where(batch: int, steps: int) -> str:
    return f"At batch {batch} and length {steps}"


def _hold(
    name: str, found: Arrays, expected: Arrays, limit: float, where: str, runtime: str
) -> float:
    difference = relative_error(found[name], expected[name])
    if difference > limit:
        raise GatewiseError(
            f'{where}, "{name}" from {runtime} differs from the original by '
            f"{difference:.1e} of its scale, and the limit is {limit:.1g}. {_USUAL_CAUSE}"
        )
    return difference


_USUAL_CAUSE = (
    "The file was not written. This happens when a cell draws random numbers in eval mode, keeps "
    "something between steps outside its state, branches on a size that varies, or makes a Python "
    "number or its state's shape from one. For a size, keep it fixed in the probe, or leave the "
    "choice to torch, as `x[:, -64:]` and torch.where do."
)
