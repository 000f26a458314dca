"""How far back the gradient gets, and whether it grows on the way."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from gatewise.doctor.case import Case
from gatewise.doctor.exam import has_steps
from gatewise.doctor.findings import Finding
from gatewise.doctor.layers import FAINT, LayerStats, reach_of
from gatewise.doctor.probe import OUTPUT, LayerPass
from gatewise.doctor.rules import fixes
from gatewise.doctor.weights import spectra
from gatewise.doctor.wording import continued, number
from gatewise.wording import counted

# The gradient explodes if it ends this many times larger, and grows in each third of the way.
EXPLOSION, STEADY_GROWTH = 100, 1.5
# Sequences this many times the reach are worth a note, or a warning. A gate can learn to keep
# more, so a gated cell has more leeway.
LONGER, FAR_LONGER, FAR_LONGER_UNGATED = 3, 10, 6
# A gradient has room to fade over this many steps. That it is cut off shows in far fewer.
FEWEST_STEPS, FEWEST_TO_CUT = 20, 4


def explosion(case: Case) -> Iterator[Finding]:
    for layer in case.layers:
        curve = np.nan_to_num(layer.memory_by_lag, nan=math.inf, posinf=math.inf)
        if len(curve) < 6 or not math.isfinite(curve[0]) or not curve[0]:
            continue
        finite = curve[: np.argmax(np.isinf(curve))] if np.isinf(curve).any() else curve
        thirds = [np.median(part) for part in np.array_split(finite, min(3, len(finite)))]
        is_steady = (np.diff(np.log(np.add(thirds, 1e-300))) >= math.log(STEADY_GROWTH)).all()
        growth = finite.max() / finite[:3].max()
        if growth < EXPLOSION or not is_steady:
            continue
        track = case.track_of(layer)
        evidence = (
            f"In {layer.name}, the gradient is {number(growth)} times larger "
            f"{counted(finite.argmax(), 'step')} back than at the end."
        )
        if track and (radii := [each.spectral_radius for each in spectra(track)]):
            evidence += f" The recurrent weights have a spectral radius of {number(max(radii))}."
        title = "The gradient grows as it goes back"
        fix = fixes.tame_recurrence(case, track)
        yield Finding("exploding-gradient", "warning", title, evidence, *fix)


def no_gradient(case: Case) -> Iterator[Finding]:
    """The loss has a gradient, and none of it arrives at a recurrent layer that should learn."""
    exam = case.exam
    learning = [
        track
        for track in exam.tracks
        if dict(track.scan.layer.named_parameters(track.module)).keys() - exam.trials.frozen
    ]
    pulls = exam.output_gradient is not None and exam.output_gradient.any()
    if case.context.task or not pulls or any(each[OUTPUT].any() for each in exam.gradients):
        return
    # A head or a gain that starts at zero lets the gradient through after its first update.
    if learning and all(w.any() or "bias" in name for name, w in exam.model.named_parameters()):
        yield Finding(
            "vanishing-gradient",
            "warning",
            "The recurrent layers cannot learn",
            f"No gradient of the loss reaches {learning[-1].name}, though it is not frozen.",
            "Between it and the output, look for detach(), .data, no_grad or a dead ReLU.",
        )


def no_state(case: Case) -> Iterator[Finding]:
    """A loop that does not pass the state on makes a track of each step."""
    tracks = case.exam.tracks
    single = [t for t in tracks if t.steps == 1 and not any(x.any() for x in t.scan.state)]
    for (module, _), calls in Counter((t.module, t.scan.suffix) for t in single).most_common(1):
        if calls >= FEWEST_TO_CUT:
            yield Finding(
                "vanishing-gradient",
                "warning",
                "The state is not passed from step to step",
                f"{module} is called on one step {calls:,} times, each time from a state of zeros.",
                "Pass the state that each call returns to the next, as in state = cell(x, state).",
            )


def short_reach(case: Case) -> Iterator[Finding]:
    """Of the layers that read the longest sequences, the one that reaches furthest is judged."""
    longest = max(layer.steps for layer in case.layers)
    reading = [layer for layer in case.layers if layer.steps == longest and layer.reach]
    if not reading or longest < FEWEST_TO_CUT:
        return
    layer = max(reading, key=lambda layer: layer.reach or 0)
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
    title = f"An output can learn from its last {counted(layer.reach, 'step')} alone"
    is_dense = _has_loss_at_each_step(case, layer)
    # A gradient that fades passes through small values. One that is cut off does not.
    is_cut = not curve[layer.reach :].any() and curve[layer.reach - 1] > 10 * FAINT * curve.max()
    # A model may do well with its state detached at every step, but that is never meant.
    track = case.track_of(layer)
    is_detached = is_cut and track is not None and _is_detached_at_each_step(track)
    if longest < FEWEST_STEPS and not is_detached:
        return
    if case.doing_well and not is_dense and not is_detached:
        yield from _unused(case, layer, evidence)
    elif is_cut and (is_detached or not is_dense or (layer.reach == 1 and not track)):
        advice = "No gradient goes further: stop detaching or resetting the state between steps."
        yield Finding("vanishing-gradient", "warning", title, evidence, advice)
    elif not (is_dense and (case.doing_well or case.predicts_next_step or is_cut)):
        is_far = longest >= layer.reach * (
            FAR_LONGER_UNGATED if track and not layer.keeper else FAR_LONGER
        )
        remedies = [fixes.lengthen_memory(case, case.track_of(each), longest) for each in reading]
        advice, commands = remedies[0][0], "\n".join(command for _, command in remedies if command)
        # With a loss at each step, a model learns from all the data even with a short memory.
        if is_far and not case.has_learned and (case.trained or not is_dense):
            yield Finding("vanishing-gradient", "warning", title, evidence, advice, commands)
        else:
            advice = continued("If the earlier steps matter:", advice)
            yield Finding("vanishing-gradient", "info", title, evidence, advice, commands)


def unread_direction(case: Case) -> Iterator[Finding]:
    """`output[:, -1]` takes the reverse direction before it has read more than one step."""
    for (track, layer), gradients in zip(case.pairs, case.exam.gradients, strict=True):
        steps_used = (gradients[OUTPUT] != 0).sum(dim=0).max()
        if track.scan.reverse and steps_used == 1 and layer.steps > 2:
            yield Finding(
                "unused-lookback",
                "warning",
                "The reverse direction is read after one step",
                f"The output depends on 1 of the {layer.steps:,} steps of {track.name}. The last "
                "step of a bidirectional layer's output is the reverse direction's first.",
                "In place of output[:, -1], take each direction's final output.",
                fixes.final_output(case, "lengths=None", track),
            )


def _is_detached_at_each_step(track: LayerPass) -> bool:
    """A reach of 1 does not show this: truncation leaves it too, if the last chunk is one step."""
    states = (state for piece in track.pieces[1:] for state in piece.scan.state)
    return len(track.pieces) == track.steps and not any(x.requires_grad for x in states)


def _has_loss_at_each_step(case: Case, layer: LayerStats) -> bool:
    if case.exam.loss is None:
        track, output = case.track_of(layer), case.exam.output
        if track and output is not None:
            return case.has_head and has_steps(output, track.steps, track.lengths)
        return case.has_head and case.per_step
    return 2 * (reach_of(layer.hidden_by_lag) or 0) >= layer.steps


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
