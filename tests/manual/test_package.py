"""The package as it is installed."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[2]


def test_a_built_wheel_forecasts_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    pd.DataFrame({"y": np.sin(np.arange(200.0))}).to_csv(tmp_path / "wave.csv", index=False)
    script = """
import gatewise.cli, pathlib
assert pathlib.Path.cwd() in pathlib.Path(gatewise.__file__).parents
for command in [
    "train forecast wave.csv --target y --horizon 3 --max-steps 2 -o wave.gw",
    "predict wave.gw wave.csv -o next.csv",
    "diagnose wave.gw wave.csv -o report.html",
]:
    assert gatewise.cli.main(command.split()) == 0
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert len(pd.read_csv(tmp_path / "next.csv")) == 3
    assert (tmp_path / "report.html").stat().st_size > 10_000


def test_the_runtime_requirements_repeat_the_floors_of_the_package():
    printed = subprocess.check_output([sys.executable, ROOT / "tests/floors.py"], text=True)
    lines = (ROOT / "requirements-runtime.txt").read_text().splitlines()
    required = {line.replace(">=", "==") for line in lines if not line.startswith("#")}
    assert required <= set(printed.split())
