"""Whether a model beats the best of its baselines by more than chance would."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gatewise.arrays import Floats, Ints

# Skill is claimed only for a gain this large, and this sure by Student's t-test.
LEAST_GAIN, LEAST_CERTAINTY = 0.02, 0.99
FEWEST_GROUPS = 3
# A model this far ahead of the trivial baselines has plainly learned something.
CLEAR_GAIN = 0.1
# A baseline's error is rounding when it is below this share of the worst one's.
NEGLIGIBLE = 1e-9


def verdict(
    measure: str,
    ours: Floats,
    baselines: Mapping[str, Floats],
    groups: Ints,
    fitted: str,
    *,
    squared: bool = False,
    units: Floats | float = 1.0,
) -> str:
    """One line, from each example's loss.

    Args:
        measure: What the line calls the mean loss or, if it is `squared`, its root.
        groups: Examples of one group share their luck, and count as one piece of evidence.
        fitted: The baseline that is fitted to the inputs. To equal it is still to have learned.
        units: Each example's usual loss, so that no large series decides what is chance.
    """
    power = 0.5 if squared else 1
    errors = {name: _mean(losses) ** power for name, losses in baselines.items()}
    name = min(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    if not errors[name] > NEGLIGIBLE * max(errors.values()):
        return f'No skill to show: "{name}" makes no error here.'
    gain = 1 - _mean(ours) ** power / errors[name]
    compared = f'the {measure} is {_beside(gain)} that of "{name}", the best baseline'
    if not gain >= LEAST_GAIN:
        trivial = min(error for other, error in errors.items() if other != fitted)
        learned = _mean(ours) ** power < (1 - CLEAR_GAIN) * trivial
        return f"No skill{' beyond a simple fit' if learned else ''}: {compared}."
    gains = pd.Series((baselines[name] - ours) / units).groupby(groups).mean().dropna()
    if not is_clearly_positive(gains):
        return f"No clear skill: {compared}, which could be chance on so little data."
    return f"The model has skill: {compared}."


def is_clearly_positive(values: pd.Series) -> bool:
    """Whether the mean of independent values is above 0 by more than chance explains."""
    margin = stdtrit(len(values) - 1, LEAST_CERTAINTY) * values.sem()
    return len(values) >= FEWEST_GROUPS and bool(values.mean() > margin)


def is_verdict(note: str) -> bool:
    return note.startswith(("No skill", "No clear skill", "The model has skill"))


def _beside(gain: float) -> str:
    if abs(gain) < LEAST_GAIN:
        return f"within {LEAST_GAIN:.0%} of"
    if gain <= -1:
        return f"{1 - gain:,.1f} times"
    return f"{abs(gain):.0%} {'below' if gain > 0 else 'above'}"


def _mean(values: Floats) -> float:
    return float(pd.Series(values).mean())
