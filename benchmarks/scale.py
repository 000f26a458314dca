"""Time and memory from starting Python to the end of the first training step, on synthetic files.

python benchmarks/scale.py [CASE ...]
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import harness

# Series, rows in each, and whether the file has semicolons, day-first dates and decimal commas.
CASES = {
    "1m": (1, 1_000_000, False),
    "10m": (1, 10_000_000, False),
    "1m-series": (1_000, 1_000, False),
    "10m-series": (10_000, 1_000, False),
    "1m-european": (1, 1_000_000, True),
    "10m-european": (1, 10_000_000, True),
}


def write(case: str, path: str) -> None:
    """One series by the minute, or many by the hour with their rows interleaved."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    series, length, european = CASES[case]
    rng = np.random.default_rng(0)
    seconds = np.arange(length).repeat(series) * (60 if series == 1 else 3600) + 946_684_800
    day = np.sin(2 * np.pi * seconds / 86_400)
    columns = {
        "time": pa.array(seconds.view("M8[s]")).cast(pa.string()),
        "load": pa.array((1000 + 200 * day + rng.normal(0, 30, len(day))).round(2)),
        "temp": pa.array((12 + 5 * day + rng.normal(0, 2, len(day))).round(1)),
    }
    if series > 1:
        names = pa.array([f"meter-{number:05}" for number in range(series)])
        columns["id"] = names.take(np.tile(np.arange(series), length))
    if european:
        columns["time"] = pc.replace_substring_regex(
            columns["time"], r"^(\d+)-(\d+)-(\d+)", r"\3.\2.\1"
        )
        for name in ("load", "temp"):
            columns[name] = pc.replace_substring(columns[name].cast(pa.string()), ".", ",")
    options = pyarrow.csv.WriteOptions(delimiter=";" if european else ",", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), path, options)


def train(case: str, path: str) -> None:
    """Train a forecaster with default settings, and leave after its first step."""
    from gatewise import Forecaster
    from gatewise.train import Callback

    class Leave(Callback):
        def on_step(self, run) -> None:
            print(json.dumps({"fit_seconds": time.perf_counter() - started}), flush=True)
            os._exit(0)

    model = Forecaster(
        time="time",
        target="load",
        known="temp",
        id="id" if CASES[case][0] > 1 else (),
        lookback=168,
        horizon=24,
    )
    started = time.perf_counter()
    model.fit(path, callbacks=[Leave()])


def measure(case: str) -> dict[str, float]:
    # The file is written by another process, as a child inherits its parent's peak memory.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "synthetic.csv"
        harness.run([sys.executable, __file__, "write", case, path])
        result = harness.run([sys.executable, __file__, "train", case, path])
        return json.loads(result.pop("stdout")) | result | {"file_mb": path.stat().st_size / 2**20}


def main() -> None:
    arguments = harness.parser(__doc__, CASES).parse_args()
    results = harness.Results("scale", arguments.fresh)
    rows = []
    for case in arguments.cases:
        series, length, _ = CASES[case]
        found = results.get(case, lambda case=case: measure(case))
        sizes = [f"{series * length:,}", f"{series:,}", f"{found['file_mb']:,.0f}"]
        seconds = [f"{found[name]:.1f}" for name in ("seconds", "fit_seconds", "cpu_seconds")]
        rows.append([case, *sizes, *seconds, f"{found['peak_mb']:,.0f}"])
    header = ["Case", "Rows", "Series", "File MB", "Seconds", "In `fit`", "CPU seconds", "Peak MB"]
    print(harness.table(header, rows))


if __name__ == "__main__":
    if stage := {"write": write, "train": train}.get(sys.argv[1] if sys.argv[1:] else ""):
        stage(*sys.argv[2:])
    else:
        main()
