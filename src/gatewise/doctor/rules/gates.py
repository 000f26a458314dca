"""Gates that are stuck, and a cell state that grows.

A healthy layer with a long memory also has forget gates near 1, so no rule here rests on one
gate's level alone: each asks what the gates do to the memory between them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding, Severity
from gatewise.doctor.layers import LayerStats
from gatewise.doctor.probe import LayerPass
from gatewise.doctor.rules import fixes
from gatewise.doctor.wording import continued, number, share
from gatewise.wording import counted

COLLAPSED, LOCKED = 0.1, 0.95
# Saturated shares: of every gate at once, of a plain RNN's units, and of one gate alone.
ALL_SATURATED, UNGATED_SATURATED, ONE_SATURATED = 0.6, 0.75, 0.9
# The input gate over what the forget gate lets go: the size that a steady signal builds up to.
OVERFILLED, FLOODED, STARVED = 15, 100, 0.05
# A long memory can be healthy if its input gate averages below this.
SPARING = 0.2
# Or if its update gate falls below 0.9 at this share of the steps.
RARELY = 0.001
# A unit's state is growing if it ends this large, and this many times its size halfway.
LARGE_STATE, GROWTH, GROWING_UNITS = 10, 1.4, 0.5
FEWEST_STEPS = 8


def every_layer(case: Case) -> Iterator[Finding]:
    excuse = "Training may have chosen this, so nothing need change. If results are poor:"
    for finding in _faults(case):
        is_note = finding.severity == "info"
        yield replace(finding, advice=continued(excuse, finding.advice)) if is_note else finding


def _faults(case: Case) -> Iterator[Finding]:
    for track, layer in case.pairs:
        if _all_saturated(layer):
            yield _all_gates(case, track, layer)
        else:
            yield from _forget_gate(case, track, layer)
            yield from _other_gates(case, track, layer)
        yield from _growth(case, track, layer)


def _all_saturated(layer: LayerStats) -> bool:
    gates = [gate for name, gate in layer.gates.items() if name != "candidate"]
    if gates:
        return len(gates) > 1 and min(gate.saturated for gate in gates) >= ALL_SATURATED
    return any(gate.saturated >= UNGATED_SATURATED for gate in layer.gates.values())


def _all_gates(case: Case, track: LayerPass, layer: LayerStats) -> Finding:
    shares = ", ".join(f"{name} {share(gate.saturated)}" for name, gate in layer.gates.items())
    return Finding(
        "saturated-gate",
        _unless_learned(case),
        "Every gate is saturated",
        f"In {layer.name}, the share of values at an end of their range is: {shares}. "
        "Little gradient passes there.",
        *fixes.restart_weights(case, track),
    )


def _forget_gate(case: Case, track: LayerPass, layer: LayerStats) -> Iterator[Finding]:
    name = layer.keeper
    if name is None or layer.half_life is None:
        return
    gate = layer.gates[name]
    evidence = (
        f"In {layer.name}, the {name} gate averages {gate.mean:.3f}, and the median unit's memory "
        f"halves in {number(layer.half_life)} steps, on sequences of {layer.steps:,}."
        + fixes.bias_evidence(track, name)
    )
    fix = fixes.restart_gates(case, track, name)
    if gate.mean < COLLAPSED:
        # Where the last step tells all, training shuts the gate on purpose.
        failing = case.exam.loss is not None and not case.has_learned
        chosen = fixes.is_set_by_training(track, name) and not failing
        title = "The memory is wiped at each step"
        yield Finding("forget-collapse", "info" if chosen else "warning", title, evidence, *fix)
    elif (
        gate.mean > LOCKED and layer.steps >= FEWEST_STEPS and (harm := _harm_of_lock(layer, name))
    ):
        # A task may do well by its other paths, as a forecaster does by its seasonal references.
        severity = "warning" if case.context.task and gate.mean > 0.99 else _unless_learned(case)
        title = f"The {name} gate never lets go"
        yield Finding("forget-locked", severity, title, f"{evidence} {harm}", *fix)


def _harm_of_lock(layer: LayerStats, name: str) -> str | None:
    assert layer.half_lives is not None
    if len(layer.half_lives) < (layer.units or 0):
        return None  # a gate for each head keeps a matrix, which has room for more beside the old
    if (gain := _gain(layer)) is not None:
        writing = layer.gates["input"]
        overfills = gain >= (OVERFILLED if writing.mean > SPARING else FLOODED)
        harm = f"The input gate lets in {number(gain)} times what the forget gate lets out."
        return harm if overfills and writing.open < ONE_SATURATED else None
    # Where one gate both keeps and writes, keeping everything means writing nothing.
    ever_writes = layer.gates[name].histogram[:-2].sum() > RARELY
    if not ever_writes and np.quantile(layer.half_lives, 0.1) > layer.steps / 2:
        return "Hardly any unit takes in the input before the sequence ends."
    return None


def _gain(layer: LayerStats) -> float | None:
    """The size that a steady signal builds up to, where the cell has both gates for each unit."""
    if not {"input", "forget"} <= layer.gates.keys():
        return None
    if layer.gates["input"].unit_means.shape != layer.gates["forget"].unit_means.shape:
        return None
    let_go = (1 - layer.gates["forget"].unit_means).clip(1e-7)
    return float(np.median(layer.gates["input"].unit_means / let_go))


def _other_gates(case: Case, track: LayerPass, layer: LayerStats) -> Iterator[Finding]:
    for name in filter(layer.gates.__contains__, ("input", "output", "reset")):
        gate = layer.gates[name]
        # A long memory is written to sparingly: its input gate is low, but in step with the other.
        sparing = name == "input" and gate.mean < 0.5 and (_gain(layer) or 0) > STARVED
        if gate.saturated < ONE_SATURATED or sparing:
            continue
        state = "shut" if gate.shut > gate.open else "open"
        stuck = min(gate.shut, gate.open) < 1 - ONE_SATURATED
        yield Finding(
            "reset-gate-stuck" if name == "reset" else "saturated-gate",
            "warning" if stuck and state == "shut" else _unless_learned(case),
            f"The {name} gate is {f'stuck {state}' if stuck else 'saturated'}",
            f"In {layer.name}, the {name} gate is below 0.05 at {share(gate.shut)} of the steps "
            f"and above 0.95 at {share(gate.open)}." + fixes.bias_evidence(track, name),
            *fixes.restart_gates(case, track, name),
        )


def _growth(case: Case, track: LayerPass, layer: LayerStats) -> Iterator[Finding]:
    cell = layer.cell
    if cell is None:
        return
    growing = (cell.final > LARGE_STATE) & (cell.final > GROWTH * cell.halfway)
    if growing.mean() >= GROWING_UNITS:
        yield Finding(
            "cell-state-growth",
            _unless_learned(case),
            "The cell state grows without bound",
            f"In {layer.name}, the state of {counted(growing.sum(), 'unit')} of {len(growing):,} "
            f"averages {number(cell.halfway[growing].mean())} halfway through and "
            f"{number(cell.final[growing].mean())} at the end. Beyond 3, tanh is flat.",
            *fixes.bound_cell_state(case, track),
        )


def _unless_learned(case: Case) -> Severity:
    """Training may saturate a gate on purpose, as in a latch or a counter."""
    return "info" if case.has_learned else "warning"
