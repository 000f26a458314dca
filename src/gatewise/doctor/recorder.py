"""Follow a model's health while it trains."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from torch import Tensor, nn

from gatewise import notes
from gatewise.doctor.case import Case, Context
from gatewise.doctor.diagnosis import as_json
from gatewise.doctor.exam import examine
from gatewise.doctor.findings import Finding
from gatewise.doctor.rules import findings_of
from gatewise.doctor.weights import norms_by_layer
from gatewise.doctor.wording import plain_name
from gatewise.errors import GatewiseError, needing_extra
from gatewise.train import Batch, Callback, History, Run, batch_loss, distributed
from gatewise.train.objective import Loss, device_of

# A probe costs as much as several steps, so it is rare, and takes few rows.
STEPS_BETWEEN_PROBES, MOST_PROBES, PROBED_ROWS = 400, 10, 8
CHECKED_ROWS = 32
# Rows times steps times units: long, wide models are examined on fewer rows.
MOST_STATES = 12_000_000
# JSON has no infinity.
LARGEST_KEPT = 1e38

Describe = Callable[[Batch, Sequence[History]], Context]


class Recorder(Callback):
    """Keeps gradient norms and gate statistics in `History.diagnostics`.

    A run that diverges stops with its diagnosis, and one that finishes gives its warnings. The
    model trains to the same bits with the recorder as without.

    Args:
        tensorboard: A folder to write the same figures to, with histograms.
        describe: What a task knows of a batch. The task then calls `warn` after its last stage.
    """

    def __init__(
        self, tensorboard: str | os.PathLike[str] | None = None, describe: Describe | None = None
    ) -> None:
        self.board: Any = (
            None if tensorboard is None or distributed.rank() else _writer(tensorboard)
        )
        self.describe = describe
        self.runs: list[Run] = []
        self.before: list[tuple[Tensor, Tensor]] = []
        self.diverged = False

    def on_start(self, run: Run) -> None:
        self.runs.append(run)
        run.history.diagnostics["learning_rate"] = run.settings.learning_rate

    def on_gradients(self, run: Run) -> None:
        recorded, step = run.history.diagnostics, run.step + 1
        recorded.setdefault("first_loss", as_json(run.loss))
        due = step % run.settings.validation_interval == 0 or step == run.settings.max_steps
        if due:
            weights = run.model.named_parameters()
            norms = {name: w.grad.norm().item() for name, w in weights if w.grad is not None}
            self._keep(run, "gradient_norms", step, norms_by_layer(norms))
        # The first steps count too, since a run may not live to its first validation.
        if due or step.bit_count() == 1:
            matrices = [w.detach() for w in run.updater.weights if w.dim() > 1]
            self.before = [(weight, weight.clone()) for weight in matrices]

    def on_step(self, run: Run) -> None:
        if self.before:
            recorded = run.history.diagnostics
            update = median(now.dist(old).item() / now.numel() ** 0.5 for now, old in self.before)
            update = update if math.isfinite(update) else LARGEST_KEPT
            recorded["largest_update"] = max(update, recorded.get("largest_update", 0.0))
            self.before = []
        if run.step % max(STEPS_BETWEEN_PROBES, run.settings.max_steps // MOST_PROBES) == 0:
            self._examine(run, PROBED_ROWS, rules=False)

    def on_validation(self, run: Run) -> None:
        figures = vars(run.history.records[-1])
        self._write("training", {k: v for k, v in figures.items() if k != "step"}, run.step)

    def on_divergence(self, run: Run) -> None:
        self.diverged = True
        findings = self._examine(run, len(run.batch.target))
        if findings:
            lines = "\n".join(finding.line() for finding in findings)
            raise GatewiseError(f"training diverged at step {run.step:,}.\n{lines}")

    def on_end(self, run: Run) -> None:
        if self.describe is None and run.finished and not self.diverged:
            self.warn()
        elif self.board:
            self.board.close()

    def warn(self, batch: Batch | None = None) -> None:
        """Examine the finished model, by default on its last batch, and warn of each problem."""
        run = self.runs[-1]
        if batch is not None:
            run.batch = batch.to(device_of(run.model))
        # A resumed stage that had already finished has no batch.
        finished = hasattr(run, "batch") and not run.history.interrupted
        for finding in self._examine(run, CHECKED_ROWS) if finished else ():
            notes.warn(finding.line())
        if self.board:
            self.board.close()

    def _examine(self, run: Run, rows: int, rules: bool = True) -> list[Finding]:
        """Record the state of the model on some of the latest batch, and give its problems."""
        if distributed.rank():
            return []
        batch = next(run.batch.rows(slice(rows)).chunks(run.settings.truncate))
        history = [each.history for each in self.runs]
        plain = Context(type(run.model).__name__, history=history)
        try:
            context = self.describe(batch, history) if self.describe else plain
            case = case_of(run.model, batch, run.objective.loss, context)
            summaries = {layer.name: layer.summary() for layer in case.layers}
            findings = findings_of(case) if rules else []
        # A model that trains must not be lost because it cannot be examined, nor pass for healthy.
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            if reason != run.history.diagnostics.get("failure"):
                notes.warn(f"The diagnosis failed, so this model has not been checked. {reason}")
            run.history.diagnostics["failure"] = reason
            return []
        self._keep(run, "probes", run.step, summaries)
        self._keep_weights(run)
        return [finding for finding in findings if finding.severity != "info"]

    def _keep_weights(self, run: Run) -> None:
        weights = {name: w.detach() for name, w in run.model.named_parameters()}
        sizes = norms_by_layer({name: weight.norm().item() for name, weight in weights.items()})
        self._keep(run, "weight_norms", run.step, sizes)
        for name, weight in weights.items() if self.board else ():
            if weight.numel() and weight.isfinite().all():
                self.board.add_histogram(f"weights/{name}", weight, self._overall(run.step))

    def _keep(self, run: Run, kind: str, step: int, layers: dict[str, Any]) -> None:
        entries = run.history.diagnostics.setdefault(kind, [])
        entries[:] = [entry for entry in entries if entry["step"] != step]
        entries.append({"step": step, "layers": as_json(layers)})
        self._write(kind, entries[-1]["layers"], step)

    def _write(self, group: str, figures: dict[str, Any], step: int) -> None:
        for name, value in figures.items() if self.board else ():
            if isinstance(value, dict):
                self._write(name, value, step)
            elif value is not None:
                self.board.add_scalar(f"{group}/{name}", value, self._overall(step))

    def _overall(self, step: int) -> int:
        return step + sum(run.step for run in self.runs[:-1])


def case_of(model: nn.Module, batch: Batch, loss: Loss, context: Context) -> Case:
    """Examine a model on one of the trainer's batches of tensors, from a blank state."""
    width = sum(getattr(each, "hidden_size", 0) for each in model.modules())
    batch = batch.rows(slice(max(1, MOST_STATES // max(1, batch.steps * width))))
    context = replace(context, target=batch.target)

    def weighted(result: Any) -> Tensor:
        return batch_loss(lambda **_: result, batch, loss)[0]  # type: ignore[arg-type]

    exam = examine(model, dict(batch.inputs), weighted)
    for track in exam.tracks if context.task else ():
        track.name = plain_name(track.name)
    return Case(exam, context)


def _writer(folder: str | os.PathLike[str]) -> Any:
    with needing_extra("tensorboard", "--tensorboard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter(os.fspath(folder))
