"""From measurements to findings. Each rule takes a `Case` and yields what it finds."""

from gatewise.doctor.case import Case
from gatewise.doctor.exam import examining
from gatewise.doctor.findings import Finding, in_order
from gatewise.doctor.rules import (
    gates,
    gradients,
    inputs,
    leaks,
    non_finite,
    padding,
    results,
    rows,
    targets,
    training,
)

# These still hold when the pass itself gave NaN.
OUTSIDE_THE_PASS = (inputs.scale, training.learning_rate, training.skipped_steps)
RULES = (
    *OUTSIDE_THE_PASS,
    inputs.collinearity,
    targets.scale,
    targets.broadcast,
    rows.mixing,
    leaks.in_input,
    leaks.in_forecast_columns,
    padding.padding,
    gates.every_layer,
    gradients.explosion,
    gradients.no_gradient,
    gradients.no_state,
    gradients.short_reach,
    gradients.unread_direction,
    training.overfitting,
    results.skill,
    results.shape,
)


@examining()
def findings_of(case: Case) -> list[Finding]:
    origin = non_finite.origin(case)
    if origin is None:
        return in_order(finding for rule in RULES for finding in rule(case))
    source, finding = origin
    if source in ("data", "loss"):
        return [finding]
    rules = (*OUTSIDE_THE_PASS, gradients.explosion) if source == "gradient" else OUTSIDE_THE_PASS
    others = (each for rule in rules for each in rule(case) if each.code != finding.code)
    return in_order([finding, *others])
