import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def quick():
    return {"hidden": 8, "max_steps": 40, "learning_rate": 0.03}


@pytest.fixture(scope="session")
def _runs():
    rng = np.random.default_rng(0)
    runs = []
    for run in range(40):
        steps, faulty = rng.integers(12, 30), run % 4 == 0
        shake = rng.normal(2.0 * faulty, 1, steps)
        runs.append(
            pd.DataFrame(
                {
                    "run": f"{run:03}",
                    "second": np.arange(steps),
                    "shake": shake,
                    "heat": rng.normal(50, 5, steps),
                    "mode": rng.choice(["low", "high"], steps),
                    "state": "007" if faulty else "OK",
                }
            )
        )
    return pd.concat(runs, ignore_index=True)


@pytest.fixture
def runs(_runs):
    """Synthetic runs of unequal length. A quarter are faulty, and shake more."""
    return _runs.copy()


@pytest.fixture
def waves():
    """Synthetic (sequences, steps, channels), and the level that each one swings about."""
    rng = np.random.default_rng(0)
    levels = rng.uniform(-2, 2, 45)
    return rng.normal(levels[:, None, None], 0.3, (45, 10, 2)), levels
