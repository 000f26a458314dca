"""From a regressor's training data to its recordings and its pipeline."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.errors import GatewiseError
from gatewise.tasks.regress.pipeline import RegressPipeline
from gatewise.tasks.regress.settings import RegressSettings
from gatewise.tasks.regress.training import life
from gatewise.tasks.shared.preparation import Scaler, take_log
from gatewise.tasks.shared.sensors.columns import SensorColumns
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.training import examples
from gatewise.tasks.shared.sensors.training.leaks import refuse_leaks
from gatewise.tasks.shared.sensors.training.survey import describe, survey, with_channels
from gatewise.tasks.shared.sensors.training.weighting import weighted, weights_for

SCALE_OF_A_CONSTANT = 1e-12
# Wear builds up slowly, so the units start with memories of up to a hundred steps.
SLOW_MEMORY = {"chrono": 100}


def with_life_defaults(settings: RegressSettings) -> RegressSettings:
    """The settings, with what `--remaining-life` implies."""
    if not settings.targets.remaining_life:
        if settings.targets.failed:
            raise GatewiseError("--failed marks the units for --remaining-life, which is not set.")
        return settings
    if settings.data.per_step is False:
        raise GatewiseError("--remaining-life has a value for each step. Drop --no-per-step.")
    if settings.model.cell == "lstm":
        settings = settings.with_defaults(cell_options=SLOW_MEMORY)
    return settings.with_defaults(per_step=True)


def read(
    settings: RegressSettings, columns: SensorColumns, data: Any, y: Any, **reading: Any
) -> Recordings:
    """Recordings to learn from. Only here is remaining life derived from their ends."""
    cap, failed = settings.targets.remaining_life, settings.targets.failed
    recordings = columns.read(data, y, answers=y is not None or not cap, **reading)
    if cap and y is None:
        recordings = replace(recordings, answers=life.life_left(recordings, cap, failed))
    if recordings.answers_for(per_step=True).isna().all():
        raise GatewiseError(f"{recordings.name}: every target is empty.")
    return recordings


def read_training(
    settings: RegressSettings, data: Any, y: Any, sample_weight: Any, parent: RegressPipeline | None
) -> tuple[SensorColumns, Recordings]:
    """Find the columns, read them, and refuse an input that gives the target away."""
    asked, reading = settings.targets, asdict(settings.reading)
    if parent:
        columns, recordings = parent.columns, read(settings, parent.columns, data, y, **reading)
    else:
        roles = SensorColumns(layout="", answer=asked.target)
        columns, source = survey(data, y, settings, roles, also_used=asked.failed)
        recordings = read(settings, columns, source, y, **reading)
        columns, recordings = with_channels(columns, recordings, settings)
    if asked.remaining_life and columns.layout != "arrays" and not columns.id:
        raise GatewiseError("--remaining-life needs --id: the column that tells the units apart.")
    recordings = weighted(recordings, y, sample_weight)
    describe(columns, recordings)
    targets = recordings.answers_for(per_step=True)
    forms_of_target = [targets]
    if asked.remaining_life:
        failure_time = targets + life.elapsed(recordings)
        forms_of_target += [targets.clip(upper=asked.remaining_life), failure_time]
    for answers in forms_of_target:
        refuse_leaks(columns, recordings, answers, settings.data.trust)
    return columns, recordings


def fit_pipeline(
    settings: RegressSettings,
    columns: SensorColumns,
    train: Recordings,
    per_step: bool,
    parent: RegressPipeline | None,
) -> tuple[RegressSettings, RegressPipeline]:
    """The settings with their defaults chosen, and a pipeline that has no interval yet."""
    signals = parent.signals if parent else None
    settings, signals = examples.fit_signals(settings, train, per_step, signals)
    cap, logged = settings.targets.remaining_life, settings.preparation.log
    targets = train.answers_for(per_step).clip(upper=cap).to_numpy(np.float64)
    modelled = take_log(targets, columns.answer or "y") if logged else targets
    scaler = Scaler.fit(modelled[:, None])
    mean, median = pd.Series(targets).mean(), pd.Series(targets).median()
    if train.weights is not None and (known := ~np.isnan(targets)).any():
        weights = weights_for(train, per_step)[known]
        scaler = replace(scaler, mean=np.average(modelled[known], weights=weights, keepdims=True))
        mean = np.average(targets[known], weights=weights)
        median = np.quantile(targets[known], 0.5, weights=weights, method="inverted_cdf")
    # A constant has no deviation to scale by, and the network's noise must not show in it.
    scale = np.where(scaler.high > scaler.low, scaler.scale, SCALE_OF_A_CONSTANT)
    return settings, RegressPipeline(
        columns=columns,
        signals=signals,
        scaler=parent.scaler if parent else replace(scaler, scale=scale),
        mean=float(mean),
        median=float(median),
        log=logged,
        cap=cap,
    )
