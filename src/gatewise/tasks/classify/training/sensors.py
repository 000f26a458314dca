"""The classifier's input adapter for sensor runs."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from torch import nn

from gatewise.arrays import Flags, Floats, Ints
from gatewise.doctor.case import Context
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.seen import SeenData
from gatewise.estimator.space import Space
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.pipeline import SensorClassifyPipeline
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.training.adapter import Prepared
from gatewise.tasks.classify.training.calibration import Blending
from gatewise.tasks.classify.training.device import answering
from gatewise.tasks.classify.training.examples import Batches, LabelledExamples
from gatewise.tasks.classify.training.filtered import FilteredNetwork
from gatewise.tasks.shared.sensors.columns import SensorColumns
from gatewise.tasks.shared.sensors.rates import fit_rate
from gatewise.tasks.shared.sensors.training import baseline, plan, splitting
from gatewise.tasks.shared.sensors.training import examples as sensor_examples
from gatewise.tasks.shared.sensors.training.device import sensors_on_device
from gatewise.tasks.shared.sensors.training.leaks import refuse_leaks
from gatewise.tasks.shared.sensors.training.linear import LinearSensors
from gatewise.tasks.shared.sensors.training.network import SensorNetwork
from gatewise.tasks.shared.sensors.training.survey import describe, survey, with_channels
from gatewise.tasks.shared.sensors.training.weighting import weighted, weights_for
from gatewise.train import Batch


class LabelledRuns(LabelledExamples[SensorClassifyPipeline]):
    def fingerprints(self) -> Fingerprints:
        return splitting.fingerprints(self.read)

    def with_signatures(self, seen: SeenData) -> SeenData:
        return splitting.with_signatures(seen, self.read)

    def learned(self, seen: SeenData) -> Flags:
        return splitting.learned(seen, self.read, self._per_step)[:, self._labelled]

    def is_learnable(self) -> bool:
        return splitting.is_learnable(self.read, self._every_group, self._per_step)

    def fit_baseline(self, start: Floats | None) -> Floats:
        signals, count = self.pipeline.signals, len(self.pipeline.classes)
        codes, weights = self._every_code, self._every_weight
        return baseline.fit_classes(signals, self._encoded, codes, weights, count)

    def baseline_logits(self, weights: Floats) -> Floats:
        return baseline.outputs(self.pipeline.signals, self._encoded, weights)[self._labelled]

    def _sample_weights(self) -> Floats:
        return weights_for(self.read, self._per_step)

    def _evidence_groups(self) -> Ints:
        return splitting.evidence_groups(self.read, self._per_step, self.independent)

    def _batches(self, codes: Ints, weights: Floats, size: int, seed: int, noise: float) -> Batches:
        return sensor_examples.batches(
            self.pipeline.signals, self._encoded, codes, weights, size=size, seed=seed, noise=noise
        )

    @property
    def _per_step(self) -> bool:
        return self.pipeline.signals.framing.per_step


# This module is an `InputAdapter`, and this is one of its functions.
labelled = LabelledRuns


def prepare(
    settings: ClassifySettings,
    data: Any,
    y: Any,
    sample_weight: Any,
    parent: SensorClassifyPipeline | None,
    seen: SeenData,
) -> Prepared:
    reading = asdict(settings.reading)
    if parent:
        columns, at_any_rate = parent.columns, replace(parent, rate=None)
        recordings = at_any_rate.read(data, y, answers=True, **reading)
    else:
        roles = SensorColumns(layout="", answer=settings.labels.label, labelled=True)
        columns, source = survey(data, y, settings, roles)
        recordings = columns.read(source, y, answers=True, **reading)
        columns, recordings = with_channels(columns, recordings, settings)
    recordings = weighted(recordings, y, sample_weight)
    describe(columns, recordings)
    per_step = plan.has_answer_for_each_step(recordings, settings)
    name = recordings.name
    classes = parent.classes if parent else Classes.fit(recordings.answers_for(per_step), name)
    labels = recordings.answers_for(per_step=True)
    refuse_leaks(columns, recordings, labels, settings.data.trust)

    valid = None
    if settings.run.valid is not None:
        valid = columns.read(*settings.run.valid_data_and_y, answers=True, **reading)
    codes = classes.codes(labels, name)
    split = splitting.split(recordings, valid, codes, settings, seen, per_step)
    train = split.train
    settings, signals = sensor_examples.fit_signals(
        settings, train, per_step, parent.signals if parent else None
    )
    if not per_step and len(train) < plan.FEW_SEQUENCES:
        settings = settings.with_defaults(noise=0.4, label_smoothing=0.1)
    if not parent:
        settings = plan.with_filters(settings, signals, train)
    span = int(np.median(signals.framing.windows(train.offsets).lengths))
    pipeline = SensorClassifyPipeline(
        classes=classes,
        like_scikit_learn=y is not None,
        columns=columns,
        signals=signals,
        rate=fit_rate(recordings, parent.rate if parent else None),
        span=parent.span if parent else span,
    )
    return Prepared(settings, plan.in_recurrent_steps(settings), pipeline, split)


def build_network(
    pipeline: SensorClassifyPipeline, settings: ClassifySettings, stack: MakeStack
) -> nn.Module:
    network = SensorNetwork(pipeline.signals, settings, stack, len(pipeline.classes))
    filters = settings.signals.filters
    return FilteredNetwork(network, pipeline, filters) if filters else network


def build_linear_network(pipeline: SensorClassifyPipeline) -> nn.Module:
    return LinearSensors(pipeline.signals, len(pipeline.classes), with_spread=False)


def trained_part(network: nn.Module) -> nn.Module:
    return network.network if isinstance(network, FilteredNetwork) else network


def fit_filters(
    network: nn.Module, examples: LabelledRuns, parent: Any, seed: int
) -> Floats | float:
    return (
        network.fit_linear(examples, parent, seed) if isinstance(network, FilteredNetwork) else 0.0
    )


def blending(network: nn.Module, settings: ClassifySettings) -> Blending | None:
    if not isinstance(network, FilteredNetwork):
        return None
    return Blending("fixed filters", usual_share=0.85, spread=0.15, alone=network.filters_alone)


def blend_in(network: nn.Module, share: float, baseline: Floats, shift: Floats) -> None:
    if isinstance(network, FilteredNetwork):
        network.share.fill_(share)


def on_device(pipeline: SensorClassifyPipeline, network: nn.Module) -> DeviceModel:
    return sensors_on_device(pipeline, network, answering(pipeline.classes))


def search_space(pipeline: SensorClassifyPipeline) -> Space:
    return sensor_examples.search_space(pipeline.signals)


def with_input_names(context: Context, pipeline: SensorClassifyPipeline, batch: Batch) -> Context:
    return sensor_examples.with_input_names(context, pipeline.signals, batch)
