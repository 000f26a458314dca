"""A sensor model as a device runs it, from raw readings to the answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gatewise.arrays import Floats, Ints, offsets_of, ranges
from gatewise.backends.c.program import Signature
from gatewise.errors import GatewiseError
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.runner import TorchRunner
from gatewise.nn.layer import Layer
from gatewise.scan import intercept, run_loop
from gatewise.tasks.shared.sensors.pipeline import SensorPipeline
from gatewise.tasks.shared.sensors.signals import RawSignals, Signals
from gatewise.tasks.shared.sensors.training.stepping import SensorStep

FEWEST_STEPS_CHECKED, MOST_STEPS_CHECKED = 120, 5000
# An answer for a whole sequence is checked at each of the first steps, and at some of the rest.
FIRST_STEPS, LATER_STEPS = 32, 16


class Answering(NamedTuple):
    """A pipeline's `answers`, for one row of the network's outputs and in ops that compile.

    Attributes:
        remark: What the header says of them.
        choices: For each answer that is one of a few values, those. It is given as a position.
        lists: The names that the header needs beside those of the inputs and outputs.
    """

    compute: Callable[[Tensor], Tensor]
    remark: str
    choices: Mapping[str, Sequence[Any]] = {}
    lists: Mapping[str, tuple[str, ...]] = {}


def position_of_largest(values: Tensor) -> Tensor:
    """`argmax` of each row, as (rows, 1) floats."""
    places = torch.arange(float(values.shape[1]))
    is_largest = values == values.amax(1, keepdim=True)
    return torch.where(is_largest, places, places[-1]).amin(1, keepdim=True)


def sensors_on_device(
    pipeline: SensorPipeline, network: nn.Module, answering: Answering
) -> DeviceModel:
    signals = pipeline.signals
    _refuse_what_needs_the_whole(signals, network)
    step, readings = SensorStep(signals, network), _synthetic_readings(signals)

    def answers_by_name() -> tuple[Ints, dict[str, Any]]:
        steps, raw = _sequences_to_check(signals, readings)
        with intercept(run_loop):
            outputs = signals.outputs(signals.encode(raw), TorchRunner(network))
        return steps, pipeline.answers(outputs)

    def answers() -> Floats:
        steps, columns = answers_by_name()
        for name, values in answering.choices.items():
            columns[name] = list(map(list(values).index, columns[name]))
        table = np.full((len(readings), len(columns)), np.nan)
        table[steps] = np.column_stack(list(columns.values()))
        return table

    names = tuple(answers_by_name()[1])
    return DeviceModel(
        step=lambda x, carried: answering.compute(step(x, carried)),
        signature=_signature(pipeline, names, answering),
        readings=readings.astype(np.float32),
        answers=answers,
        decisions=tuple(map(names.index, answering.choices)),
    )


def _refuse_what_needs_the_whole(signals: Signals, network: nn.Module) -> None:
    offending = {
        "reads each sequence backwards too. Train it with --no-bidirectional": any(
            isinstance(each, Layer) and each.bidirectional for each in network.modules()
        ),
        "starts afresh at every step, on the last samples. Train it without --crop": (
            signals.framing.crop
        ),
        "repeats a short sequence. Train it without --padding circular": signals.framing.circular,
    }
    if reason := next((reason for reason, holds in offending.items() if holds), None):
        raise GatewiseError(f"C takes one reading at a time, and this model {reason}.")


def _signature(
    pipeline: SensorPipeline, outputs: tuple[str, ...], answering: Answering
) -> Signature:
    columns, preparation = pipeline.columns, pipeline.signals.preparation
    inputs = (*preparation.columns, *columns.events, *filter(None, [columns.downtime]))
    lists = {"INPUT_NAMES": inputs, "OUTPUT_NAMES": outputs, **answering.lists}
    remarks = ["x holds the raw readings, in the order of INPUT_NAMES. Give NAN for a gap."]
    for position, values in enumerate(preparation.categories.values(), len(preparation.numeric)):
        lists[f"X{position}_CATEGORIES"] = values
        remarks.append(f"x[{position}] is a position in X{position}_CATEGORIES, or else -1.")
    if columns.downtime:
        remarks.append(f"x[{len(inputs) - 1}] is 1 during downtime, and otherwise 0.")
    scope = "this step" if pipeline.signals.framing.per_step else "the sequence so far"
    remarks.append(f"y is the answer for {scope}, in the order of OUTPUT_NAMES. {answering.remark}")
    return Signature(tuple(remarks), lists)


def _synthetic_readings(signals: Signals) -> Floats:
    """Like the training rows in size, with a few gaps. They are exact in float32."""
    framing, preparation, rng = signals.framing, signals.preparation, np.random.default_rng(0)
    steps = int(
        np.clip(3 * max(framing.window, framing.segment), FEWEST_STEPS_CHECKED, MOST_STEPS_CHECKED)
    )
    shape = (steps, len(preparation.numeric))
    waves = np.sin(np.arange(steps)[:, None] / rng.uniform(3, 12, shape[1]) + rng.random(shape[1]))
    numbers = preparation.scaler.invert(waves + 0.3 * rng.standard_normal(shape))
    numbers = numbers.cumsum(axis=0) if signals.difference else numbers
    numbers[rng.random(shape) < 0.03] = np.nan
    sizes = np.array(preparation.category_sizes, np.int64)
    codes = rng.integers(sizes, size=(steps, len(sizes))) - 1
    events = rng.random((steps, len(signals.event_scales))) * signals.event_scales
    downtime = rng.random((steps, int(signals.has_downtime))) < 0.03
    return np.hstack([numbers, codes, events, downtime]).astype(np.float32).astype(np.float64)


def _sequences_to_check(signals: Signals, readings: Floats) -> tuple[Ints, RawSignals]:
    """The steps whose answers the sequences give: all of one, or the last of several."""
    steps, lengths = np.arange(len(readings)), np.array([len(readings)])
    if not signals.framing.per_step:
        later = np.linspace(FIRST_STEPS, len(readings) - 1, LATER_STEPS).astype(int)
        steps = np.union1d(np.arange(FIRST_STEPS), later)
        lengths = steps + 1
    preparation, rows = signals.preparation, readings[ranges(0, lengths)]
    edges = np.cumsum(
        [len(preparation.numeric), len(preparation.categories), len(signals.event_scales)]
    )
    numbers, codes, events, downtime = np.hsplit(rows, edges)
    labels = [
        np.array([*values, None], object)[column.astype(int)]
        for values, column in zip(preparation.categories.values(), codes.T, strict=True)
    ]
    return steps, RawSignals(
        numbers,
        labels,
        offsets_of(lengths),
        events if signals.event_scales else None,
        downtime[:, 0] > 0 if signals.has_downtime else None,
    )
