"""Fixes that can be typed: Python for a user's own model, flags for a gatewise task."""

import math
import re
import shlex
from dataclasses import dataclass

from torch import nn

from gatewise.cells import CELLS
from gatewise.doctor.case import Case, TaskFacts
from gatewise.doctor.inputs import TOO_LARGE
from gatewise.doctor.layers import KEEPERS
from gatewise.doctor.probe import LayerPass
from gatewise.doctor.series import InputSeries
from gatewise.doctor.weights import BLOCKS, stock_cell
from gatewise.doctor.wording import column, number

# The advice, and the command.
Fix = tuple[str, str]
# A bias this large holds a gate near one end, whatever the input.
LARGE_BIAS = 2.0


@dataclass(frozen=True)
class CellWeights:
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
    def of(cls, track: LayerPass | None) -> "CellWeights | None":
        if track is None:
            return None
        scan, path = track.scan, path_to(track.module)
        module = scan.cell if isinstance(scan.cell, nn.Module) else scan.layer
        if module is not scan.layer:
            path += ".reverse_cell" if scan.reverse else ".cell"
        if stock_cell(track):
            suffix = scan.suffix if module is scan.layer else ""
            if isinstance(module, nn.RNNBase) and module.num_layers == 1:
                suffix = f"_l0{suffix}"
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
        gates = BLOCKS.get(len(held[recurrent]) // width)
        biases = [name for name in biases if name in held]
        return cls(module, path, recurrent, biases, gates, width) if gates else None

    def bias(self, gate: str) -> float | None:
        if gate not in self.gates:
            return None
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


def path_to(module: str) -> str:
    """The expression for a submodule: "layers.0" is `model.layers[0]`."""
    return re.sub(r"\.(\d+)\b", r"[\1]", f"model.{module}".rstrip("."))


def column_of(series: InputSeries, place: int) -> str:
    """The expression for an input column, such as `x[..., 2]`."""
    if series.feature_axis is None:
        return f"{series.argument}[...]"
    return f"{series.argument}[..., {place}{', :' * (-series.feature_axis - 1)}]"


def drop_column(case: Case, series: InputSeries, place: int) -> Fix:
    name = str(series.names[place])
    if task := case.context.task:
        return train_without(task, name)
    advice = f"Leave {column(name)} out, or blank it, and train again."
    return advice, f"{column_of(series, place)} = 0"


def train_without(task: TaskFacts, name: str) -> Fix:
    for flag, listed in task.column_flags.items():
        if name in listed:
            rest = ",".join(each for each in listed if each != name)
            command = f"{flag} {shlex.quote(rest)}" if rest else ""
            return f"Train again without {column(name)} in {flag}.", command
    return f"Train again without {column(name)}.", f"--exclude {shlex.quote(name)}"


def is_set_by_training(track: LayerPass, gate: str) -> bool:
    """Whether a gate's level comes from its weights, and not from a large bias."""
    weights = CellWeights.of(track)
    bias = weights.bias(gate) if weights else None
    return bias is not None and abs(bias) < LARGE_BIAS


def bias_evidence(track: LayerPass, gate: str) -> str:
    weights = CellWeights.of(track)
    bias = weights.bias(gate) if weights else None
    return "" if bias is None else f" Its bias averages {bias:.2f}."


def restart_gates(case: Case, track: LayerPass, *gates: str) -> Fix:
    """Put back whichever of these gates' biases are large, or else the layer's weights."""
    weights = CellWeights.of(track)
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
    weights = CellWeights.of(track)
    if case.context.task:
        rate = case.context.task.learning_rate
        return "Train again with smaller steps.", f"--learning-rate {rate / 3:.1g}"
    # Fresh weights would saturate just the same on a large input.
    size = track.x.nan_to_num(0, 0, 0).double().square().mean(dim=(0, 1)).sqrt().max().item()
    if size > TOO_LARGE:
        return (
            f"What {track.name} is given has a size of {number(size)}, where about 1 is expected. "
            "Scale it down, or put a LayerNorm before the layer, and train again."
        ), ""
    advice = "The weights are too large for the layer's input. Start afresh, and train again."
    return advice, weights.reset() if weights else ""


def lengthen_memory(case: Case, track: LayerPass | None, steps: int) -> Fix:
    """Spread the units' initial memories over the length of the sequences."""
    weights = CellWeights.of(track)
    advice = f"Start the units with memories of up to {steps:,} steps, and train again."
    if case.context.task:
        cell = "" if weights and "forget" in weights.gates else "--cell lstm "
        return advice, f"{cell}--cell-options chrono={steps}"
    if track is None:
        return f"{advice} Give a forget gate biases from 0 to {math.log(steps):.1f}.", ""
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


def tame_recurrence(case: Case, track: LayerPass | None) -> Fix:
    weights = CellWeights.of(track)
    if case.context.task:
        advice = "Train again from orthogonal recurrent weights, with the gradient clipped."
        return advice, "--cell-options init=orthogonal --clip 1" if weights else "--clip 1"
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


def final_output(case: Case, lengths: str, track: LayerPass | None = None) -> str:
    top = track or case.exam.tracks[-1]
    flags = {"bidirectional": top.scan.reverse, "batch_first": top.batch_first}
    options = "".join(f", {name}=True" for name, is_set in flags.items() if is_set)
    return f"gatewise.nn.final_output(output, {lengths}{options})"
