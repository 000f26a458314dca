"""What the history of training shows."""

from collections.abc import Iterator

from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding
from gatewise.doctor.rules import gates, results
from gatewise.doctor.wording import number, share
from gatewise.train import History
from gatewise.wording import counted

# The root mean square of one step's change to the weights, which start at about 0.1.
LARGE_UPDATE, USUAL_UPDATE = 0.012, 0.001
USUAL_RATE = 3e-3
OVERFLOW = 1e30
# The training loss over its lowest before, and the validation loss over its best.
SETBACK, OVERFIT, BADLY_OVERFIT = 1.5, 1.1, 1.3
# Training has stalled if its loss stays above this share of the first.
STALLED = 0.9
# A model that removes this share of its baseline's error has little left to lose.
NEAR_PERFECT = 0.8


def learning_rate(case: Case) -> Iterator[Finding]:
    """Large steps are a fault only where they have done harm."""
    for history in case.context.history[:1]:
        recorded = history.diagnostics
        update, rate = recorded.get("largest_update", 0), recorded.get("learning_rate", 0)
        if update < LARGE_UPDATE:
            continue
        if harm := _harm(case, history):
            lower = f"{min(rate / 10, max(USUAL_RATE, rate * USUAL_UPDATE / update)):.1g}"
            moved = f"by as much as {number(update)} each" if update < OVERFLOW else "out of range"
            yield Finding(
                "learning-rate-high",
                "warning",
                "The learning rate is too high",
                f"At a rate of {rate:g}, one step moved the weights {moved}; "
                f"about {USUAL_UPDATE} is usual. {harm}",
                "Train again with a lower rate.",
                f"--learning-rate {lower}" if case.context.task else f"learning_rate = {lower}",
            )


def skipped_steps(case: Case) -> Iterator[Finding]:
    skipped = sum(history.skipped for history in case.context.history)
    if skipped:
        command = "--clamp 5" if case.context.task else "x = x.clamp(-5, 5)"
        bound = "Look for extreme values in the training data, and bound them.", command
        yield Finding(
            "non-finite",
            "warning",
            "Some training steps were not finite",
            f"Training skipped {counted(skipped, 'step')} whose loss or gradient was not finite.",
            *(bound if case.inputs else ("Train again with a lower learning rate.", "")),
        )


def overfitting(case: Case) -> Iterator[Finding]:
    """The best weights are kept, so a late rise is a warning only if it cost skill or much time."""
    for history in case.context.history[:1]:
        curve = [
            (record.valid_loss, record.loss, record.step)
            for record in history.records
            if record.valid_loss is not None and record.loss is not None
        ]
        if len(curve) < 3:
            continue
        (best, then, step), (latest, now, end) = min(curve), curve[-1]
        task = case.context.task
        near_perfect = task and task.score and task.score.gain > NEAR_PERFECT
        if near_perfect or best <= 0 or latest < OVERFIT * best or now > then / OVERFIT:
            continue
        wasted = end >= 3 * step and not history.stopped_early
        # A detector has no score, and so no skill that could have been lost.
        lacks_skill = not case.doing_well and not (task and task.score is None)
        costly = latest >= BADLY_OVERFIT * best and (wasted or lacks_skill)
        dropout = min(0.5, (task.dropout if task else 0) + 0.3)
        flags = f"--max-steps {max(step, 20)} --dropout {dropout:g} --weight-decay 0.1"
        yield Finding(
            "overfit",
            "warning" if costly else "info",
            "The model learns the training data by heart",
            f"From step {step:,} to {end:,}, the training loss fell from {number(then)} to "
            f"{number(now)} while the validation loss rose {share(latest / best - 1)}, from "
            f"{number(best)} to {number(latest)}. The weights of step {step:,} were kept.",
            "More data helps most. Failing that, stop sooner and regularise.",
            flags if task else f"max_steps = {max(step, 20)}; weight_decay = 0.1",
        )


def _harm(case: Case, history: History) -> str | None:
    if history.skipped:
        return f"The loss or gradient was not finite at {counted(history.skipped, 'step')}."
    lowest = first = history.diagnostics.get("first_loss") or 0
    for loss, step in ((each.loss, each.step) for each in history.records if each.loss):
        # A loss that is already near zero doubles and halves by chance.
        if loss > SETBACK * lowest > 0 and loss - lowest > first / 4:
            return f"The loss rose from {number(lowest)} to {number(loss)} by step {step:,}."
        lowest = min(lowest, loss)
    if case.trained and history.records and lowest > STALLED * first > 0:
        return f"The loss has hardly fallen from {number(first)}, where it began."
    if any(gates.every_layer(case)):
        return "That has pushed the gates to the ends of their range."
    return "The model has learned nothing." if any(results.skill(case)) else None
