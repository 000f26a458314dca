import numpy as np
from torch import nn

from gatewise.data import read_table
from gatewise.estimator.base import Estimator
from gatewise.estimator.report import Report
from gatewise.train import Batch
from toy_task.pipeline import ToyPipeline


class ToyNetwork(nn.Module):
    def __init__(self, stack):
        super().__init__()
        self.recurrent = stack(1)
        self.head = nn.Linear(self.recurrent.output_size, 1)

    def forward(self, x, state=None):
        x, state = self.recurrent(x, state)
        return self.head(x)[..., 0], state


class Toy(Estimator):
    task = "toy"

    def build_network(self, stack):
        return ToyNetwork(stack)

    def loss(self, output, target):
        return (output - target) ** 2

    def batch(self, data, rows=32):
        table = read_table(data)
        target = table.numbers(self.settings.columns.answer)[None]
        return Batch(self.pipeline.inputs(table), target, per_step=True)

    def evaluate(self, data):
        batch = self.batch(data)
        error = np.abs(self.runner(batch.inputs) - batch.target).mean()
        return Report("Toy", {"mae": error}, {"zero": {"mae": np.abs(batch.target).mean()}})

    def _fit(self, data, y):
        signal, valid = self.settings.columns.signal, self.settings.run.valid
        self.pipeline = ToyPipeline(signal, float(read_table(data).numbers(signal).std()))
        self.network, batch = self._new_network(), self.batch(data)
        self._train(lambda step: batch, [self.batch(valid)])
        self.report = self.evaluate(valid)
