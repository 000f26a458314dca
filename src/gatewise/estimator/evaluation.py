"""What `gatewise evaluate` gives: a report as text, as JSON or as a page."""

from dataclasses import dataclass
from typing import Any

from gatewise.data import FilePath
from gatewise.doctor.report import page
from gatewise.estimator.report import Report


@dataclass(frozen=True)
class Evaluation:
    """A task may add to it what the person who answers for its model should know."""

    report: Report
    title: str

    def __repr__(self) -> str:
        return str(self.report)

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict()

    def html(self) -> str:
        """One page, which needs no network."""
        return page.render("evaluation.html", report=self.report, title=self.title)

    def save(self, path: FilePath) -> None:
        page.save(self.html(), path)

    def _repr_html_(self) -> str:
        return page.inline(self.html())
