import pytest
import torch

from gatewise.train import Batch, Callback, TrainSettings, fit
from gatewise.train.dropout import Dropout


@pytest.mark.parametrize(("width", "expected"), [(8, 1), (1024, 2)])
def test_only_large_work_gets_several_threads(width, expected):
    class Count(Callback):
        def on_step(self, run):
            used.append(torch.get_num_threads())

    used, before, x = [], torch.get_num_threads(), torch.ones(2, width)
    model, settings = torch.nn.Linear(width, width), TrainSettings(max_steps=1)
    torch.set_num_threads(2)
    try:
        fit(model, lambda _: Batch({"input": x}, x), torch.nn.MSELoss(), settings, None, [Count()])
        assert (used, torch.get_num_threads()) == ([expected], 2)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.75])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    layer, x = Dropout(rate), torch.ones(20_001, 4)[:, :3]
    torch.manual_seed(0)
    first = layer(x)
    assert (first == 0).float().mean(0).tolist() == pytest.approx([rate] * 3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    torch.manual_seed(0)
    assert torch.equal(layer(x), first)
    assert torch.equal(layer.eval()(x), x)
