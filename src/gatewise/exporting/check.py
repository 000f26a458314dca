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
        expected, where = subject.run(inputs), f"At batch {batch} and length {steps}"
        if not all(np.isfinite(each).all() for each in expected.values()):
            raise GatewiseError(f"{where} the original's own output is not finite.")
        try:
            found = run(inputs)
        except GatewiseError as error:
            raise GatewiseError(f"{where}, {error} {_USUAL_CAUSE}") from None
        for name in subject.outputs:
            difference = relative_error(found[name], expected[name])
            if difference > tolerance:
                raise GatewiseError(
                    f'{where}, "{name}" from {runtime} differs from the original by '
                    f"{difference:.1e} of its scale, and the limit is {tolerance:g}. {_USUAL_CAUSE}"
                )
            worst = max(worst, difference)
    return worst


def check_far(subject: Subject, run: Callable[[Arrays], Arrays]) -> None:
    for shape in FAR_SHAPES:
        try:
            subject.run(subject.probe(*shape))
        except Exception:  # the original has a limit of its own
            continue
        check(subject, run, "ONNX Runtime", shapes=[shape])


_USUAL_CAUSE = (
    "The file was not written. This happens when a cell draws random numbers in eval mode, keeps "
    "something between steps outside its state, branches on a size that varies, or makes a Python "
    "number or its state's shape from one. For a size, keep it fixed in the probe, or leave the "
    "choice to torch, as `x[:, -64:]` and torch.where do."
)
