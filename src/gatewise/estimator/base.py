"""What every task's estimator shares: settings, fitting, predicting and the model file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise import train
from gatewise.artifact import Artifact, blaming_file, checksum
from gatewise.cells import CELLS
from gatewise.data import FilePath, check_output
from gatewise.data.outputs import MODEL, claimed
from gatewise.doctor import Diagnosis, Recorder
from gatewise.doctor.case import Context
from gatewise.doctor.recorder import case_of
from gatewise.errors import GatewiseError
from gatewise.estimator import diagnosing
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.diagnosing import Results
from gatewise.estimator.layers import MakeStack, build_stack, cell_name
from gatewise.estimator.linear import LinearFilter
from gatewise.estimator.report import UNKNOWN_PAST, Report
from gatewise.estimator.resuming import ResumeFolder
from gatewise.estimator.runner import TorchRunner
from gatewise.estimator.seen import SeenData
from gatewise.estimator.sizing import Widths, choose_hidden
from gatewise.estimator.space import Space, common_space
from gatewise.estimator.stepwise.compiled import CompiledCarry
from gatewise.interface.pipeline import (
    Network,
    Pipeline,
    restore_pipeline,
    store_pipeline,
    with_notes,
)
from gatewise.notes import collect, warn, warnings_among
from gatewise.registry import settings_of, task_named
from gatewise.runtime import Model, ModelStream
from gatewise.scan import intercept, run_loop
from gatewise.scan.random_state import seeded
from gatewise.settings import TaskSettings, TrainSettings
from gatewise.settings.fields import Trait
from gatewise.settings.model import asks_for_search
from gatewise.train import Batch, Callback, History, Interrupted, Validation, distributed
from gatewise.train.objective import device_of
from gatewise.train.threads import threads_for

S = TypeVar("S", bound=TaskSettings)
P = TypeVar("P", bound=Pipeline)
Architecture = Callable[["Estimator[Any, Any]"], nn.Module]

PROBE_BATCH, PROBE_STEPS = 3, 24
CPU = torch.device("cpu")


class Estimator(ABC, Generic[S, P]):
    """The base of `Forecaster`, `Classifier` and the rest. It takes settings as flat keywords.

    Attributes:
        settings: After `fit`, they include the defaults that were chosen from the data.
        pipeline: Takes raw values to the network, and its output to the result table.
        network: The torch module.
        history: One `History` for each stage of training.
        report: The scores on validation data, beside the baselines'.
        seen: Recognises the examples that it and its ancestors learned from.
        baseline: The weights of the linear model that its scores stand beside, if it has one.
        notes, warnings: What `fit` said about the data and the model.
    """

    task: ClassVar[str]
    # The metric by which a diagnosis tells whether the model has learned, if not the headline.
    judged_by: ClassVar[str | None] = None
    # Baselines that every report holds, and that `compare` may therefore be asked for.
    trivial_baselines: ClassVar[tuple[str, ...]] = ()

    network: nn.Module
    # What builds the network, if it is a baseline's and not the task's own.
    architecture: Architecture | None = None

    def __init__(self, **settings: Any) -> None:
        self._keywords = settings
        self.settings = self._settings_from(settings)
        self.history: list[History] = []
        self.report: Report | None = None
        self.seen = SeenData()
        self.baseline: NDArray[Any] | None = None
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.parent: Self | None = None
        self._pipeline: P | None = None
        self._pipeline_as_saved: dict[str, Any] | None = None
        self._runner: Network | None = None
        self._callbacks: Sequence[Callback] = ()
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
    def build_network(self, stack: MakeStack) -> nn.Module:
        """An untrained network, from `settings` and `pipeline` alone. `stack` gives its layers."""

    @abstractmethod
    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """The training loss, not reduced."""

    @abstractmethod
    def batch(self, data: Any, rows: int = 32, **options: Any) -> Batch:
        """Some examples from `data`, as the network and the loss take them."""

    @abstractmethod
    def evaluate(self, data: Any, **options: Any) -> Report:
        """Score the model on `data`, beside trivial baselines."""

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
        *,
        output: FilePath | None = None,
        callbacks: Sequence[Callback] = (),
        **settings: Any,
    ) -> Self:
        """Train on a file, a DataFrame or arrays. A failure leaves the estimator as it was.

        Args:
            y: Labels or targets, when `data` does not hold them.
            output: Where to save the model. It also lets `resume=True` continue a killed run.
            callbacks: Watchers of the training loop, such as `gatewise.train.ProgressBar()`.
            settings: Further settings, for this fit alone.
        """
        keywords = {**self._keywords, **settings}
        fresh = self._unfitted(keywords)
        check_output(output, (data, *fresh.settings.input_files()), MODEL)
        distributed.join(distributed.choose_device(fresh.settings.run.device))
        with claimed(None if distributed.rank() else output), collect() as said:
            if asks_for_search(keywords):
                hidden = choose_hidden(partial(self._try_widths, keywords, data, y, callbacks))
                fresh = self._unfitted({**keywords, "hidden": hidden})
            fresh._fit_watched(data, y, output, callbacks)
            self.settings, self.pipeline = fresh.settings, fresh.pipeline
            self.network, self._runner = fresh.network, None
            self.history, self.report = fresh.history, fresh.report
            self.seen, self.baseline = fresh.seen, fresh.baseline
            self.notes = [each.text for each in said if not each.is_warning]
            self.warnings = warnings_among(said)
            self._conclude(output, fresh._resume)
        return self

    def predict(self, data: Any, **options: Any) -> Any:
        """Predict from a file, a DataFrame or arrays like those that the model was trained on."""
        return self.predict_table(data, **options)

    def predict_table(self, data: Any, **options: Any) -> pd.DataFrame:
        """The table that `gatewise predict` writes."""
        return with_notes(lambda: self.pipeline.predict(data, self.runner, **options))

    def write(self, table: pd.DataFrame, path: FilePath | None) -> None:
        """Write a result table, or print it when there is no path."""
        self.pipeline.write(table, path)

    def stream(self) -> ModelStream:
        """An object that takes observations as they come, and answers as `predict` would."""
        return self.deployed().stream()

    def deployed(self) -> Model:
        """This model as `gatewise.runtime` has one, to stream or serve."""
        # A saved model keeps its identity, and so its streams' states, from release to release.
        identity = checksum(self._pipeline_as_saved or store_pipeline(self.pipeline), self.weights)
        carry = cache(partial(CompiledCarry, self.network, self.pipeline.probe(1, 1)))
        return Model(
            self.task, self.pipeline, self.runner, lambda *given: carry()(*given), identity
        )

    def diagnose(
        self, data: Any, y: Any = None, title: str | None = None, **reading: Any
    ) -> Diagnosis:
        """Examine the model on data like the training data, with the history of its training."""
        batch, results = self.examine(data, **(reading if y is None else {"y": y, **reading}))
        batch = batch.to(device_of(self.network))
        context = self._context(batch, self.history)
        context = results.added_to(replace(context, title=title or context.title), self.judged_by)
        return Diagnosis(case_of(self.trained_part, batch, self.loss, context))

    def save(self, path: FilePath) -> None:
        """Write the model file, which `gatewise.load` opens."""
        check_output(path, kind=MODEL)
        probe = self.pipeline.probe(PROBE_BATCH, PROBE_STEPS)
        model = self.settings.model
        # A kernel that was asked for here may not exist where the file is opened.
        backend = "eager" if model.backend == "eager" else "auto"
        portable = self
        if device_of(self.network) != CPU:
            portable = copy(self)
            portable.settings = replace(self.settings, model=replace(model, backend=backend))  # type: ignore[arg-type]
            portable.network = portable._network_with(self.weights)
        Artifact(
            task=self.task,
            settings={
                **self.settings.keywords(),
                "cell": cell_name(model.cell),
                "backend": backend,
            },
            pipeline=store_pipeline(self.pipeline),
            weights=self.weights,
            probe_inputs=probe,
            probe_output=TorchRunner(portable.network)(probe),
            history=[stage.state() for stage in self.history],
            report=self.report.to_dict(tables=False) if self.report else None,
            scoring=self.seen.arrays()
            | ({} if self.baseline is None else {"baseline": self.baseline}),
        ).write(path)

    @classmethod
    def from_artifact(
        cls, artifact: Artifact, path: FilePath, cell: str | type | None, device: str
    ) -> Self:
        """The estimator that a model file describes, checked against the file's probe."""
        with blaming_file(path):
            self, pipeline = cls(**artifact.settings), restore_pipeline(artifact.pipeline)
            self.history = [History.from_state(stage) for stage in artifact.history]
            self.report = Report.from_dict(artifact.report) if artifact.report else None
            self.seen = SeenData.from_arrays(artifact.scoring)
            self.baseline = artifact.scoring.get("baseline")
        trained_with = self.settings.model.cell
        if cell is None and trained_with not in CELLS:
            raise GatewiseError(
                f"{path} was trained with a cell of its own, {trained_with}, and a model file "
                "holds no code. Name the cell again: --cell FILE.py:CLASS, or cell= in Python."
            )
        self.set_params(cell=cell or trained_with)
        self.pipeline = cast(P, pipeline)
        self._pipeline_as_saved = artifact.pipeline
        self.network = self._network_with(artifact.weights)
        if not TorchRunner(self.network).reproduces(artifact.probe_inputs, artifact.probe_output):
            raise GatewiseError(
                f"{path} does not give the output that it gave when it was saved, so its cell has "
                f"changed. Use {trained_with} as it was then, or train again."
            )
        self.network.to(distributed.choose_device(device))
        return self

    @property
    def pipeline(self) -> P:
        if self._pipeline is None:
            raise GatewiseError(f"this {type(self).__name__} is not trained yet. Call fit first.")
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: P) -> None:
        self._pipeline, self._pipeline_as_saved = pipeline, None

    @property
    def trained_part(self) -> nn.Module:
        """What `batch` feeds, the loss judges and a diagnosis examines."""
        return self.network

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        return {name: w.cpu().numpy() for name, w in self.network.state_dict().items()}

    @property
    def runner(self) -> Network:
        """The network as a pipeline calls it."""
        return self._runner or TorchRunner(self.network)

    def with_runner(self, runner: Network) -> Self:
        """A copy that predicts and evaluates through another network, such as an exported one."""
        twin = copy(self)
        twin._runner = runner
        return twin

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keywords that were given, as scikit-learn's `clone` wants them."""
        return dict(self._keywords)

    def set_params(self, **settings: Any) -> Self:
        """Change keywords for the next `fit`. A model that is already trained stays as it is."""
        keywords = {**self._keywords, **settings}
        checked, self._keywords = self._settings_from(keywords), keywords
        if self._pipeline is None:
            self.settings = checked
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._pipeline is not None

    def __repr__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self._keywords.items())
        return f"{type(self).__name__}({keywords})"

    def _fit_watched(
        self, data: Any, y: Any, output: FilePath | None, callbacks: Sequence[Callback]
    ) -> None:
        """`_fit`, seeded, with the doctor watching and with snapshots beside `output`."""
        run = self.settings.run
        if output is not None:
            self._resume = ResumeFolder.beside(output, data, y)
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
        data: Any,
        y: Any,
        callbacks: Sequence[Callback],
        hidden: Widths | None,
    ) -> tuple[Widths, float | None]:
        if keywords.get("init_from") is not None:
            raise GatewiseError("an --init-from model keeps its widths. Leave --hidden auto out.")
        unwanted = dict.fromkeys(self.settings.names_with(Trait.BOOKKEEPING))
        trial = self._unfitted(
            {**keywords, **unwanted, **self.settings.for_trial_run(), "hidden": hidden}
        )
        trial._fit_watched(data, y, None, callbacks)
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
            self._network_with(self.parent.weights) if self.parent else self._untrained_network()
        )
        return network.to(distributed.choose_device(self.settings.run.device))

    def _untrained_network(self) -> nn.Module:
        # A network may take a trial step while it is still on the CPU, where Triton cannot run.
        with intercept(run_loop):
            if self.architecture:
                return self.architecture(self)
            return self.build_network(partial(build_stack, self.settings.model))

    def _network_with(self, weights: dict[str, NDArray[Any]]) -> nn.Module:
        with seeded(self.settings.training.seed, CPU):
            network = self._untrained_network()
        try:
            network.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise GatewiseError(
                f"the saved weights do not fit the cell {cell_name(self.settings.model.cell)}. "
                f"Use the cell that the model was trained with. ({reason})"
            ) from None
        return network.eval()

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

    def _with_caveat(self, report: Report) -> Report:
        """A validation report, which admits any gap in `seen`."""
        if self.seen.complete:
            return report
        return replace(report, notes=[*report.notes, UNKNOWN_PAST], learned=None)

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

    def _settings_from(self, keywords: dict[str, Any]) -> S:
        return cast(S, settings_of(self.task).from_keywords(**keywords))

    def _unfitted(self, keywords: dict[str, Any]) -> Self:
        """A new estimator. Under `init_from`, it takes what defines the model from its parent."""
        fresh = copy(self)
        Estimator.__init__(fresh, **keywords)
        source = fresh.settings.run.init_from
        if source is None:
            return fresh
        parent = source if isinstance(source, Estimator) else load(source, keywords.get("cell"))
        if parent.task != self.task:
            raise GatewiseError(f"--init-from names a {parent.task} model, not a {self.task} one.")
        fresh.settings = fresh.settings.inheriting(parent.settings)
        fresh.parent, fresh.seen = cast(Self, parent), parent.seen
        return fresh


def estimator_of(task: str) -> type[Estimator[Any, Any]]:
    return resolve_name(task_named(task).estimator)


def load(path: FilePath, cell: str | type | None = None, device: str = "cpu") -> Any:
    """Open a model file as the `Forecaster`, `Classifier` or other estimator that saved it.

    Args:
        cell: Your own cell, as a class or "FILE.py:CLASS", if the model was trained with one.
        device: "cpu", "cuda" or "auto".
    """
    artifact = Artifact.read(path)
    return estimator_of(artifact.task).from_artifact(artifact, path, cell, device)
