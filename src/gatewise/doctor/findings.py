"""A finding, and the order in which findings are told: causes first, each with its symptoms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from gatewise.keywords import phrased

Severity = Literal["error", "warning", "info"]
SEVERITIES = ("error", "warning", "info")

POOR_RESULTS = ("flat-forecast", "lagged-forecast", "no-skill")
SHORT_MEMORY = ("vanishing-gradient", "unused-lookback")
BAD_DYNAMICS = (
    "saturated-gate",
    "forget-collapse",
    "forget-locked",
    "reset-gate-stuck",
    "cell-state-growth",
    "exploding-gradient",
    *SHORT_MEMORY,
    *POOR_RESULTS,
)
# Every code, from the deepest cause to the most outward symptom, with the codes that it explains.
EXPLAINS: dict[str, tuple[str, ...]] = {
    "rows-mixed": ("target-leak", "padding-leak", "overfit", *SHORT_MEMORY, *POOR_RESULTS),
    "unscaled-input": (*BAD_DYNAMICS, "learning-rate-high"),
    "unscaled-target": (*BAD_DYNAMICS, "learning-rate-high"),
    "broadcast-loss": (*SHORT_MEMORY, *POOR_RESULTS),
    "target-leak": (*SHORT_MEMORY, "collinear-inputs"),
    "learning-rate-high": (*BAD_DYNAMICS, "overfit"),
    "exploding-gradient": BAD_DYNAMICS,
    "non-finite": (),
    "padding-leak": (*SHORT_MEMORY, "cell-state-growth", *POOR_RESULTS),
    "forget-locked": ("cell-state-growth", "saturated-gate", *POOR_RESULTS),
    "forget-collapse": ("saturated-gate", *SHORT_MEMORY, *POOR_RESULTS),
    "reset-gate-stuck": ("saturated-gate", *SHORT_MEMORY, *POOR_RESULTS),
    "cell-state-growth": ("saturated-gate", *SHORT_MEMORY, *POOR_RESULTS),
    "saturated-gate": (*SHORT_MEMORY, *POOR_RESULTS),
    "collinear-inputs": (),
    "overfit": (),
    "vanishing-gradient": POOR_RESULTS,
    "lagged-forecast": ("unused-lookback",),
    "flat-forecast": ("unused-lookback",),
    "no-skill": (),
    "unused-lookback": (),
}
CAUSES_OF_OVERFLOW = ("unscaled-input", "learning-rate-high", "exploding-gradient")


@dataclass(frozen=True)
class Finding:
    """Something wrong or worth knowing.

    Attributes:
        code: A fixed name, such as "unscaled-input".
        title: What was found, in a few words.
        evidence: The numbers that show it.
        advice, command: What to do, and the Python or the flags that do it.
        cause: The code of the finding that explains this one. A symptom follows its cause, and
            its severity is "info".
    """

    code: str
    severity: Severity
    title: str
    evidence: str
    advice: str
    command: str = ""
    cause: str | None = None

    @property
    def fix(self) -> str:
        return f"{self.advice}\n{self.command}".strip()

    def line(self) -> str:
        """The finding in one line."""
        command = "; ".join(self.command.splitlines())
        line = f"{self.code}: {self.evidence} {self.advice}"
        return f"{line} Try: {command}" if command else line

    def __str__(self) -> str:
        if self.cause:
            return f"    It explains {self.code}: {self.evidence}"
        lines = [f"{self.severity} {self.code}: {self.title}", self.evidence, f"Fix: {self.advice}"]
        lines += [f"    {line}" for line in self.command.splitlines()]
        return phrased("\n    ".join(lines))


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each code. The root cause comes first, and symptoms follow their causes."""
    by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        by_code.setdefault(finding.code, []).append(finding)
    merged = [_merged(by_code[code]) for code in EXPLAINS if code in by_code]
    if "non-finite" in by_code:
        merged = [_as_cause_of_overflow(finding) for finding in merged]
    waiting = sorted(merged, key=_severity_rank)
    ordered = []
    while waiting:
        root, *rest = waiting
        explained = EXPLAINS[root.code] if root.severity != "info" else ()
        symptoms = [each for each in rest if each.code in explained]
        ordered += [root, *(replace(each, severity="info", cause=root.code) for each in symptoms)]
        waiting = [each for each in rest if each.code not in explained]
    return ordered


def _severity_rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def _merged(findings: list[Finding]) -> Finding:
    """The same fault in several layers is told once, and fixed in all of them."""
    first = min(findings, key=_severity_rank)
    alike = [each for each in findings if each.severity == first.severity]
    lines = dict.fromkeys(line for each in alike for line in each.command.splitlines())
    others = len(alike) - 1
    more = f" {others} more {'layer shows' if others == 1 else 'layers show'} the same."
    evidence = first.evidence + more if others else first.evidence
    return replace(first, evidence=evidence, command="\n".join(lines))


def _as_cause_of_overflow(finding: Finding) -> Finding:
    guilty = finding.code in CAUSES_OF_OVERFLOW and finding.severity == "warning"
    return replace(finding, severity="error") if guilty else finding
