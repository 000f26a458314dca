"""The detector."""

from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gatewise.arrays import Flags, Floats, Ints, ranges, run_starts
from gatewise.doctor.case import Context
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.diagnosing import ROWS, Results
from gatewise.estimator.excerpts import Excerpts, steps_to_sign
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.report import LINEAR_MODEL, Report, Scorer, with_warnings
from gatewise.estimator.splitting import held_out
from gatewise.notes import note, warn
from gatewise.tasks.detect.pipeline import ERROR, DetectPipeline, Mahalanobis
from gatewise.tasks.detect.settings import DRIFT_STEPS, DetectSettings
from gatewise.tasks.detect.training import reading
from gatewise.tasks.detect.training.device import answering
from gatewise.tasks.detect.training.network import DetectNetwork
from gatewise.tasks.detect.training.normal import RESOLUTION, Normal, precision_of, without
from gatewise.tasks.detect.training.scores import against_labels, without_labels
from gatewise.tasks.detect.training.threshold import (
    CALMEST_SPELL,
    threshold_for,
    threshold_for_units,
)
from gatewise.tasks.shared.sensors.rates import fit_rate
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.training.device import sensors_on_device
from gatewise.tasks.shared.sensors.training.splitting import (
    copies_and_units,
    evidence_groups,
    fingerprints,
)
from gatewise.train import Batch
from gatewise.wording import counted

FEWEST_ROWS = 50
# With this many units, whole ones are held out. With fewer, the end of each is.
MANY_UNITS = 10
# With few units, the threshold must also hold for so many spells of their rows.
SPELLS, SHORTEST_SPELL = 40, 32
# New rows seldom alarm more than this many times the rate plus one row of the training data.
MOST_EXCESS = 5
FEWEST_STEPS, MOST_STEPS, ROWS_FOR_EACH_STEP = 500, 3000, 40
# Errors are taken to follow Student's t with these degrees of freedom, so a fault teaches little.
DEGREES = 4


class Detector(Estimator[DetectSettings, DetectPipeline]):
    """Learns what is normal, and scores each step. It takes `train detect`'s settings.

    Example:
        model = Detector(id="pump", time="second").fit(normal)
        model.predict(frame)  # a table: pump, time, score, alarm, cause
        model.evaluate(frame, label="broken")
    """

    task: ClassVar[str] = "detect"

    network: DetectNetwork

    @with_warnings
    def evaluate(
        self, data: Any, y: Any = None, label: str | None = None, **options: Any
    ) -> Report:
        """With labels: AUC, average precision, events caught, delay and false alarms.

        Without them: the error of the forecasts, and the share of rows that alarm.

        Args:
            y, label: A value for each row, or a column, that is 1 or true during a fault.
        """
        recordings = self.pipeline.read(data, **options)
        recordings, labels = reading.apart_from_labels(self.pipeline, recordings, y, label)
        scorer = (
            self._unlabelled(recordings) if labels is None else self._labelled(recordings, labels)
        )
        scored = slice(None) if labels is None else ~np.isnan(labels)
        return self._evaluation_report(scorer, recordings.name, self._known(recordings)[:, scored])

    def on_device(self, network: nn.Module) -> DeviceModel:
        return sensors_on_device(self.pipeline, network, answering(self.pipeline))

    def build_network(self, stack: MakeStack) -> nn.Module:
        return DetectNetwork(len(self.pipeline.channels), stack)

    @property
    def trained_part(self) -> nn.Module:
        return self.network.corrector

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        change, level, log_spread = output.chunk(3, dim=-1)
        wanted_change, wanted_level = target.chunk(2, dim=-1)
        errors = torch.cat([(wanted_change - change) / log_spread.exp(), wanted_level - level], -1)
        losses = (DEGREES + 1) / 2 * torch.log1p(errors**2 / DEGREES)
        return losses + torch.cat([log_spread, torch.zeros_like(level)], dim=-1)

    def batch(self, data: Any, rows: int = 32, **options: Any) -> Batch:
        recordings = self.pipeline.read(data, **options)
        every = np.ones(len(recordings.rows), bool)
        return self._normal(recordings).batches(every, rows, self.settings.training.seed)(0)

    def example_like(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self.pipeline.probe(*inputs["x"].shape[:2])

    def describe(self, batch: Batch, context: Context) -> Context:
        # Readings that nobody can forecast are watched just as well, so skill is not asked for.
        assert context.task is not None
        derived = [None] * batch.inputs["x"].shape[-1]
        return replace(context, argument="x", names=derived, task=replace(context.task, score=None))

    def examine(
        self, data: Any, y: Any = None, label: str | None = None, **options: Any
    ) -> tuple[Batch, Results]:
        results = Results.of(self.evaluate(data, y, label, **options))
        return self.batch(data, ROWS, **options), replace(results, report=None)

    def _fit(self, data: Any, y: Any) -> None:
        parent = self.parent.pipeline if self.parent else None
        columns, recordings = reading.read_training(data, self.settings, parent)
        usable = reading.not_faulty(recordings, y, self.settings.alarms.label, columns.answer)
        units = copies_and_units(recordings)
        is_fleet = units.max() + 1 >= MANY_UNITS
        held = self._held_out(recordings, units, is_fleet)
        learned = usable & ~held
        if learned.sum() < FEWEST_ROWS or recordings.lengths.max() < 2:
            raise GatewiseError(
                f"{recordings.name} has too few steps to learn what is normal. It takes at least "
                f"{FEWEST_ROWS} rows beside the held-out share, in sequences of several steps."
            )
        signals = parent.signals if parent else reading.fit_signals(recordings, learned)
        rate = parent.rate if parent else fit_rate(recordings)
        self.pipeline = DetectPipeline(columns=columns, signals=signals, rate=rate)
        self.settings = self.settings.with_defaults(
            hidden=24 if len(self.pipeline.channels) <= 8 else 64,
            max_steps=int(np.clip(learned.sum() // ROWS_FOR_EACH_STEP, FEWEST_STEPS, MOST_STEPS)),
            batch_size=16,
            learning_rate=0.1 if self.settings.training.optimizer == "sgd" else 0.01,
            weight_decay=0.1 if self.settings.training.optimizer == "adamw" else 0.0,
        )
        self.network = self._new_network()  # type: ignore[assignment]

        normal = self._normal(recordings)
        if not parent:
            normal.measure_changes(learned)
            # The second fit sees gaps bridged by the first.
            normal.fit_linear(learned)
            normal.fit_linear(learned)
        normal.limit_trust(learned)
        paces = self.network.changes.cell.get_buffer("pace").tolist()
        gap_check = reading.fit_gap_check(self.pipeline, recordings, paces)
        self.pipeline = replace(self.pipeline, gap_check=gap_check)
        before_held = np.add.reduceat(~held, recordings.starts, dtype=np.int64)
        self.seen = self.seen.including(fingerprints(recordings).beginnings(before_held))
        signed = steps_to_sign(recordings.starts, before_held)
        self.seen = self.seen.with_excerpts(Excerpts.of_steps(*_channels(recordings), signed))
        valid, checked = recordings, held & usable
        if self.settings.run.valid is not None:
            source, labels = self.settings.run.valid_data_and_y
            valid = self.pipeline.read(source, **asdict(self.settings.reading))
            checked = reading.not_faulty(valid, labels, None, columns.answer)
        copies = self._known(valid)[1]
        if valid is not recordings and (reason := _why_unusable(valid, checked, copies)):
            raise GatewiseError(f"{valid.name} cannot validate: {reason}, or leave out --valid.")
        checked = checked & ~copies
        checking = normal if valid is recordings else self._normal(valid)
        self._learn(normal, learned, checking, checked)

        alarms = self.settings.alarms
        drift_steps = alarms.drift_steps or min(DRIFT_STEPS, normal.longest_memory)
        checking.forget_levels(checked, drift_steps)
        normal.measure_monitor(usable, learned, drift_steps)
        if checked.any():
            checking.widen_levels(checked, drift_steps)
            self._set_thresholds(normal, learned, checking, checked, is_fleet)
        else:
            warn("No unlearned row is held out, so there may be more false alarms than asked for.")
            self._set_thresholds(normal, learned, normal, learned, is_fleet)
        # The threshold must hold for whole rows, so it is set before any allowance for gaps.
        normal.measure_fragility(usable, alarms.false_alarm_rate, self.settings.training.seed)
        self._describe_alarms(recordings.name, normal, is_fleet)
        if checked.any():
            groups = evidence_groups(valid, per_step=True)[checked]
            self.report = self._validation_report(self._unlabelled(valid, checked), groups)
            self.report.notes.append("The threshold was set on these rows.")

    def _known(self, recordings: Recordings) -> Flags:
        """Two rows: the steps that were learned, and those that may be."""
        if not len(self.seen.hashes):
            return np.zeros((2, len(recordings.rows)), bool)
        known = np.tile(self.seen.steps_in(fingerprints(recordings)), (2, 1))
        others = np.flatnonzero(~known[0])
        known[1, others] = self.seen.noisy_copies(*_channels(recordings), others)
        return known

    def _held_out(self, recordings: Recordings, units: Ints, is_fleet: bool) -> Flags:
        """Whole units, or the end of each."""
        share = 0 if self.settings.run.valid is not None else self.settings.data.valid_share
        owners = recordings.owners
        if not is_fleet:
            return ranges(0, recordings.lengths) >= (1 - share) * recordings.lengths[owners]
        known = np.logical_and.reduceat(self._known(recordings)[1], recordings.starts)
        return held_out(units, None, share, self.settings.training.seed, known)[owners]

    def _learn(self, normal: Normal, learned: Flags, valid: Normal, checked: Flags) -> None:
        training = self.settings.training
        batches = normal.batches(learned, training.batch_size, training.seed, varied=True)
        self._sample, validation = batches(0), None
        if checked.any():
            validation = [valid.batches(checked, ROWS, training.seed)(0)]
        self._train(batches, validation)

    def _set_thresholds(
        self, train: Normal, learned: Flags, valid: Normal, checked: Flags, is_fleet: bool
    ) -> None:
        """Set both the model's and the baseline's, on the checked rows that do not seem faulty."""
        of_train, suspect = train.judged()
        of_valid, valid_suspect = (of_train, suspect) if valid is train else valid.judged()
        learned, checked = without(learned, suspect), without(checked, valid_suspect)
        rate = self.settings.alarms.false_alarm_rate
        width = max(len(learned) // SPELLS, SHORTEST_SPELL)

        def threshold(of_valid: Floats, of_train: Floats) -> float:
            runs = valid.runs(of_valid, checked), train.runs(of_train, learned)
            if is_fleet:
                return threshold_for_units(*runs, rate)
            spells = _spells(of_valid[checked], width), _spells(of_train[learned], width)
            least = threshold_for(*spells, rate, CALMEST_SPELL)
            if len(train.lengths) == 1:
                return least
            # Among few units, one with a faint fault would pass for a rough one.
            held, known = ([_calm_rows(run, least) for run in each] for each in runs)
            return max(least, threshold_for_units(held, known, rate, parts=2))

        self.network.threshold.fill_(threshold(of_valid, of_train))
        values = train.readings[learned]
        baseline = Mahalanobis(values.mean(axis=0), precision_of(values, RESOLUTION))
        distances = (baseline.scores(each.readings)[:, None] for each in (valid, train))
        baseline = replace(baseline, precision=baseline.precision / threshold(*distances) ** 2)
        self.pipeline = replace(self.pipeline, baseline=baseline)

    def _describe_alarms(self, name: str, train: Normal, is_fleet: bool) -> None:
        rate, threshold = self.settings.alarms.false_alarm_rate, self.network.threshold.item()
        statistics, suspect = train.judged()
        owners = train.owners[train.given]
        if stretches := int(suspect[run_starts(suspect.astype(int), owners)].sum()):
            note(
                f"{counted(suspect.sum(), 'row')}, in {counted(stretches, 'place')}, look like "
                "faults and do not count as normal. `predict` on the training data shows them."
            )
        share = (statistics.max(axis=1) > threshold).mean()
        most = min(100 * MOST_EXCESS * (rate + 1 / len(owners)), 99)
        later = "new units like these" if is_fleet else "more rows like these"
        note(
            f"It alarms on {share:.2%} of the rows of {name}. The threshold aims at false alarms "
            f"on {100 * rate:g}%. On {later}, expect up to {most:.2g}%."
        )

    def _labelled(self, recordings: Recordings, labels: Floats) -> Scorer:
        pipeline, known = self.pipeline, ~np.isnan(labels)
        assert pipeline.baseline is not None
        scores = pipeline.answers(pipeline.outputs(recordings, self.runner))["score"]
        baseline = pipeline.baseline.scores(self._normal(recordings).readings)
        columns: list[Any] = [each[known] for each in (scores, baseline, labels, recordings.owners)]
        return lambda title, rows: against_labels(title, *(each[rows] for each in columns))

    def _unlabelled(self, recordings: Recordings, among: Any = slice(None)) -> Scorer:
        outputs = self.pipeline.outputs(recordings, self.runner)
        normal = self._normal(recordings)
        tracked = normal.track()
        simple = {
            "last value": tracked.change,
            LINEAR_MODEL: self.network.linear_errors(tracked)[0],
        }
        steps = pd.DataFrame(
            {
                name: (x.abs() * tracked.weight).mean(dim=1).cpu().numpy()[normal.given]
                for name, x in simple.items()
            }
            | {"error": outputs[:, ERROR], "alarm_rate": self.pipeline.answers(outputs)["alarm"]}
        )[among]
        return lambda title, rows: without_labels(title, steps[rows])

    def _normal(self, recordings: Recordings) -> Normal:
        signals = self.pipeline.signals
        return Normal(self.network, *signals.restored(signals.encode(recordings)))


def _why_unusable(valid: Recordings, normal: Flags, copies: Flags) -> str | None:
    """What keeps a --valid file from setting the threshold, and a way out."""
    if not normal.any():
        return "all its rows are labelled as faults. Give normal rows"
    scored = normal & (ranges(0, valid.lengths) > 0)
    if not scored.any():
        return "no normal row has a row before it to be forecast from. Give longer sequences"
    if copies[scored].all():
        return (
            "its normal rows seem to be copies of learned ones, and would set the threshold far "
            "too low. Give rows from another time. If the signal just repeats itself, train on "
            "several cycles with their noise"
        )
    return None


def _spells(values: Floats, width: int) -> list[Floats]:
    return np.array_split(values, max(len(values) // width, 1))


def _calm_rows(run: Floats, limit: float) -> Floats:
    """Without the stretches in which a fifth of the rows or more score above `limit`."""
    share = pd.Series(run.max(axis=1) > limit).rolling(2 * SHORTEST_SPELL, 1, center=True).mean()
    return run[without(np.ones(len(run), bool), share.to_numpy() >= 0.2)]


def _channels(recordings: Recordings) -> tuple[Floats, Ints]:
    return recordings.inputs.select_dtypes("floating").to_numpy().T, recordings.owners
