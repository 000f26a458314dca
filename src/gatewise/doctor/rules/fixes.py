"""Fixes that can be typed: Python for a user's own model, flags for a gatewise task."""

import re
from dataclasses import dataclass

from torch import nn

from gatewise.cells import CELLS
from gatewise.doctor.case import Case
from gatewise.doctor.probe import LayerPass
from gatewise.doctor.weights import BLOCKS, stock_cell

# The advice, and the command.
Fix = tuple[str, str]
KEEPERS = ("forget", "update")
# A bias this large holds a gate near one end, whatever the input.
LARGE_BIAS = 2.0


@dataclass(frozen=True)
class Weights:
    """Where a torch or built-in cell keeps its weights. `path` is an expression in `model`.

    Attributes:
        recurrent, biases: The parameters' names in `module`. The biases are added together.
    """

    module: nn.Module
    path: str
    recurrent: str
    biases: list[str]
    gates: tuple[str, ...]
    width: int

    @classmethod
    def of(cls, track: LayerPass) -> "Weights | None":
        scan, path = track.scan, f"model.{track.module}".rstrip(".")
        module = scan.cell if isinstance(scan.cell, nn.Module) else scan.layer
        if module is not scan.layer:
            path += ".reverse_cell" if scan.reverse else ".cell"
        if stock_cell(track):
            deep = not isinstance(module, nn.RNNBase) or module.num_layers > 1
            suffix = "" if module is not scan.layer else "_l0" * (not deep) + scan.suffix
            recurrent, biases = f"weight_hh{suffix}", [f"bias_ih{suffix}", f"bias_hh{suffix}"]
        elif type(module) in CELLS.values():
            first = "input_norm" if hasattr(module, "input_norm") else "from_input"
            recurrent, biases = "from_hidden.weight", [f"{first}.bias", "from_hidden.bias"]
        else:
            return None
        held = dict(module.named_parameters())
        if recurrent not in held:  # it is computed, as under weight norm
            return None
        width = scan.state[-1].shape[1]
        return cls(
            module,
            re.sub(r"\.(\d+)\b", r"[\1]", path),
            recurrent,
            [name for name in biases if name in held],
            BLOCKS[len(held[recurrent]) // width],
            width,
        )

    def bias(self, gate: str) -> float | None:
        blocks = (self.module.get_parameter(name).split(self.width) for name in self.biases)
        means = [each[self.gates.index(gate)].mean().item() for each in blocks]
        return sum(means) if means else None

    def set_bias(self, gate: str, value: str) -> str:
        """The first bias takes the value, and a second is cleared."""
        start = self.gates.index(gate) * self.width
        return "; ".join(
            f"{self.path}.{name}.data[{start}:{start + self.width}] = {each}"
            for name, each in zip(self.biases, (value, "0"), strict=False)
        )

    def reset(self) -> str:
        parts = (
            [""] if hasattr(self.module, "reset_parameters") else [".from_input", ".from_hidden"]
        )
        return "; ".join(f"{self.path}{part}.reset_parameters()" for part in parts)


def bias_evidence(track: LayerPass, gate: str) -> str:
    weights = Weights.of(track)
    bias = weights.bias(gate) if weights else None
    return "" if bias is None else f" Its bias averages {bias:.2f}."


def restart_gates(case: Case, track: LayerPass, *gates: str) -> Fix:
    """Put back whichever of these gates' biases are large, or else the layer's weights."""
    weights = Weights.of(track)
    if weights is None:
        return (
            f"Start the {gates[0]} gate's bias at {int(gates[0] in KEEPERS)}, and train again.",
            "",
        )
    biased = [gate for gate in gates if abs(weights.bias(gate) or 0) >= LARGE_BIAS]
    if case.context.task:
        usual = {"forget": "forget_bias=1", "update": "forget_bias=1", "output": "output_rate=0.5"}
        if options := ",".join(usual[gate] for gate in biased if gate in usual):
            return "Train again from the usual bias.", f"--cell-options {options}"
    elif biased:
        advice = (
            f"Set the {' and '.join(biased)} bias as below, and train again. The blocks of a bias "
            f"are in the order {', '.join(weights.gates)}."
        )
        lines = (weights.set_bias(gate, str(int(gate in KEEPERS))) for gate in biased)
        return advice, "\n".join(lines)
    return restart_weights(case, track)


def restart_weights(case: Case, track: LayerPass) -> Fix:
    weights = Weights.of(track)
    if case.context.task:
        rate = case.context.task.learning_rate
        return "Train again with smaller steps.", f"--learning-rate {rate / 3:.1g}"
    advice = "The weights are too large for the layer's input. Start afresh, and train again."
    return advice, weights.reset() if weights else ""


def lengthen_memory(case: Case, track: LayerPass, steps: int) -> Fix:
    """Spread the units' initial memories over the length of the sequences."""
    weights = Weights.of(track)
    advice = f"Start the units with memories of up to {steps:,} steps, and train again."
    if case.context.task:
        cell = "" if weights and "forget" in weights.gates else "--cell lstm "
        return advice, f"{cell}--cell-options chrono={steps}"
    if weights is None or not weights.biases or len(weights.gates) == 1:
        sizes = track.x.shape[2], track.scan.state[0].shape[-1]
        return (
            f"{advice} A new layer can start so.",
            f'gatewise.nn.Stack("lstm", {sizes[0]}, {sizes[1]}, {{"chrono": {steps}}})',
        )
    spread = f"torch.linspace(1, {steps - 1}, {weights.width}).log()"
    biases = {"update": spread, "forget": spread, "input": f"-{spread}"}
    lines = (weights.set_bias(gate, biases[gate]) for gate in weights.gates if gate in biases)
    return advice, "\n".join(lines)


def tame_recurrence(case: Case, track: LayerPass) -> Fix:
    weights = Weights.of(track)
    if case.context.task:
        advice = "Train again from orthogonal recurrent weights, with the gradient clipped."
        return advice, "--cell-options init=orthogonal " * bool(weights) + "--clip 1"
    advice = (
        "Start from orthogonal recurrent weights, and before each optimiser step call "
        "torch.nn.utils.clip_grad_norm_(model.parameters(), 1)."
    )
    if weights is None:
        return advice, ""
    blocks = f"{weights.path}.{weights.recurrent}.data.split({weights.width})"
    return advice, f"for block in {blocks}: torch.nn.init.orthogonal_(block, gain=0.7)"


def bound_cell_state(case: Case, track: LayerPass) -> Fix:
    if case.context.task and hasattr(track.scan.cell, "clip"):
        return "Train again with the cell state bounded.", "--cell-options forget_bias=1,clip=3"
    return restart_gates(case, track, "forget", "input", "candidate", "output")


def final_output(case: Case, lengths: str) -> str:
    top = case.exam.tracks[-1]
    options = ", bidirectional=True" * top.scan.reverse + ", batch_first=True" * top.batch_first
    return f"gatewise.nn.final_output(output, {lengths}{options})"
