"""Run a cell over time: trace it, pick a backend, and join autograd.

Every layer describes its work as a `Scan` and hands it to `run`. Whoever needs to see or replace
that work, as the diagnosis and the exporter do, uses `intercept`.
"""

from gatewise.scan.call import Outcome, Scan
from gatewise.scan.dispatch import BACKENDS, FallbackWarning, intercept, run
from gatewise.scan.loop import run_loop
from gatewise.scan.trace import Trace, trace
from gatewise.scan.watch import watch, watching

__all__ = [
    "BACKENDS",
    "FallbackWarning",
    "Outcome",
    "Scan",
    "Trace",
    "intercept",
    "run",
    "run_loop",
    "trace",
    "watch",
    "watching",
]
