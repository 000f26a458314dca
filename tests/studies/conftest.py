import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Synthetic sequences of unequal length, whose target is the mean size of the signal."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(6, 12, 40)
    frame = pd.DataFrame({"run": np.repeat(range(40), lengths)})
    frame["x"] = rng.normal(size=len(frame)) * np.repeat(rng.uniform(0.2, 3, 40), lengths)
    frame["y"] = frame["x"].abs().groupby(frame["run"]).transform("mean")
    path = tmp_path_factory.mktemp("studies") / "runs.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def small():
    return {"target": "y", "id": "run", "hidden": 8, "max_steps": 10, "bidirectional": False}


@pytest.fixture
def flags(small):
    switches = [f"--{name.replace('_', '-')}={value}" for name, value in small.items() if value]
    return [*switches, "--no-bidirectional"]
