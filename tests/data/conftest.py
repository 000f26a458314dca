import numpy as np
import pandas as pd
import pytest

from gatewise.data import make_grid, read_table
from gatewise.settings.reading import GridSettings, ReadSettings


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    """Read text as a file."""
    return lambda text, formats=None, **options: read_table(
        saved(text), ReadSettings(**options), formats
    )


@pytest.fixture
def grid_of():
    """The grid of one series, whose values count its rows unless they are given."""

    def build(times, values=None, state=None, **settings):
        values = np.arange(len(times), dtype=float) if values is None else values
        table = read_table(pd.DataFrame({"time": times, "y": values}))
        return make_grid(
            table, ["y"], time=["time"], settings=GridSettings(**settings), state=state
        )

    return build
