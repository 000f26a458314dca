"""Every task trains on the kernel with a matrix or a complex state, and its export agrees."""

import pytest
import torch
from ship_models import KINDS, TINY, assert_same_table, with_future

import gatewise
import gatewise.runtime


class Turning(torch.nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.write, self.state_sizes = torch.nn.Linear(input_size, hidden_size), hidden_size
        self.phase = torch.nn.Parameter(torch.randn(hidden_size))

    def forward(self, x, h):
        h = (1j * self.phase - 0.2).exp() * h + self.write(x)
        return h.real.tanh(), h


@pytest.mark.filterwarnings("error::gatewise.scan.FallbackWarning")
@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("stateful", Turning),
        ("windows", "mamba"),
        ("alarms", "mlstm"),
        ("faults", "lru"),
        ("tags", "mingru"),
        ("plays", "deltanet"),
    ],
)
def test_a_task_takes_a_modern_cell(kind, cell, tmp_path):
    name, make, settings = KINDS[kind]
    model = getattr(gatewise, name)(**TINY | settings | {"cell": cell, "backend": "auto"})
    model.fit(make())
    exported = gatewise.runtime.load(gatewise.export(model, tmp_path / "model.onnx").path)
    data = with_future(model, make().reset_index(drop=True))
    assert_same_table(exported.predict(data), model.predict(data))
