from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets and sample exports that lies beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the data folder ../shared is absent")
    return SHARED
