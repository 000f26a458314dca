"""How far back the gradient gets, and whether it grows on the way."""

import math
from collections.abc import Iterator

import numpy as np

from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding, Severity
from gatewise.doctor.layers import LayerStats
from gatewise.doctor.probe import OUTPUT
from gatewise.doctor.rules import fixes
from gatewise.doctor.weights import spectra
from gatewise.doctor.wording import number
from gatewise.wording import counted

# The gradient explodes if it ends this many times larger, and grows in each third of the way.
EXPLOSION, STEADY_GROWTH = 100, 1.5
# Sequences this many times the reach are worth a note, or a warning. A gate can learn to keep
# more, so a gated cell has more leeway.
LONGER, FAR_LONGER, FAR_LONGER_UNGATED = 3, 10, 6
FEWEST_STEPS = 20


def explosion(case: Case) -> Iterator[Finding]:
    for track, layer in case.pairs:
        curve = np.nan_to_num(layer.memory_by_lag, nan=math.inf, posinf=math.inf)
        if len(curve) < 6 or not math.isfinite(curve[0]) or not curve[0]:
            continue
        finite = curve[: np.argmax(np.isinf(curve))] if np.isinf(curve).any() else curve
        thirds = [np.median(part) for part in np.array_split(finite, min(3, len(finite)))]
        growth = finite.max() / finite[:3].max()
        if (
            growth < EXPLOSION
            or (np.diff(np.log(np.add(thirds, 1e-300))) < math.log(STEADY_GROWTH)).any()
        ):
            continue
        radius = max((each.spectral_radius for each in spectra(track)), default=None)
        yield Finding(
            "exploding-gradient",
            "warning",
            "The gradient grows as it goes back",
            f"In {layer.name}, the gradient is {number(growth)} times larger "
            f"{counted(finite.argmax(), 'step')} back than at the end."
            + f" The recurrent weights have a spectral radius of {number(radius)}."
            * bool(radius),
            *fixes.tame_recurrence(case, track),
        )


def short_reach(case: Case) -> Iterator[Finding]:
    """Of the layers that read the longest sequences, the one that reaches furthest speaks."""
    longest = max(layer.steps for layer in case.layers)
    reading = [pair for pair in case.pairs if pair[1].steps == longest and pair[1].reach]
    if not reading or longest < FEWEST_STEPS:
        return
    layer = max((layer for _, layer in reading), key=lambda layer: layer.reach or 0)
    assert layer.reach is not None
    if longest < LONGER * layer.reach:
        return
    curve = layer.memory_by_lag
    left = curve[min(longest, len(curve)) - 1] / curve.max()
    evidence = (
        f"In {layer.name}, the gradient falls to a thousandth within "
        f"{counted(layer.reach, 'step')}, on sequences of {longest:,}. At their far end, "
        f"{f'{left:.0e}' if left else 'none'} of it is left."
    )
    if case.doing_well:
        yield from _unused(case, layer, evidence)
        return
    far = longest >= layer.reach * (FAR_LONGER if layer.keeper else FAR_LONGER_UNGATED)
    severity: Severity = "warning" if far else "info"
    cures = [fixes.lengthen_memory(case, track, longest) for track, _ in reading]
    commands = "\n".join(command for _, command in cures)
    advice = cures[0][0] if far else f"If the earlier steps matter: {cures[0][0].lower()}"
    title = f"Only the last {counted(layer.reach, 'step')} can be learned from"
    if not curve[1:].any():
        advice, commands = "No gradient crosses a step: stop detaching the state between them.", ""
    yield Finding("vanishing-gradient", severity, title, evidence, advice, commands)


def unread_direction(case: Case) -> Iterator[Finding]:
    """`output[:, -1]` takes the reverse direction before it has read more than one step."""
    track, gradients = case.exam.tracks[-1], case.exam.gradients[-1]
    steps_used = (gradients[OUTPUT] != 0).sum(dim=0).max()
    if track.scan.reverse and steps_used == 1 and case.layers[-1].steps > 2:
        yield Finding(
            "unused-lookback",
            "warning",
            "The reverse direction is read after one step",
            f"The output depends on 1 of the {case.layers[-1].steps:,} steps of {track.name}. "
            "The last step of a bidirectional layer's output is the reverse direction's first.",
            "In place of output[:, -1], take each direction's final output.",
            fixes.final_output(case, "lengths=None"),
        )


def _unused(case: Case, layer: LayerStats, evidence: str) -> Iterator[Finding]:
    assert layer.reach is not None
    task, samples = case.context.task, case.series.values.shape[2]
    enough, command = 2 * layer.reach * samples, ""
    if task and task.shortest_lookback is not None:
        enough = max(enough, task.shortest_lookback)
        command = f"--lookback {enough}"
    if enough < layer.steps * samples:
        yield Finding(
            "unused-lookback",
            "info",
            f"The model does well on the last {counted(layer.reach * samples, 'step')} alone",
            evidence,
            f"A history of {counted(enough, 'step')} may do as well, and is quicker.",
            command,
        )
