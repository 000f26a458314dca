"""The one training loop. Every task uses it, and it trains any torch model."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import nn

from gatewise.errors import GatewiseError
from gatewise.notes import warn
from gatewise.scan.random_state import seeded
from gatewise.settings import TrainSettings
from gatewise.train import distributed
from gatewise.train.batches import Batch
from gatewise.train.interrupt import Interrupted, deferred_interrupt
from gatewise.train.objective import Loss, device_of, mean_loss
from gatewise.train.resume import Snapshot
from gatewise.train.run import Callback, History, Run
from gatewise.train.threads import threads_for
from gatewise.wording import counted

MOST_SKIPS_IN_A_ROW = 10

Validation = Sequence[Batch] | Callable[[nn.Module], float]


def fit(
    model: nn.Module,
    batches: Callable[[int], Batch],
    loss: Loss,
    settings: TrainSettings | None = None,
    valid: Validation | None = None,
    callbacks: Sequence[Callback] = (),
    snapshot: Snapshot | None = None,
) -> History:
    """Train `model` in place, and leave it in eval mode with its best weights.

    Args:
        model: Called as `model(**batch.inputs)`. It returns the output, or `(output, state)`.
        batches: Gives the batch for a step number, the same one each time. See `batches_of`.
        loss: Takes the output and the target. Leave it unreduced when batches have weights.
        settings: The optimiser, schedule, clipping and so on.
        valid: Batches to validate on, or a function from the model to a loss. It decides
            early stopping and which weights are best; without it, the last ones are.
        callbacks: Told of each step and validation.
        snapshot: Where to save the run as it goes, and to resume it from.

    Raises:
        Interrupted: On Ctrl-C. The model still gets the best weights so far.
        GatewiseError: When the loss or the gradient stays non-finite.
    """
    settings = settings or TrainSettings()
    device = device_of(model)
    distributed.join(device)
    run = Run(model, loss, settings)

    with (
        seeded(settings.seed + distributed.rank(), device),
        threads_for(model, batches(0)),
        deferred_interrupt() as ctrl_c,
    ):
        if snapshot:
            snapshot.restore(run, batches(0))
        try:
            _notify(callbacks, "on_start", run)
            model.train()
            while not run.finished and not run.history.interrupted:
                run.batch = batches(run.step).to(device)
                if length := settings.length_at(run.step):
                    run.batch = run.batch.between(0, length)

                run.updater.clear_gradients()
                buffers = [buffer.clone() for buffer in model.buffers()]
                my_loss = run.objective.backward(run.batch)
                run.loss, interrupts = distributed.summed(my_loss, ctrl_c.is_set())
                run.gradient_norm = run.updater.gradient_norm()
                _notify(callbacks, "on_gradients", run)

                finite = math.isfinite(run.loss) and math.isfinite(run.gradient_norm)
                if finite:
                    run.updater.clip(run.gradient_norm)
                    run.updater.step(run.step)
                else:
                    _forget_step(run, buffers)
                run.count_step(applied=finite)
                _notify(callbacks, "on_step", run)
                if run.skipped_in_a_row >= min(MOST_SKIPS_IN_A_ROW, settings.max_steps):
                    _diverge(run, callbacks, f"the last {run.skipped_in_a_row} steps' loss")

                due = run.step % settings.validation_interval == 0 or run.finished
                if due:
                    _validate(run, valid, loss)
                    _notify(callbacks, "on_validation", run)
                if snapshot and (due or interrupts):
                    snapshot.save(run)
                run.history.interrupted = interrupts > 0 and not run.finished
            if run.best_weights is None and not run.history.interrupted:
                _diverge(run, callbacks, "every validation's loss")
        finally:
            _finish(run)
            _notify(callbacks, "on_end", run)

    if run.history.skipped:
        warn(f"Skipped {counted(run.history.skipped, 'step')} with a non-finite loss or gradient.")
    if run.history.interrupted:
        raise Interrupted(run.history)
    return run.history


def _notify(callbacks: Sequence[Callback], moment: str, run: Run) -> None:
    for callback in callbacks:
        getattr(callback, moment)(run)


def _forget_step(run: Run, buffers: list[torch.Tensor]) -> None:
    """A bad forward pass also reaches the carried state and any running statistics."""
    run.objective.state = None
    for buffer, before in zip(run.model.buffers(), buffers, strict=True):
        buffer.copy_(before)


def _validate(run: Run, valid: Validation | None, loss: Loss) -> None:
    run.model.eval()
    with run.updater.averaged(), torch.no_grad():
        if valid:
            value = valid(run.model) if callable(valid) else mean_loss(run.model, valid, loss)
            run.record(distributed.gathered(float(value))[0])
        else:
            run.record(None)
    run.model.train()


def _diverge(run: Run, callbacks: Sequence[Callback], what: str) -> None:
    _notify(callbacks, "on_divergence", run)
    raise GatewiseError(
        f"training diverged at step {run.step:,}: {what} or gradient was not finite. Look for "
        f"extreme values in the data, or lower --learning-rate from {run.settings.learning_rate:g}."
    )


def _finish(run: Run) -> None:
    # With nothing to rank them by, the latest weights are the best that an interrupted run has.
    if run.history.interrupted and run.history.best_loss is None:
        with run.updater.averaged():
            run.keep_weights()
    if run.best_weights is not None:
        run.model.load_state_dict(run.best_weights)
    run.model.zero_grad()
    run.model.eval()
