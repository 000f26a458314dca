"""What a report says where its score has two readings.

New runs of a learned kind and augmented copies of a learned run can be the very same input. A good
score is skill on the first and memory on the second, so the report names both, and claims neither.
"""

from collections.abc import Callable
from dataclasses import replace

from gatewise.estimator.report import FITTED_BASELINES, Report
from gatewise.estimator.verdict import CLEAR_GAIN, UNCLEAR

LOOK_ALIKES_IN_TRAINING = (
    "the scores lean on look-alikes in the training data, and only you can tell what those are. "
    "If some are augmented copies, the scores flatter the model: train on the originals, or split "
    "the runs before you augment them. If each run was recorded on its own, pass --independent."
)
FEW_KINDS = (
    "The runs fall into a few tight kinds, and these scores hold only for runs of those kinds. "
    "If a kind is one run's augmented copies, they flatter the model. If not, pass --independent."
)
NOISY_COPIES = (
    "some of these steps follow learned ones closely. If they are copies with noise, the scores "
    "flatter the model: score it on steps that were recorded apart from those."
)


def on_new_kinds(apart: Report, own: Report) -> Report:
    """The report with look-alikes held out together, which also tells of the model's `own`."""
    both = (
        "Runs that look alike were held out together, in a second training, so these scores are "
        "for kinds of run that the model has not seen. On more runs of the kinds that it has seen, "
        f"the {_headline(own)}, unless the look-alikes are augmented copies. If each run was "
        "recorded on its own, pass --independent for that score."
    )
    verdict, *others = apart.notes
    apart = replace(apart, notes=[verdict, both, *others], own=own)
    differ = own.has_skill or apart.error - own.error > CLEAR_GAIN * abs(apart.error)
    # What a model has learned of kinds that it has not seen cannot rest on copies.
    if apart.in_doubt or not differ or _has_learned(apart):
        return apart
    return apart.with_doubt(f"on new kinds of run, {verdict.partition(': ')[2]}")


def reason_to_doubt(
    new: Report, validation: Report | None, model: str, is_learnable: Callable[[], bool]
) -> str | None:
    """Why a model's score on examples that it does not recognise may still rest on copies.

    A claim of skill needs a second witness: the validation, or a fit on those examples alone.
    """
    if validation and validation.headline == new.headline and _is_far_better(new, validation):
        why = f"far better than the {validation[new.headline]:.3g} of its validation"
    elif validation and validation.in_doubt and (new.has_skill or _may_have_skill(new)):
        why = "but look-alikes left its validation in doubt"
    elif not new.has_skill or (validation and _has_learned(validation)) or is_learnable():
        return None
    else:
        why = "but neither a validation nor a simple fit on them shows what there is to learn"
    return (
        f"{model}'s {_headline(new)} on examples that it does not recognise, {why}. If they are "
        "augmented copies of learned ones, the scores flatter it. If they are just easier, as new "
        "examples of learned kinds are, the scores hold for such data."
    )


def _may_have_skill(report: Report) -> bool:
    return (report.verdict or "").startswith(UNCLEAR)


def _is_far_better(new: Report, validation: Report) -> bool:
    least = validation.error + validation.higher_is_better - validation.margin
    return new.error + new.higher_is_better + new.margin < (1 - CLEAR_GAIN) * least


def _has_learned(report: Report) -> bool:
    """Whether the model has skill, or at least beats the trivial baselines beyond its margin."""
    if FEW_KINDS in report.notes:
        return False
    name, sign = report.headline, report.signs[report.headline]
    trivial = (each for kind, each in report.baselines.items() if kind not in FITTED_BASELINES)
    return report.has_skill or all(report.error + report.margin < sign * x[name] for x in trivial)


def _headline(report: Report) -> str:
    name = report.headline if report.higher_is_better else report.headline.upper()
    return f"{name} is {report[report.headline]:.3g}"
