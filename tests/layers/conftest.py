import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def attention_can_compile(request):
    can_follow = hasattr(torch.overrides, "redispatch_function")
    if "MultiheadDecoder" in request.node.name and not can_follow:
        pytest.skip("this torch cannot show the calls within nn.MultiheadAttention")
