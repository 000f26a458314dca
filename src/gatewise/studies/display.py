"""A comparison as text, and as a page."""

import math
from collections.abc import Callable

import pandas as pd

from gatewise.doctor.report import page
from gatewise.doctor.report.charts import round_ticks
from gatewise.doctor.wording import number
from gatewise.studies.standing import Standing

# Each cost's heading, its field, and how a value reads.
COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "parameters": ("parameters", lambda count: f"{count:,.0f}"),
    "training": ("seconds", lambda seconds: f"{seconds:,.1f} s"),
    "latency": ("latency", lambda seconds: f"{seconds * 1e3:,.2f} ms"),
    "peak memory": ("peak_memory", lambda size: f"{size / 2**20:,.0f} MB"),
}
TONES = {"best": "good", "within noise": "info", "worse": "warning", "failed": "error"}
# A score this many times further off than the median trained variant's would squash the plot.
FURTHEST_DRAWN = 4


def table(standings: list[Standing], metric: str) -> str:
    rows = [
        {
            metric: score(each),
            "behind by": gap(each),
            **{heading: cost(each, heading) for heading in COSTS},
            "verdict": each.verdict,
        }
        for each in standings
    ]
    frame = pd.DataFrame(rows, [each.name for each in standings])
    frame = frame.loc[:, (frame != "").any()]
    return frame.map(" {}".format).to_string()


def html(standings: list[Standing], metric: str, sign: int, comparison: object) -> str:
    """The page. Its template reads the title and the conclusion from `comparison`."""
    low, high, ticks = _axis(standings, sign)
    return page.render(
        "comparison.html",
        package="gatewise.studies",
        comparison=comparison,
        standings=standings,
        higher_is_better=sign < 0,
        metrics=list(dict.fromkeys(name for each in standings for name in each.metrics)),
        ticks=ticks,
        place=lambda value: round(100 * (value - low) / (high - low), 2),
        costs={h: _shares(standings, h) for h in COSTS if any(cost(s, h) for s in standings)},
        tones=TONES,
        score=score,
        gap=gap,
        cost=cost,
    )


def score(standing: Standing) -> str:
    return plus_minus(standing.mean, standing.deviation)


def gap(standing: Standing) -> str:
    return plus_minus(standing.worse_by, standing.margin)


def cost(standing: Standing, heading: str) -> str:
    name, spell = COSTS[heading]
    value = getattr(standing, name)
    return "" if value is None else spell(value)


def plus_minus(value: float | None, spread: float | None) -> str:
    """Both to the spread's second digit, since the digits after that are noise."""
    if value is None or not spread or spread < 1e-9 * abs(value):
        return "" if value is None else number(value)
    decimals = max(0, 1 - math.floor(math.log10(spread)))
    return f"{value:,.{decimals}f} ± {spread:,.{decimals}f}"


def _shares(standings: list[Standing], heading: str) -> list[float]:
    values = [getattr(each, COSTS[heading][0]) or 0 for each in standings]
    return [value / (max(values) or 1) for value in values]


def _axis(standings: list[Standing], sign: int) -> tuple[float, float, list[float]]:
    """Round ends that take in the contenders. Scores far behind them fall off the worse end."""
    errors = pd.Series([sign * score for each in standings for score in each.scores])
    trained = [sign * score for each in standings if each.steps for score in each.scores]
    contest = pd.Series(trained or errors).quantile(0.75) - errors.min()
    shown = sign * errors[errors - errors.min() <= FURTHEST_DRAWN * contest]
    room = (shown.max() - shown.min()) / 50 or abs(shown.max()) / 10 or 1
    ticks = round_ticks(shown.min() - room, shown.max() + room).tolist()
    return ticks[0], ticks[-1], ticks
