"""No command harms another file, or another run."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gatewise
from gatewise.cli import main
from gatewise.errors import GatewiseError
from gatewise.train import Callback

SETTINGS = {"target": "y", "horizon": 2, "hidden": 4, "max_steps": 20, "members": 1}
TRAIN = "train forecast train.csv --target y --horizon 2 --hidden 4 --max-steps 2 --members 1"
# Stops in the middle of saving m.gw, until it is killed.
STUCK_WRITER = """
import sys
from gatewise.data import replacing
with replacing("m.gw") as temporary:
    temporary.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.csv", "test.csv"):
        pd.DataFrame({"y": np.sin(np.arange(80))}).to_csv(name, index=False)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_a_file_of_another_kind_is_never_replaced(capsys):
    Path("m.gw").touch()
    assert main(f"{TRAIN} -o m.gw".split()) == 0
    assert main(f"{TRAIN} -o m.gw".split()) == 0
    Path("model").write_bytes(Path("m.gw").read_bytes())
    before = contents()
    for line in (
        f"{TRAIN} -o test.csv",
        f"{TRAIN} -o test.csv".replace("train forecast", "tune forecast"),
        "diagnose m.gw train.csv -o test.csv",
        "predict m.gw train.csv -o model",
    ):
        assert main(line.split()) == 1
        assert "would be lost" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "flags", ["-o out.xlsx", "-o out.csv --plot out.bmp", "-o out.png --plot out.png"]
)
@pytest.mark.parametrize("command", ["predict", "backtest"])
def test_a_format_is_refused_before_the_data_is_read(command, flags, capsys):
    assert main(f"{TRAIN} -o m.gw".split()) == 0
    assert main(f"{command} m.gw absent.csv {flags}".split()) == 1
    assert "Error: out." in capsys.readouterr().err


def test_a_second_run_is_refused_and_a_killed_one_is_cleared_away(capsys):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STUCK_WRITER], **pipes) as writer:
        writer.stdout.readline()
        assert main(f"{TRAIN} -o m.gw".split()) == 1
        assert "another run is writing m.gw" in capsys.readouterr().err
        with pytest.raises(GatewiseError, match="another run"):
            gatewise.Forecaster(**SETTINGS).fit("train.csv", output="m.gw")
        writer.kill()
    assert len(contents()) == 4
    assert main(f"{TRAIN} -o m.gw".split()) == 0
    assert sorted(contents()) == ["m.gw", "test.csv", "train.csv"]


def test_a_full_disk_and_a_full_memory_are_messages(monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, "whatever a library says")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert main(f"{TRAIN} -o m.gw".split()) == 1
    assert os.strerror(errno.ENOSPC) in capsys.readouterr().err
    monkeypatch.setattr(gatewise.train, "fit", lambda *_: torch.empty(2**58))
    assert main(f"{TRAIN} -o m.gw".split()) == 1
    assert "out of memory" in capsys.readouterr().err


def test_a_damaged_snapshot_does_not_resume():
    class Crash(Callback):
        def on_step(self, run):
            if run.step == 12:
                raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        gatewise.Forecaster(**SETTINGS).fit("train.csv", output="m.gw", callbacks=[Crash()])
    snapshot = Path("m.gw.resume/stage-1.pt")
    whole = snapshot.read_bytes()
    middle = len(whole) // 2
    snapshot.write_bytes(whole[:middle] + bytes(4096) + whole[middle + 4096 :])
    with pytest.raises(GatewiseError, match="damaged"):
        gatewise.Forecaster(**SETTINGS).fit("train.csv", output="m.gw", resume=True)
