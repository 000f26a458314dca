"""Whether a model beats its best baseline by more than chance would, and how sure a score is."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from gatewise.arrays import Flags, Floats, Ints

# Skill is claimed only for a gain this large, and this sure by Student's t-test.
LEAST_GAIN, LEAST_CERTAINTY = 0.02, 0.99
# Fewer examples than 7 all fall the right way by chance over once in a hundred.
FEWEST_GROUPS, FEWEST_FOR_SKILL = 3, 7
# A model this far ahead of the trivial baselines has plainly learned something.
CLEAR_GAIN = 0.1
# A baseline's error is rounding when it is below this share of the worst one's.
NEGLIGIBLE = 1e-9
# A margin of error is this sure, which leaves room for the luck of the step that validation picked.
MARGIN_CERTAINTY = 0.99
# It is stated when it is more than this share of the loss, or this much accuracy.
WIDE_MARGIN = 0.05
# A score is in doubt where it may rest on copies, and nothing tells those from honest examples.
HAS_SKILL, IN_DOUBT = "The model has skill", "Skill is in doubt"
UNCLEAR, BEYOND_A_FIT = "No clear skill", " beyond a simple fit"


def verdict(
    measure: str,
    ours: Floats,
    baselines: Mapping[str, Floats],
    groups: Ints,
    fitted: str,
    *,
    squared: bool = False,
    units: Floats | float = 1.0,
    alike: str = "Related examples",
    fewest_groups: int = FEWEST_GROUPS,
) -> str:
    """One line, from each example's loss.

    Args:
        measure: What the line calls the mean loss or, if it is `squared`, its root.
        groups: Examples of one group share their luck, and count as one piece of evidence.
        fitted: The baseline that is fitted to the inputs. A model that equals it has still learned.
        units: Each example's usual loss, so that no large series decides what is chance.
        alike: What the line calls the examples of one group.
        fewest_groups: `FEWEST_FOR_SKILL` where a whole group may be right by luck of its label.
    """
    power = 0.5 if squared else 1
    errors = {name: _mean(losses) ** power for name, losses in baselines.items()}
    name = min(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    if not errors[name] > NEGLIGIBLE * max(errors.values()):
        return f'No skill to show: "{name}" makes no error here.'
    gain = 1 - _mean(ours) ** power / errors[name]
    compared = f'the {measure} is {_beside(gain)} that of "{name}", the best baseline'
    trivial = min((other for other in errors if other != fitted), key=errors.__getitem__)
    learned = _mean(ours) ** power < (1 - CLEAR_GAIN) * errors[trivial]
    if not gain >= LEAST_GAIN:
        return f"No skill{BEYOND_A_FIT if learned else ''}: {compared}."
    gains, over_trivial = (
        pd.Series((baselines[each] - ours) / units).groupby(groups).mean().dropna()
        for each in (name, trivial)
    )
    needed = FEWEST_FOR_SKILL if len(ours) < FEWEST_FOR_SKILL else fewest_groups
    enough = len(gains) >= needed
    if enough and is_clearly_positive(gains):
        return f"{HAS_SKILL}: {compared}."
    beyond = BEYOND_A_FIT if learned and enough and is_clearly_positive(over_trivial) else ""
    lines = [f"{UNCLEAR}{beyond}: {compared}, which could be chance on so little data."]
    if len(gains) < len(ours):
        lines.append(f"{alike} count as one trial, which leaves {len(gains):,}.")
    if not enough:
        lines.append(f"A claim of skill takes at least {needed} separate trials.")
    return " ".join([*lines, "To tell, score the model on more data that it has not learned."])


def accuracy_margin(hits: Flags, groups: Ints) -> tuple[float, list[str]]:
    """How far chance may have moved an accuracy, by Wilson's bound, and a line if that is far."""
    accuracy, (error, count) = hits.mean(), _standard_error(hits.astype(np.float64), groups)
    # How many independent examples would vary as much.
    size = np.clip(accuracy * (1 - accuracy) / error**2, count, len(hits)) if error else count
    pull = ndtri((1 + MARGIN_CERTAINTY) / 2) ** 2 / size
    spread = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4)
    margin = (spread + pull * abs(accuracy - 0.5)) / (1 + pull)
    return margin, [_margin_line("accuracy", f"{margin:.2f}")] if margin > WIDE_MARGIN else []


def loss_margin(
    measure: str, losses: Floats, groups: Ints, *, squared: bool
) -> tuple[float, list[str]]:
    """As `accuracy_margin`, for a mean loss or, if it is `squared`, its root."""
    mean, (error, count) = losses.mean(), _standard_error(losses, groups)
    if count < FEWEST_GROUPS or not error:
        return np.inf, []
    share = stdtrit(count - 1, (1 + MARGIN_CERTAINTY) / 2) * error / mean
    share = np.sqrt(1 + share) - 1 if squared else share
    lines = [_margin_line(measure, f"{share:.0%}")] if share > WIDE_MARGIN else []
    return share * (np.sqrt(mean) if squared else mean), lines


def is_clearly_positive(values: pd.Series) -> bool:
    """Whether the mean of independent values is above 0 by more than chance explains."""
    margin = stdtrit(len(values) - 1, LEAST_CERTAINTY) * values.sem()
    return len(values) >= FEWEST_GROUPS and bool(values.mean() > margin)


def is_verdict(note: str) -> bool:
    return note.startswith(("No skill", UNCLEAR, HAS_SKILL, IN_DOUBT))


def _standard_error(values: Floats, groups: Ints) -> tuple[float, int]:
    """That of the mean, when each group shares its luck; and the number of groups."""
    totals = pd.Series(values - values.mean()).groupby(groups).sum()
    return float(np.nan_to_num(totals.std()) * np.sqrt(len(totals)) / len(values)), len(totals)


def _margin_line(measure: str, margin: str) -> str:
    return f"On so little data, chance may have moved the {measure} by up to {margin}."


def _beside(gain: float) -> str:
    if abs(gain) < LEAST_GAIN:
        return f"within {LEAST_GAIN:.0%} of"
    if gain <= -1:
        return f"{1 - gain:,.1f} times"
    if 0.995 <= gain < 1:  # rounded to 100%, it would claim that there is no error
        return "over 99% below"
    return f"{abs(gain):.0%} {'below' if gain > 0 else 'above'}"


def _mean(values: Floats) -> float:
    return float(pd.Series(values).mean())
