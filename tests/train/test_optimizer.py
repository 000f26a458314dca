import pytest
import torch
from torch import nn

from gatewise.train import TrainSettings
from gatewise.train.optimizer import Optimizer


@pytest.mark.parametrize(
    ("dtype", "columns"), [(torch.float32, 6), (torch.float32, 3), (torch.complex64, 6)]
)
def test_adam_updates_slices_and_complex_weights_too(dtype, columns):
    ours = torch.randn(4, 6, dtype=dtype)
    theirs = ours.clone()
    weight, twin = nn.Parameter(ours[:, :columns]), nn.Parameter(theirs[:, :columns])
    for each in (weight, twin):
        each.abs().sum().backward()
    with torch.no_grad():
        Optimizer([weight], TrainSettings(optimizer="adam", weight_decay=0.0)).step(0.1)
        # Adam's first step moves each real number by the rate, against its gradient.
        parts = torch.view_as_real if dtype.is_complex else torch.real
        parts(twin).sub_(0.1 * parts(twin.grad).sign())
    torch.testing.assert_close(ours, theirs)
