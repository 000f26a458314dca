"""What every task's estimator shares: fitting, and what the doctor and the studies ask of it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, cast

from torch import Tensor, nn

from gatewise import train
from gatewise.arrays import Flags, Ints
from gatewise.data import FilePath, check_output
from gatewise.data.outputs import MODEL, claimed
from gatewise.doctor import Diagnosis, Recorder
from gatewise.doctor.case import Context
from gatewise.doctor.recorder import case_of
from gatewise.errors import GatewiseError
from gatewise.estimator import diagnosing, saving
from gatewise.estimator.candidate import Candidate
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.diagnosing import Results
from gatewise.estimator.evaluation import Evaluation
from gatewise.estimator.linear import LinearFilter
from gatewise.estimator.model import P, S, TaskModel
from gatewise.estimator.placing import placed
from gatewise.estimator.report import (
    UNKNOWN_PAST,
    Report,
    Scorer,
    evaluation_report,
    validation_report,
)
from gatewise.estimator.resuming import ResumeFolder
from gatewise.estimator.sizing import Widths, choose_hidden
from gatewise.estimator.space import Space, common_space
from gatewise.notes import collect, warn
from gatewise.scan.random_state import seeded
from gatewise.settings import TrainSettings
from gatewise.settings.fields import Trait
from gatewise.settings.model import asks_for_search
from gatewise.train import Batch, Callback, History, Interrupted, Validation, distributed
from gatewise.train.objective import device_of
from gatewise.train.threads import threads_for


class Estimator(TaskModel[S, P]):
    """The base of `Forecaster`, `Classifier` and the rest. It takes settings as flat keywords.

    Attributes:
        notes, warnings: What `fit` said about the data and the model.
    """

    # The metric by which a diagnosis tells whether the model has learned, if not the headline.
    judged_by: ClassVar[str | None] = None
    # Baselines that every report holds, and that `compare` may therefore be asked for.
    trivial_baselines: ClassVar[tuple[str, ...]] = ()
    # Whether `_fit` heeds `_sample_weight`.
    takes_weights: ClassVar[bool] = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.parent: Self | None = None
        self._callbacks: Sequence[Callback] = ()
        self._sample_weight: Any = None
        self._resume: ResumeFolder | None = None
        # For the closing diagnosis, where noise in the training batches would hide a leak.
        self._sample: Batch | None = None
        self._until_fitted = ExitStack()

    @abstractmethod
    def _fit(self, data: Any, y: Any) -> None:
        """Set `pipeline`, then `network` from `_new_network`; call `_train`; set `report`.

        Validate only on what `seen` does not hold, and add to it whatever is trained on. It runs
        on a copy, of which `fit` keeps only the attributes that this class lists.
        """

    @abstractmethod
    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """The training loss, not reduced."""

    @abstractmethod
    def batch(self, data: Any, rows: int = 32, **options: Any) -> Batch:
        """Some examples from `data`, as the network and the loss take them."""

    @abstractmethod
    def evaluate(self, data: Any, **options: Any) -> Report:
        """Score the model on `data`, beside trivial baselines."""

    def watch(self, data: Any, title: str | None = None, **options: Any) -> Evaluation:
        """`evaluate`, with any advice that the task has, and a page to `save`."""
        return Evaluation(self.evaluate(data, **options), title or type(self).__name__)

    def build_linear_network(self) -> nn.Module:
        """A linear baseline with the network's inputs and outputs."""
        width = self.settings.model.hidden[-1]

        def stack(size: int, bidirectional: bool = False, hidden: int = width, **_: Any) -> Any:
            return LinearFilter(size, hidden, centred=bidirectional)

        return self.build_network(stack)

    def search_space(self) -> Space:
        """What `tune` searches, around the settings of this trained model."""
        return common_space(self.settings)

    def describe(self, batch: Batch, context: Context) -> Context:
        """Add what a diagnosis cannot measure, such as the names of the batch's inputs."""
        return context

    def examine(self, data: Any, **options: Any) -> tuple[Batch, Results]:
        """For a diagnosis: a batch of the data, and how the model does on all of it."""
        batch = self.batch(data, diagnosing.ROWS, **options)
        return batch, Results.of(self.evaluate(data, **options))

    def comparable(self, data: Any, options: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        """The options of `evaluate` for comparing two forms of this network on `data`.

        If the answers had to be assumed, the second result says so.
        """
        return options, None

    def example_like(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Input for the whole network, of the size of `inputs`, which are the trained part's."""
        return inputs

    def on_device(self, network: nn.Module) -> DeviceModel:
        """The model as a device runs it, around `network`, which is a copy of its own."""
        raise GatewiseError(
            "Only a model of sensor readings can become C. Export this one to an .onnx file."
        )

    def fit(
        self,
        data: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        output: FilePath | None = None,
        callbacks: Sequence[Callback] = (),
        **settings: Any,
    ) -> Self:
        """Train on a file, a DataFrame or arrays. A failure leaves the estimator as it was.

        Args:
            y: Labels or targets, when `data` does not hold them.
            sample_weight: How much each label or target counts, in the order of `y` or the rows.
            output: Where to save the model. It also lets `resume=True` continue a killed run.
            callbacks: Watchers of the training loop, such as `gatewise.train.ProgressBar()`.
            settings: Further settings, for this fit alone.
        """
        if sample_weight is not None and not self.takes_weights:
            raise GatewiseError(f"a {type(self).__name__} takes no sample_weight.")
        keywords, given = {**self._keywords, **settings}, (data, y, sample_weight)
        fresh = self._unfitted(keywords)
        check_output(output, (data, *fresh.settings.input_files()), MODEL)
        distributed.join(distributed.choose_device(fresh.settings.run.device))
        with claimed(None if distributed.rank() else output), collect() as said:
            if asks_for_search(keywords):
                hidden = choose_hidden(partial(self._try_widths, keywords, given, callbacks))
                fresh = self._unfitted({**keywords, "hidden": hidden})
            fresh._fit_watched(given, output, callbacks)
            self.settings, self.pipeline = fresh.settings, fresh.pipeline
            self.network, self._runner = fresh.network, None
            self.history, self.report = fresh.history, fresh.report
            self.seen, self.baseline = fresh.seen, fresh.baseline
            self.for_updates = fresh.for_updates
            self.notes, self.warnings = said.others, said.warnings
            self._conclude(output, fresh._resume)
        return self

    def score(self, data: Any, y: Any = None, **options: Any) -> float:
        """The headline metric of `evaluate`, negated if need be so that higher is better."""
        report = self.evaluate(data, **(options if y is None else {"y": y, **options}))
        if math.isnan(report.error):
            warn(f"The score is NaN, as {report.headline} is not defined on this data.")
        return -report.error

    def diagnose(
        self, data: Any, y: Any = None, title: str | None = None, **reading: Any
    ) -> Diagnosis:
        """Examine the model on data like the training data, with the history of its training."""
        with collect():  # the data is read twice, and a warning is given once
            batch, results = self.examine(data, **(reading if y is None else {"y": y, **reading}))
        batch = batch.to(device_of(self.network))
        context = self._context(batch, self.history)
        context = results.added_to(replace(context, title=title or context.title), self.judged_by)
        return Diagnosis(case_of(self.trained_part, batch, self.loss, context))

    def save(self, path: FilePath) -> None:
        """Write the model file, which `gatewise.load` opens."""
        saving.save(self, path)

    @property
    def trained_part(self) -> nn.Module:
        """What `batch` feeds, the loss judges and a diagnosis examines."""
        return self.network

    def _fit_watched(
        self, given: tuple[Any, Any, Any], output: FilePath | None, callbacks: Sequence[Callback]
    ) -> None:
        """`_fit`, seeded, with the doctor watching and with snapshots beside `output`.

        `given` is the data, `y` and the sample weights.
        """
        run, (data, y, self._sample_weight) = self.settings.run, given
        if output is not None:
            self._resume = ResumeFolder.beside(output, *given)
        device = distributed.choose_device(run.device)
        recorder = Recorder(run.tensorboard, self._context)
        self._callbacks = (*callbacks, recorder)
        try:
            with self._until_fitted, seeded(self.settings.training.seed, device):
                self._fit(data, y)
                recorder.warn(self._sample)
        except GatewiseError:
            if self._resume and self._resume.begun and not run.resume:
                self._resume.remove()
            raise

    def _try_widths(
        self,
        keywords: dict[str, Any],
        given: tuple[Any, Any, Any],
        callbacks: Sequence[Callback],
        hidden: Widths | None,
    ) -> tuple[Widths, float | None]:
        if keywords.get("init_from") is not None:
            raise GatewiseError("an --init-from model keeps its widths. Leave --hidden auto out.")
        unwanted = dict.fromkeys(self.settings.names_with(Trait.BOOKKEEPING))
        trial = self._unfitted(
            {**keywords, **unwanted, **self.settings.for_trial_run(), "hidden": hidden}
        )
        trial._fit_watched(given, None, [*callbacks, Candidate()])
        if trial.history[0].interrupted:
            raise Interrupted(trial.history[0])
        return trial.settings.model.hidden, trial.history[0].best_loss

    def _context(self, batch: Batch, history: Sequence[History]) -> Context:
        """What a diagnosis knows without the data file, as during training."""
        facts = diagnosing.task_facts(self.settings, self.report, self.judged_by)
        return self.describe(batch, Context(type(self).__name__, history=history, task=facts))

    def _new_network(self) -> nn.Module:
        """A network to train: random, or the parent's under `init_from`."""
        network = (
            self.network_with(self.parent.weights) if self.parent else self.untrained_network()
        )
        return placed(network, self.settings.run.device, self.settings, self.pipeline)

    def _train(
        self,
        batches: Callable[[int], Batch],
        valid: Validation | None = None,
        training: TrainSettings | None = None,
    ) -> History:
        """Run one stage of training on `network`. After Ctrl-C, start no further stage."""
        stage = len(self.history) + 1
        snapshot = self._resume.snapshot(stage, self.settings) if self._resume else None
        training = training or self.settings.training
        before = deepcopy(self.network.state_dict()) if self.history and not valid else None
        # Scoring and the diagnosis, which follow, are as small as the training steps.
        self._until_fitted.enter_context(threads_for(self.network, batches(0)))
        try:
            history = train.fit(
                self.trained_part, batches, self.loss, training, valid, self._callbacks, snapshot
            )
        except Interrupted as interrupt:
            history = interrupt.history
            # Half of a final fit is unchecked, so the weights that were validated are the best.
            if before is not None:
                self.network.load_state_dict(before)
        self.history.append(history)
        return history

    def _warn_unscored(self, consequence: str = "there is no score to report") -> None:
        """Say why nothing is left to validate on."""
        if not self.seen.complete and self.settings.run.valid is None:
            reason = "the --init-from model has no record of which examples it learned"
        elif self.parent or self.settings.run.valid is not None:
            reason = "the model learns, or has learned, every example that could serve"
        else:
            reason = "--valid-share is 0, or too few examples differ from each other"
        warn(
            f"Nothing is held out for validation, so {consequence}: {reason}. Pass new examples "
            "with --valid FILE."
        )

    def _validation_report(self, score: Scorer, groups: Ints) -> Report:
        """`validation_report`, which admits any gap in `seen`."""
        report = validation_report(score, groups)
        if self._sample_weight is not None:
            report.notes.append("The table counts each example once, whatever its weight.")
        if self.seen.complete:
            return report
        return replace(report, notes=[*report.notes, UNKNOWN_PAST], learned=None)

    def _evaluation_report(self, score: Scorer, title: str, known: Flags) -> Report:
        """`known` flags the examples that `seen` holds. It may have a second row, with suspects."""
        learned, suspects = known if known.ndim == 2 else (known, known)
        return evaluation_report(score, title, learned, suspects, self.seen.complete)

    def _conclude(self, output: FilePath | None, resume: ResumeFolder | None) -> None:
        interrupted = next((stage for stage in self.history if stage.interrupted), None)
        if output is not None and distributed.rank() == 0:
            # An unfinished model must not take the place of a finished one.
            path = Path(output)
            path = path.with_stem(f"{path.stem}.interrupted") if interrupted else path
            self.save(path)
            if interrupted:
                warn(
                    f"Interrupted. The best model so far is in {path}. "
                    "Run the same command with --resume to finish."
                )
        if interrupted:
            raise Interrupted(interrupted)
        if resume:
            resume.remove()

    def _unfitted(self, keywords: dict[str, Any]) -> Self:
        """A new estimator. Under `init_from`, it takes what defines the model from its parent."""
        fresh = copy(self)
        Estimator.__init__(fresh, **keywords)
        source = fresh.settings.run.init_from
        if source is None:
            return fresh
        cell = keywords.get("cell")
        parent = source if isinstance(source, Estimator) else saving.load(source, cell)
        if parent.task != self.task:
            raise GatewiseError(f"--init-from names a {parent.task} model, not a {self.task} one.")
        fresh.settings = fresh.settings.inheriting(parent.settings)
        fresh.parent, fresh.seen = cast(Self, parent), parent.seen
        return fresh
