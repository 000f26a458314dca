import gc
import shutil
import signal
from pathlib import Path

import pytest

from gatewise.keywords import speaking_in_flags

SHARED = Path(__file__).resolve().parents[2] / "shared"
CHROMIUM_FLAGS = (
    "--no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def pytest_collection_finish():
    """Spare the garbage collector its passes over all that was imported."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _messages_as_written():
    """Tests match a message as the source has it. `test_keywords` holds the Python form."""
    with speaking_in_flags():
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets and sample exports that lies beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the data folder ../shared is absent")
    return SHARED


@pytest.fixture(scope="module")
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS.split()).new_page()


@pytest.fixture(autouse=True, scope="session")
def heeded_ctrl_c():
    """A shell starts a background job with Ctrl-C ignored, and some tests press it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
