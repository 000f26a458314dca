"""A detector's training data, and any labels that come with it."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats
from gatewise.data.reading.cells import name_key
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.tasks.detect.pipeline import DetectPipeline, as_sequences
from gatewise.tasks.detect.settings import DetectSettings
from gatewise.tasks.detect.training.normal import tamed
from gatewise.tasks.shared.preparation import Preparation
from gatewise.tasks.shared.sensors.arrays import spread_answers
from gatewise.tasks.shared.sensors.columns import SensorColumns
from gatewise.tasks.shared.sensors.gaps import LATE, GapCheck
from gatewise.tasks.shared.sensors.rates import intervals_of
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import Signals
from gatewise.tasks.shared.sensors.spans import Framing
from gatewise.tasks.shared.sensors.training.survey import describe, survey, with_channels
from gatewise.tasks.shared.settings import PreparationSettings
from gatewise.wording import listed, quoted

# Drift and faults leave the training range, so only a reading many deviations beyond is warned of.
LEEWAY = 90.0
# In steps, how far jitter may move an interval on a grid; and the share that may stray further.
JITTER, MOST_STRAYS = 0.4, 0.05
# Without a grid, this share of the intervals counts as one step.
USUAL_INTERVALS = 0.98
FEWEST_READINGS = 50
LABEL_WORDS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}


def read_training(
    data: Any, settings: DetectSettings, parent: DetectPipeline | None
) -> tuple[SensorColumns, Recordings]:
    reading = asdict(settings.reading)
    if parent:
        columns, recordings = parent.columns, parent.read(data, **reading)
    else:
        roles = SensorColumns(layout="", answer=settings.alarms.label)
        # An error code rests at 0. A year or a serial number rests elsewhere, and is no reading.
        columns, source = survey(as_sequences(data), None, settings, roles, keep_zeros=True)
        if columns.categories:
            note(
                f"Left out {listed(columns.categories)}: a detector watches only numbers. To watch "
                "a status, give it as a number."
            )
            if not columns.numbers:
                raise GatewiseError("No column of numbers is left to watch. Check --inputs.")
        columns = replace(columns, categories=())
        columns, recordings = with_channels(columns, columns.read(source, **reading), settings)
        columns, recordings = _without_scarce(columns, recordings)
    describe(columns, recordings)
    if not (parent or settings.data.inputs):
        _warn_of_constants(recordings)
    return columns, recordings


def _warn_of_constants(recordings: Recordings) -> None:
    inputs = recordings.inputs
    constants = list(inputs.columns[inputs.min() == inputs.max()])
    if constants:
        warn(
            f"Any other value of {listed(constants)} will alarm, since training shows only one. "
            "Leave out what is no reading with --exclude, and labels with --label."
        )


def _without_scarce(
    columns: SensorColumns, recordings: Recordings
) -> tuple[SensorColumns, Recordings]:
    """A few readings show neither a channel's range nor its changes, so all later ones alarm."""
    counts = recordings.inputs.count()
    # In a short recording, every channel has few readings. That is no reason to drop one.
    scarce = list(counts.index[counts < min(FEWEST_READINGS, counts.max() / 2)])
    if not scarce:
        return columns, recordings
    warn(f"Left out {listed(scarce)}: under {FEWEST_READINGS} readings cannot show what is normal.")
    inputs = recordings.inputs.drop(columns=scarce)
    columns = replace(columns, numbers=tuple(inputs), skipped=(*columns.skipped, *scarce))
    return columns, replace(recordings, inputs=inputs)


def fit_signals(recordings: Recordings, learned: Flags) -> Signals:
    """Every channel has a gap flag, since a reading that is missing must not look stuck."""
    inputs = recordings.inputs[learned]
    inputs = pd.DataFrame(tamed(inputs.to_numpy(np.float64)), columns=inputs.columns)
    preparation = Preparation.fit(inputs, PreparationSettings())
    return Signals(
        framing=Framing(per_step=True),
        preparation=preparation,
        gaps=preparation.numeric,
        has_downtime=recordings.downtime is not None,
        interval=_step_length(recordings),
        leeway=LEEWAY,
    )


def _step_length(recordings: Recordings) -> float:
    """The step of the times' grid, or a time that few intervals exceed if they have no grid."""
    if recordings.instants is None:
        return 1.0
    intervals, _ = intervals_of(recordings)
    step = float(np.median(intervals))
    long = intervals >= LATE * step
    strays = (np.abs(intervals - step) > JITTER * step) & (intervals < (2 - JITTER) * step)
    # Long intervals that mostly follow one another are a slower rate, and hide no rows.
    has_one_rate = (long[1:] & long[:-1]).sum() <= long.sum() / 2
    if has_one_rate and strays.mean() <= min(long.mean(), MOST_STRAYS):
        return step
    return float(np.quantile(intervals, USUAL_INTERVALS, method="lower"))


def fit_gap_check(pipeline: DetectPipeline, recordings: Recordings, paces: list[float]) -> GapCheck:
    """It also counts the long intervals that the network takes for usual ones."""
    signals = pipeline.signals
    interval = pipeline.rate.usual if pipeline.rate else signals.interval
    check = GapCheck(interval, dict(zip(pipeline.channels, paces, strict=True)))
    return check.held_to(signals.raw(recordings), has_grid=signals.interval < LATE * interval)


def not_faulty(recordings: Recordings, y: Any, label: str | None, usual: str | None) -> Flags:
    labels = labels_of(recordings, y, label, usual)
    return np.ones(len(recordings.rows), bool) if labels is None else labels != 1


def apart_from_labels(
    pipeline: DetectPipeline, recordings: Recordings, y: Any, label: str | None
) -> tuple[Recordings, Floats | None]:
    """The readings to score, and their labels.

    Labels that marked no fault in training look like a constant channel, so they are watched. Such
    a channel is held at its normal value, or it would give the answers away.
    """
    scaler, inputs = pipeline.signals.preparation.scaler, recordings.inputs
    normal = pd.Series(scaler.low, pipeline.channels)[scaler.low == scaler.high]
    varying = replace(recordings, inputs=inputs.drop(columns=normal.index))
    labels = labels_of(varying, y, label, pipeline.columns.answer)
    if labels is None or not (labels == 1).any():
        return recordings, labels
    known = ~np.isnan(labels)
    copies = [name for name in normal.index if (inputs[name] == labels)[known].all()]
    if copies:
        note(f"Scored without {listed(copies)}, which would give the labels away.")
    return replace(recordings, inputs=inputs.assign(**normal[copies])), labels


def labels_of(
    recordings: Recordings, y: Any, label: str | None, usual: str | None
) -> Floats | None:
    """For each step: 1 in a fault, 0 outside, or NaN. `usual` is a column that may be absent."""
    table = recordings.table
    if y is None and table is not None and (label or (usual and table.has(usual))):
        column = table.find(label or str(usual))
        if name_key(column) in map(name_key, recordings.inputs):
            raise GatewiseError(
                f"The model watches {quoted(column)} as a channel, so it would be scored on labels "
                "that it reads. Train it again, and name that column with --label."
            )
        y = table.labels(column)
    if y is None and label:
        raise GatewiseError(f"{recordings.name} has no named columns. Give the labels as y.")
    if y is None:
        return None
    if table is None and len(recordings) == 1 and np.shape(y) == recordings.rows.shape:
        y = [np.asarray(y)]
    given = spread_answers(y if table is None else np.asarray(y, object), recordings)
    labels = given.astype("str").str.strip().str.lower().map(LABEL_WORDS).astype(np.float64)
    if (unclear := labels.isna() & given.notna()).any():
        raise GatewiseError(
            f"{recordings.name}: the label {quoted(given[unclear].iloc[0])} is unclear. Mark a "
            "fault with 1 or true, and a normal row with 0 or false."
        )
    if labels.isna().all():
        raise GatewiseError(f"{recordings.name}: every label is empty.")
    return labels.to_numpy()
