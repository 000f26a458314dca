"""A model's scores beside those of trivial baselines, as text or as JSON."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec

import pandas as pd

from gatewise.notes import collect, warnings_among

MOST_ROWS_SHOWN = 30

Given = ParamSpec("Given")


@dataclass(frozen=True)
class Report:
    """What `evaluate` returns. `report["mae"]` is a metric; the first one is the headline.

    Attributes:
        baselines: Each baseline's value of some of the metrics, on the same rows.
        tables: Breakdowns, such as the error by step or a confusion matrix.
        higher_is_better: Whether that is so of the headline metric.
        warnings: What was wrong with the data, such as rows that were left out.
    """

    title: str
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    higher_is_better: bool = False
    warnings: list[str] = field(default_factory=list)

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric]

    @property
    def headline(self) -> str:
        return next(iter(self.metrics))

    @property
    def error(self) -> float:
        """The headline metric, signed so that lower is always better."""
        return self[self.headline] * (-1 if self.higher_is_better else 1)

    def summary(self) -> str:
        """The title, the scores and the notes, without the tables."""
        columns = {"model": self.metrics, **self.baselines}
        scores = {
            name: [_number(values[m]) if m in values else "" for m in self.metrics]
            for name, values in columns.items()
        }
        table = pd.DataFrame(scores, index=list(self.metrics)).to_string(col_space=12)
        return "\n".join([self.title, *map(str.rstrip, table.splitlines()), *self.notes])

    def __str__(self) -> str:
        parts = [self.summary()]
        for name, table in self.tables.items():
            text = table.to_string(index=False, float_format=_number, max_rows=MOST_ROWS_SHOWN)
            parts.append(f"{name.replace('_', ' ').capitalize()}\n{text}")
        return "\n\n".join(parts)

    def to_dict(self, tables: bool = True) -> dict[str, Any]:
        """Plain JSON. A score that is not defined, such as AUC on one class, is None."""
        return {
            "title": self.title,
            "metrics": _defined(self.metrics),
            "baselines": {name: _defined(values) for name, values in self.baselines.items()},
            "higher_is_better": self.higher_is_better,
            "notes": self.notes,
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
        )


def with_warnings(evaluate: Callable[Given, Report]) -> Callable[Given, Report]:
    """Decorate an `evaluate`, so that its report carries the warnings that it gave."""

    @wraps(evaluate)
    def collecting(*arguments: Given.args, **keywords: Given.kwargs) -> Report:
        with collect() as said:
            report = evaluate(*arguments, **keywords)
        return replace(report, warnings=warnings_among(said))

    return collecting


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _defined(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: float(value) if math.isfinite(value) else None for name, value in scores.items()}


def _floats(scores: dict[str, float | None]) -> dict[str, float]:
    return {name: math.nan if value is None else value for name, value in scores.items()}
