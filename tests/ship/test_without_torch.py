"""An environment of only what requirements-runtime.txt names, linked from this one's packages."""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement
from ship_models import assert_same_table, trained, with_future

import gatewise

ROOT = Path(__file__).resolve().parents[2]
LINES = (ROOT / "requirements-runtime.txt").read_text().splitlines()
REQUIREMENTS = [line for line in LINES if not line.startswith("#")]
KINDS = ["forecast", "life", "runs", "reviews", "tags", "plays"]
PROGRAM = """
import importlib.util, sys
import gatewise.runtime, gatewise.runtime.server, pyarrow.csv
from gatewise.cli import main

assert importlib.util.find_spec("torch") is importlib.util.find_spec("onnx") is None
for path in sys.argv[1:]:
    model = gatewise.runtime.load(path)
    gatewise.runtime.server.create_app(model, "name")
    kind = path.rpartition("/")[2].removesuffix(".onnx")
    assert main(["predict", path, f"{kind}.csv", "-o", f"{kind}-out.csv"]) == 0
    if kind in ("forecast", "life"):
        assert len(model.stream().step(f"{kind}.csv"))
assert main(["inspect", "months.csv", "--time", "month", "--target", "y"]) == 0
arrow = pyarrow.csv.read_csv("runs.csv")
(runs,) = (path for path in sys.argv if path.endswith("runs.onnx"))
assert isinstance(gatewise.runtime.load(runs).predict(arrow), pyarrow.Table)
assert main(["export", "model.gw", "-o", "model.onnx"]) == 1
assert main(["predict", "model.gw", "runs.csv"]) == 1
"""


def closure(requirements):
    """The installed distributions that pip would bring for these."""
    found, pending = {}, list(map(Requirement, requirements))
    while pending:
        wanted = pending.pop()
        distribution = metadata.distribution(wanted.name)
        if found.setdefault(distribution.name, distribution) is distribution:
            needs = map(Requirement, distribution.requires or ())
            pending += [each for each in needs if not each.marker or each.marker.evaluate()]
    return found.values()


@pytest.mark.skipif(sys.platform == "win32", reason="it needs symbolic links")
def test_every_task_predicts_where_there_is_no_torch(exported, tmp_path):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    links = {"gatewise": Path(gatewise.__file__).parent}
    for each in closure(REQUIREMENTS):
        links |= {file.parts[0]: each.locate_file(file.parts[0]) for file in each.files}
    for name in links.keys() - {"..", "__pycache__"}:
        (packages / name).symlink_to(links[name])
    for kind in KINDS:
        with_future(*trained(kind)).to_csv(tmp_path / f"{kind}.csv", index=False)
    (tmp_path / "months.csv").write_text("month,y\nJuin 2024,1\nJuillet 2024,2\n")

    command = [home / "bin" / "python", "-I", "-c", PROGRAM, *map(exported, KINDS)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "model.gw: without torch, only an .onnx file" in done.stderr
    for kind in KINDS:
        model = trained(kind)[0]
        model.write(model.predict_table(tmp_path / f"{kind}.csv"), tmp_path / "expected.csv")
        tables = (pd.read_csv(tmp_path / name) for name in (f"{kind}-out.csv", "expected.csv"))
        assert_same_table(*tables)


def test_the_requirements_are_among_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert set(REQUIREMENTS) <= {*project["dependencies"], *extras["onnx"], *extras["serve"]}
