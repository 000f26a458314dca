"""Two `gatewise tune` processes share a study in a real PostgreSQL."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import optuna
import pytest

import gatewise
from gatewise.errors import GatewiseError
from gatewise.estimator.report import Report
from gatewise.studies.selection import without_selection


@pytest.fixture(scope="module")
def postgres():
    """The URL of a new server on loopback."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if found is None:
        pytest.skip("PostgreSQL is not installed: apt-get install postgresql")
    programs, password = Path(found).resolve().parent, secrets.token_hex(8)
    # PostgreSQL refuses to run as root, and no other user can enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        run = partial(subprocess.run, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)
        Path(folder, "password").write_text(password)
        access = ["--username=gatewise", "--pwfile=password", "--auth=scram-sha-256"]
        run([programs / "initdb", "-D", "data", "--no-sync", "--locale=C", "-E", "UTF8", *access])
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        control = [programs / "pg_ctl", "-D", "data", "-l", "log"]
        run([*control, "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start"])
        try:
            yield f"postgresql://gatewise:{password}@127.0.0.1:{port}/postgres"
        finally:
            run([*control, "-m", "immediate", "stop"])


def test_two_workers_share_one_study(postgres, runs, flags, tmp_path):
    command = [sys.executable, "-m", "gatewise", "tune", "regress", "--storage", postgres, *flags]
    command += ["--cell=lstm", "--trials=3"]
    workers = [
        subprocess.Popen(
            [*command, shutil.copy(runs, tmp_path / f"{name}.csv"), "-o", f"{name}.gw"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name in ("first", "second")
    ]
    printed = "".join(worker.communicate(timeout=300)[0] for worker in workers)
    assert [worker.returncode for worker in workers] == [0, 0], printed

    study = optuna.load_study(study_name=None, storage=postgres.replace(":", "+psycopg:", 1))
    finished = [trial for trial in study.trials if trial.state.is_finished()]
    assert sorted(printed.count(f"Trial {trial.number}, ") for trial in finished) == [1] * 6
    assert len({trial.params["learning_rate"] for trial in finished}) >= 5
    # Whichever ends last has seen every trial, and writes the best of them all.
    halves = [each.user_attrs["halves"] for each in finished if each.state.name == "COMPLETE"]
    best = Report("", {"rmse": study.best_value})
    score = without_selection(best, study.best_trial.user_attrs["halves"], halves, "rmse")["rmse"]
    rate = float(f"{study.best_params['learning_rate']:.3g}")
    saved = map(gatewise.load, tmp_path.glob("*.gw"))
    assert (rate, score) in [(m.settings.training.learning_rate, m.report["rmse"]) for m in saved]
    assert postgres.partition("@")[0].rpartition(":")[2] not in printed
    assert not list(tmp_path.glob("*.db"))


def test_a_database_that_refuses_is_one_plain_error(postgres, runs, small, monkeypatch):
    monkeypatch.setattr("gatewise.studies.store.PAUSE", 0)
    with pytest.raises(GatewiseError, match='database "absent" does not exist'):
        gatewise.tune(
            "regress", runs, storage=postgres.removesuffix("postgres") + "absent", **small
        )


def test_a_missing_driver_names_its_extra(runs, small, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(GatewiseError, match=r"psycopg: pip install .gatewise\[postgres\]"):
        gatewise.tune("regress", runs, storage="postgres:///studies", **small)
