"""Fixes that can be typed: Python for a user's own model, flags for a gatewise task."""

import re
from dataclasses import dataclass

from torch import nn

from gatewise.cells import CELLS
from gatewise.doctor.case import Case
from gatewise.doctor.probe import Track
from gatewise.doctor.twin import OpenCell
from gatewise.doctor.weights import BLOCKS, stock_cell

# The advice, and the command.
Fix = tuple[str, str]
GATE_COUNTS = {"LSTM": 4, "GRU": 3}
KEEPERS = ("forget", "update")
# A bias this large holds a gate near one end, whatever the input.
LARGE_BIAS = 2.0


@dataclass(frozen=True)
class TorchLayer:
    """One layer and direction of torch's, as an expression in `model`."""

    path: str
    suffix: str
    gates: tuple[str, ...]
    width: int
    biases: list[float]

    @classmethod
    def of(cls, track: Track) -> "TorchLayer | None":
        stock, scan = stock_cell(track), track.scan
        if stock is None:
            return None
        path = re.sub(r"\.(\d+)\b", r"[\1]", f"model.{track.module}".rstrip("."))
        suffix = ""
        if isinstance(scan.layer, nn.RNNBase):
            suffix = scan.suffix if scan.layer.num_layers > 1 else f"_l0{scan.suffix}"
        elif isinstance(scan.cell, OpenCell):
            path += ".reverse_cell" if scan.reverse else ".cell"
        gates = BLOCKS[GATE_COUNTS.get(stock.mode, 1)]
        weight, _, first, second, *_ = stock.weights
        assert weight is not None
        biases = [] if first is None or second is None else (first + second).chunk(len(gates))
        return cls(
            path, suffix, gates, len(weight) // len(gates), [b.mean().item() for b in biases]
        )

    def bias(self, gate: str) -> float | None:
        return self.biases[self.gates.index(gate)] if self.biases else None

    def set_bias(self, gate: str, value: str) -> str:
        """Torch adds two bias vectors, so one takes the value and the other is cleared."""
        start = self.gates.index(gate) * self.width
        block = f"{self.suffix}.data[{start}:{start + self.width}]"
        return f"{self.path}.bias_ih{block} = {value}; {self.path}.bias_hh{block} = 0"


def bias_evidence(track: Track, gate: str) -> str:
    layer = TorchLayer.of(track)
    bias = layer.bias(gate) if layer else None
    return "" if bias is None else f" Its bias averages {bias:.2f}."


def restart_gates(case: Case, track: Track, *gates: str) -> Fix:
    """Put back whichever of these gates' biases are large, or else the layer's weights."""
    layer = TorchLayer.of(track)
    if case.context.task or layer is None:
        keeper = any(gate in KEEPERS for gate in gates)
        return _rebuild(case, "forget_bias", 1) if keeper else restart_weights(case, track)
    biased = [gate for gate in gates if abs(layer.bias(gate) or 0) >= LARGE_BIAS]
    if not biased:
        return restart_weights(case, track)
    advice = (
        f"Set the {' and '.join(biased)} bias as below, and train again. Torch adds its two bias "
        f"vectors, and orders their blocks {', '.join(layer.gates)}."
    )
    return advice, "\n".join(layer.set_bias(gate, str(int(gate in KEEPERS))) for gate in biased)


def restart_weights(case: Case, track: Track) -> Fix:
    layer = TorchLayer.of(track)
    if case.context.task:
        rate = case.context.task.settings["learning_rate"]
        return (
            "Train again from the usual initial weights, with smaller steps.",
            f"--cell-options init=uniform --learning-rate {rate / 3:.1g}",
        )
    if layer is None:
        return "Scale the layer's input to a deviation of 1, and start from smaller weights.", ""
    advice = "The weights are too large for the input. Start from torch's own, and train again."
    return advice, f"{layer.path}.reset_parameters()"


def lengthen_memory(case: Case, track: Track, steps: int) -> Fix:
    """Spread the units' initial memories over the length of the sequences."""
    layer, gates = TorchLayer.of(track), track.values
    advice = f"Start the units with memories of up to {steps:,} steps, and train again."
    if case.context.task:
        cell = "" if "forget" in gates else "--cell lstm "
        return advice, f"{cell}--cell-options chrono={steps}"
    if layer is None or not layer.biases or len(layer.gates) == 1:
        sizes = track.x.shape[2], track.scan.state[0].shape[-1]
        return (
            f"{advice} This cell does so:",
            f"gatewise.cells.LSTMCell({sizes[0]}, {sizes[1]}, chrono={steps})",
        )
    spread = f"torch.linspace(1, {steps - 1}, {layer.width}).log()"
    biases = {"update": spread} if "update" in gates else {"forget": spread, "input": f"-{spread}"}
    return advice, "\n".join(layer.set_bias(*pair) for pair in biases.items())


def tame_recurrence(case: Case, track: Track) -> Fix:
    layer = TorchLayer.of(track)
    if case.context.task:
        advice = "Train again from orthogonal recurrent weights, with the gradient clipped."
        return advice, "--cell-options init=orthogonal --clip 1"
    advice = (
        "Start from orthogonal recurrent weights, and before each optimiser step call "
        "torch.nn.utils.clip_grad_norm_(model.parameters(), 1)."
    )
    if layer is None:
        return advice, ""
    blocks = f"{layer.path}.weight_hh{layer.suffix}.data.chunk({len(layer.gates)})"
    return advice, f"for block in {blocks}: torch.nn.init.orthogonal_(block, gain=0.9)"


def bound_cell_state(case: Case, track: Track) -> Fix:
    if case.context.task and case.context.task.settings["cell"] in CELLS:
        return "Train again with the cell state bounded.", "--cell-options forget_bias=1,clip=3"
    return restart_gates(case, track, "input", "forget", "candidate", "output")


def final_output(case: Case, lengths: str) -> str:
    scan = case.exam.tracks[-1].scan
    options = ", bidirectional=True" * scan.reverse + ", batch_first=True" * scan.batch_first
    return f"gatewise.nn.final_output(output, {lengths}{options})"


def _rebuild(case: Case, option: str, value: int) -> Fix:
    advice = f"Train again with the gate's bias starting at {value}."
    if case.context.task:
        return advice, f"--cell-options {option}={value}"
    return f"{advice} Gatewise's cells take {option}={value}.", ""
