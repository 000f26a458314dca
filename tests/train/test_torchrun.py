import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd

import gatewise


def test_two_processes_make_the_update_that_one_does(tmp_path):
    rng = np.random.default_rng(0)
    lengths = rng.integers(3, 30, 9)
    frame = pd.DataFrame(
        {"unit": np.repeat(range(9), lengths), "x": rng.normal(size=lengths.sum())}
    )
    frame["y"] = frame["x"] + rng.normal(size=len(frame))
    frame.to_csv(tmp_path / "runs.csv", index=False)
    # Seven training units in pairs: unequal lengths, and a batch of one that leaves a process idle.
    settings = {"target": "y", "id": "unit", "hidden": 8, "batch_size": 2, "max_steps": 12}
    settings |= {"dropout": 0, "optimizer": "sgd", "clip": 0, "truncate": 16}
    alone = gatewise.Regressor(**settings).fit(tmp_path / "runs.csv")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    done = subprocess.run(
        [*launch, "-m", "gatewise", "train", "regress", "runs.csv", "-o", "two.gw", *flags],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved two.gw") == done.stderr.count("Inputs:") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs.csv", "two.gw"]
    for name, weight in gatewise.load(tmp_path / "two.gw").weights.items():
        np.testing.assert_allclose(weight, alone.weights[name], atol=1e-5, err_msg=name)
