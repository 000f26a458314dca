"""A model's scores beside those of its baselines, as text or as JSON."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Ints
from gatewise.doctor.report import page
from gatewise.estimator.verdict import HAS_SKILL, IN_DOUBT, is_verdict
from gatewise.keywords import phrased
from gatewise.notes import collect

MOST_ROWS_SHOWN = 30
# The baselines that are fitted to the inputs. A model that only equals one has still learned.
LINEAR_MODEL, KNOWN_COLUMNS = FITTED_BASELINES = "linear model", "fit on known"
# Endings of metrics' names. Of any other metric but the headline, less is better.
HIGHER_IS_BETTER = ("accuracy", "precision", "recall", "f1", "auc", "r2")
# These are best at a set value, not at an extreme.
UNRANKED = ("bias", "coverage")
OTHERS_APART = " The others are scored apart."
UNKNOWN_PAST = (
    "This model, or one that it started from, was saved with no record of what it learned. If it "
    "learned any of these examples, the scores flatter it."
)

Given = ParamSpec("Given")


@dataclass(frozen=True)
class Report:
    """What `evaluate` returns. `report["mae"]` is a metric; the first one is the headline.

    Attributes:
        baselines: Each baseline's value of some of the metrics, on the same rows.
        tables: Breakdowns, such as the error by step or a confusion matrix.
        higher_is_better: Whether that is so of the headline metric.
        warnings: What was wrong, such as rows that were left out, or a bias.
        learned: How many of the examples it learned from, or None if that is unknown.
        doubted: How many more may be near-copies of those.
        unseen: The report on the others, when only some are learned or doubted.
        halves: The metrics on each half of the validation data, which `tune` needs.
        own: Where a second training gave these scores, the model's own. `tune` ranks by those.
        margin: How far chance may have moved the headline metric, where that is known.
    """

    title: str
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    higher_is_better: bool = False
    warnings: list[str] = field(default_factory=list)
    learned: int | None = 0
    doubted: int = 0
    unseen: "Report | None" = None
    halves: list[dict[str, float]] = field(default_factory=list, compare=False)
    own: "Report | None" = field(default=None, compare=False)
    margin: float = math.inf

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric]

    @property
    def headline(self) -> str:
        return next(iter(self.metrics))

    @property
    def error(self) -> float:
        """The headline metric, signed so that lower is always better."""
        return self[self.headline] * self.signs[self.headline]

    @property
    def signs(self) -> dict[str, int]:
        """For each metric that can rank models, 1 if less of it is better, or else -1."""
        signs = {name: usual_sign(name) for name in self.metrics if name not in UNRANKED}
        return signs | {self.headline: -1 if self.higher_is_better else 1}

    @property
    def verdict(self) -> str | None:
        """The note on whether the model beats its baselines. Learned examples earn none."""
        return next(filter(is_verdict, self.notes), None)

    @property
    def has_skill(self) -> bool:
        return (self.verdict or "").startswith(HAS_SKILL)

    @property
    def in_doubt(self) -> bool:
        """Whether the score has two readings, of which only one may show skill."""
        return (self.verdict or "").startswith(IN_DOUBT)

    def with_doubt(self, reason: str) -> "Report":
        notes = [f"{IN_DOUBT}: {reason}", *(each for each in self.notes if not is_verdict(each))]
        return replace(self, notes=notes)

    def summary(self) -> str:
        """The title, the scores and the notes, without the tables."""
        columns = {"model": self.metrics, **self.baselines}
        scores = {
            name: [_number(values[m]) if m in values else "" for m in self.metrics]
            for name, values in columns.items()
        }
        table = pd.DataFrame(scores, index=list(self.metrics)).to_string(col_space=10)
        rows = table.splitlines() if self.metrics else []
        lines = [self.title, *map(str.rstrip, rows), *map(phrased, self.notes)]
        return "\n".join([*lines, "", self.unseen.summary()] if self.unseen else lines)

    def __repr__(self) -> str:
        parts = [replace(self, unseen=None).summary()]
        for name, table in self.tables.items():
            text = table.to_string(index=False, float_format=_number, max_rows=MOST_ROWS_SHOWN)
            parts.append(f"{name.replace('_', ' ').capitalize()}\n{text}")
        return "\n\n".join([*parts, self.unseen.summary()] if self.unseen else parts)

    def _repr_html_(self) -> str:
        return page.render("notebook.html", report=self)

    def to_dict(self, tables: bool = True) -> dict[str, Any]:
        """Plain JSON. A score that is not defined, such as AUC on one class, is None."""
        return {
            "title": self.title,
            "metrics": _defined(self.metrics),
            "baselines": {name: _defined(values) for name, values in self.baselines.items()},
            "higher_is_better": self.higher_is_better,
            **_defined({"margin": self.margin}),
            "notes": self.notes,
            "learned": self.learned,
            "doubted": self.doubted,
            "unseen": self.unseen.to_dict(tables) if self.unseen else None,
            "warnings": self.warnings,
            "tables": {
                name: json.loads(table.to_json(orient="records", date_format="iso"))
                for name, table in (self.tables.items() if tables else ())
            },
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Report":
        return cls(
            stored["title"],
            _floats(stored["metrics"]),
            {name: _floats(values) for name, values in stored["baselines"].items()},
            {name: pd.DataFrame(rows) for name, rows in stored["tables"].items()},
            stored["notes"],
            stored["higher_is_better"],
            learned=stored.get("learned"),
            margin=stored.get("margin") or math.inf,
        )


# Scores the examples that are flagged, under a title.
Scorer = Callable[[str, Flags], Report]


def usual_sign(metric: str) -> int:
    return -1 if metric.endswith(HIGHER_IS_BETTER) else 1


def validation_report(score: Scorer, groups: Ints, title: str = "Validation") -> Report:
    """The report that training ends with. Examples of one group stay in one of its `halves`."""
    odd = pd.factorize(groups)[0] % 2 == 1
    halves = [score(title, half).metrics for half in (odd, ~odd)] if odd.any() else []
    return replace(score(title, np.ones_like(odd)), halves=halves)


def evaluation_report(
    score: Scorer, title: str, learned: Flags, suspects: Flags, complete: bool
) -> Report:
    """The report on all the examples, and within it the report on those that are new.

    Args:
        suspects: The examples that were learned, or may be near-copies of such.
        complete: Whether `learned` flags all that the model learned.
    """
    report, count = score(title, np.ones_like(learned)), int(learned.sum())
    doubted = int(suspects.sum()) - count
    notes = [each for each in report.notes if not (suspects.any() and is_verdict(each))]
    if count:
        notes.append(
            f"The model learned from {count:,} of these {len(learned):,} examples, which flatters "
            "these scores."
        )
    if doubted:
        notes.append(
            f"{doubted:,} of these {len(learned):,} examples may be near-copies of learned ones, "
            "which would flatter these scores. Nothing tells them from new members of tight groups."
        )
    if suspects.all():
        notes[-1] += " None is surely new to it." if doubted else " None is new to it."
    elif suspects.any():
        notes[-1] += OTHERS_APART
        unseen = score("Not learned", ~suspects)
        unseen = replace(unseen, notes=list(filter(is_verdict, unseen.notes)))
        report = replace(report, unseen=unseen)
    if not complete:
        notes.append(UNKNOWN_PAST)
    return replace(report, notes=notes, learned=count if complete else None, doubted=doubted)


def with_warnings(evaluate: Callable[Given, Report]) -> Callable[Given, Report]:
    """Decorate an `evaluate`, so that its report carries the warnings that it gave."""

    @wraps(evaluate)
    def collecting(*arguments: Given.args, **keywords: Given.kwargs) -> Report:
        with collect() as said:
            report = evaluate(*arguments, **keywords)
        return replace(report, warnings=[*said.warnings, *report.warnings])

    return collecting


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _defined(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: float(value) if math.isfinite(value) else None for name, value in scores.items()}


def _floats(scores: dict[str, float | None]) -> dict[str, float]:
    return {name: math.nan if value is None else value for name, value in scores.items()}
