"""The result of a comparison: the variants ranked, with a verdict on each."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from statistics import fmean, median, stdev
from typing import Any

import pandas as pd

from gatewise.data import FilePath
from gatewise.doctor.report import page
from gatewise.errors import GatewiseError
from gatewise.keywords import phrased
from gatewise.registry import settings_of
from gatewise.settings.fields import Trait, flag
from gatewise.studies import display
from gatewise.studies.noise import CONFIDENCE, choose_metric, difference
from gatewise.studies.standing import Standing
from gatewise.studies.variants import Variant
from gatewise.wording import counted


class Comparison:
    """What `compare` returns. Print it, `save` it as a page, or take its `table()`.

    Attributes:
        standings: The variants and the trivial baselines, best first, and then any that failed.
        metric: The score that they are ranked by.
    """

    def __init__(
        self,
        title: str,
        task: str,
        variants: list[Variant],
        seeds: tuple[int, ...],
        metric: str | None,
    ) -> None:
        self.title, self.task, self.variants, self.seeds = title, task, variants, seeds
        self._fullest = max(variants, key=lambda variant: len(variant.runs))
        self._sample = next(iter(self._fullest.runs.values()))
        self.metric = choose_metric(metric, self._sample.signs)
        self._sign = self._sample.signs[self.metric]
        self.standings = self._ranked([*map(self._standing, variants), *self._baselines()])

    @property
    def best(self) -> Standing:
        return self.standings[0]

    @property
    def scored_on(self) -> str:
        return self._sample.title

    @cached_property
    def unlike(self) -> list[str]:
        """The flags in which variants differ, and that change what is scored."""
        scoring = settings_of(self.task).names_with(Trait.CHANGES_SCORE)
        values = {name: {str(v.settings.get(name)) for v in self.variants} for name in scoring}
        return [flag(name) for name, seen in values.items() if len(seen) > 1]

    @property
    def conclusion(self) -> str:
        best, *others = self.standings
        tied = [each.name for each in others if each.verdict == "within noise"]
        if self.unlike:
            return phrased(f"No ranking: {' and '.join(self.unlike)} changes what is scored.")
        if best.verdict != "best":
            return "No ranking: no variant finished with every seed."
        if len(self.seeds) < 2:
            advice = phrased("Use --seeds 3.")
            return f"{best.name} leads, but one seed cannot tell that from noise. {advice}"
        if not tied:
            return f"{best.name} is best, by more than the noise."
        named = ", ".join(tied[:4]) + (f" and {len(tied) - 4} more" if len(tied) > 4 else "")
        return f"{best.name} leads, but its lead over {named} is within the noise."

    @property
    def method(self) -> str:
        return (
            f"Scores are the mean and deviation over {counted(len(self.seeds), 'seed')}, on "
            f"validation data. A gap is noise when its {CONFIDENCE:.0%} interval, paired by seed, "
            "holds zero."
        )

    def table(self) -> pd.DataFrame:
        """A row for each standing, with times in seconds and memory in bytes."""
        return pd.DataFrame(self.to_dict()["variants"]).set_index("name")

    def to_dict(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "metric": self.metric,
            "higher_is_better": self._sign < 0,
            "seeds": list(self.seeds),
            "conclusion": self.conclusion,
            "variants": [dict(vars(standing)) for standing in self.standings],
        }

    def save(self, path: FilePath) -> None:
        """Write the page: one file, with no scripts and no links."""
        page.save(self._html(), path)

    def __repr__(self) -> str:
        table = display.table(self.standings, self.metric)
        failures = [each.failure for each in self.standings if each.failure]
        return "\n".join([self.scored_on, table, "", self.conclusion, self.method, *failures])

    def _repr_html_(self) -> str:
        return page.inline(self._html())

    def _html(self) -> str:
        return display.html(self.standings, self.metric, self._sign, comparison=self)

    def _standing(self, variant: Variant) -> Standing:
        runs = variant.runs.values()
        scored = _summary(variant.name, [run.metrics for run in runs], self.metric)
        if runs:
            for cost in ("parameters", "steps", "seconds", "latency", "peak_memory"):
                known = [value for run in runs if (value := getattr(run, cost)) is not None]
                setattr(scored, cost, median(known) if known else None)
        if variant.failures:
            seeds = f" with {len(variant.failures)} of {len(self.seeds)} seeds" if runs else ""
            scored.failure = (
                f"{variant.name} failed{seeds}: {next(iter(variant.failures.values()))}"
            )
        return scored

    def _baselines(self) -> list[Standing]:
        runs = self._fullest.runs.values()
        standings = [
            _summary(name, [run.baselines.get(name, {}) for run in runs], self.metric)
            for name in self._sample.baselines
        ]
        return [each for each in standings if each.scores and not self.unlike]

    def _ranked(self, standings: list[Standing]) -> list[Standing]:
        whole = [each for each in standings if len(each.scores) == len(self.seeds)]
        rest = [each for each in standings if each not in whole]
        if not any(each.scores for each in standings):
            raise GatewiseError(
                f"{self.metric} is not defined on this data. Choose another --metric."
            )
        for each in rest:
            each.verdict = "failed" if each.failure else "no score"
        if self.unlike or not whole:
            return whole + rest
        # Of equals, the smaller model stands first.
        whole.sort(key=lambda each: (self._sign * fmean(each.scores), each.parameters or 0))
        whole[0].verdict = "best"
        for each in whole[1:]:
            gap = difference(each.scores, whole[0].scores, self._sign)
            each.worse_by, each.margin = gap.worse_by, gap.margin
            unclear = "noise unknown" if gap.margin is None else "within noise"
            each.verdict = "worse" if gap.is_clear else unclear
        return whole + rest


def _summary(name: str, reports: list[Mapping[str, float | None]], metric: str) -> Standing:
    def defined(key: str) -> list[float]:
        return [value for report in reports if (value := report.get(key)) is not None]

    keys: Iterable[str] = reports[0] if reports else ()
    scores = defined(metric)
    return Standing(
        name,
        scores=scores,
        mean=fmean(scores) if scores else None,
        deviation=stdev(scores) if len(scores) > 1 else None,
        metrics={key: fmean(values) for key in keys if (values := defined(key))},
    )
