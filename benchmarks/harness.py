"""What the benchmark scripts share: results that resume, seeds, wall time and peak memory."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("GATEWISE_DATA", ROOT.parent / "shared" / "data"))
RESULTS = ROOT / "benchmarks" / "results"


class Results:
    """Measurements by key, one file each, so that a stopped benchmark loses only one."""

    def __init__(self, name: str, fresh: bool = False) -> None:
        self.folder, self.fresh = RESULTS / name, fresh
        self.folder.mkdir(parents=True, exist_ok=True)

    def get(self, key: str, measure: Callable[[], Any]) -> Any:
        """The saved result, or else a new one, which is saved. It must be plain JSON."""
        path = self.folder / f"{key.replace('/', '_')}.json"
        if self.fresh or not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(measure(), indent=1))
            partial.replace(path)
        return json.loads(path.read_text())


def parser(description: str | None, cases: Iterable[str] = ()) -> argparse.ArgumentParser:
    """A parser with `cases` (all by default), `--seeds` and `--fresh`."""
    arguments = argparse.ArgumentParser(description=description)
    if names := list(cases):
        arguments.add_argument("cases", nargs="*", default=names, help=", ".join(names))
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--fresh", action="store_true", help="ignore saved results")
    return arguments


def run(command: Sequence[Any]) -> dict[str, Any]:
    """Run a process to its end. Returns its `stdout`, `seconds`, `cpu_seconds` and `peak_mb`."""
    command = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as stdout:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        stdout.seek(0)
        return {
            "stdout": stdout.read(),
            "seconds": seconds,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "peak_mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        }


def gatewise(*arguments: Any) -> dict[str, Any]:
    """Run the command line in a process of its own, as a user would."""
    return run([sys.executable, "-m", "gatewise", *arguments])


def spread(values: Sequence[float], digits: int = 1) -> str:
    """The mean, and the range when there are several values."""
    mean = f"{statistics.fmean(values):.{digits}f}"
    if len(values) == 1:
        return mean
    return f"{mean} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
