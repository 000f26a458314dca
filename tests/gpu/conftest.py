import numpy as np
import pytest
import torch


@pytest.fixture
def interpreter(monkeypatch):
    """Triton's interpreter, on which a read of uninitialised memory gives NaN."""
    triton = pytest.importorskip("triton")
    if triton.__version__.startswith("3.6") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("Triton 3.6's interpreter needs a NumPy before 2.4")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    empty = torch.empty

    def poisoned(*args, **kwargs):
        tensor = empty(*args, **kwargs)
        if tensor.is_floating_point():
            tensor.data.fill_(torch.nan)
        return tensor

    monkeypatch.setattr(torch, "empty", poisoned)


@pytest.fixture
def races(interpreter, monkeypatch):
    """Every load and store that would be unsafe on a GPU, as a list of descriptions."""
    from race_detector import RaceDetector

    return RaceDetector(monkeypatch).faults


@pytest.fixture
def gpu(monkeypatch):
    """A real GPU, with TF32 off so that cuDNN can be held to float32's accuracy."""
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return "cuda"


@pytest.fixture(params=["interpreter", "gpu"])
def device(request):
    """Where Triton's kernels run. In the interpreter, a race fails the test."""
    torch.manual_seed(0)
    if request.param == "gpu":
        yield request.getfixturevalue("gpu")
        return
    races = request.getfixturevalue("races")
    yield "cpu"
    assert not races
