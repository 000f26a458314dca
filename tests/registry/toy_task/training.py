import numpy as np
from torch import nn

from gatewise.data import read_table
from gatewise.estimator.base import Estimator
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.report import Report, with_warnings
from gatewise.notes import warn
from gatewise.settings.reading import ReadSettings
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

    def batch(self, data, rows=32, **reading):
        table = read_table(data, ReadSettings(**reading))
        target = table.numbers(self.settings.columns.answer)[None]
        return Batch(self.pipeline.inputs(table), target, per_step=True)

    @with_warnings
    def evaluate(self, data, **reading):
        batch = self.batch(data, **reading)
        learned = self.seen.steps_in(fingerprints(batch))
        return self._evaluation_report(self._scorer(batch), "Toy", learned)

    def _fit(self, data, y):
        table, signal = read_table(data), self.settings.columns.signal
        fitted = ToyPipeline(signal, float(table.numbers(signal).std()))
        self.pipeline = self.parent.pipeline if self.parent else fitted
        self.network, train = self._new_network(), self.batch(table)
        self.seen = self.seen.including(fingerprints(train))
        source = self.settings.run.valid
        valid = None if source is None else self.batch(source)
        if valid is None or self.seen.steps_in(fingerprints(valid)).any():
            warn("There is no score. Pass new rows with --valid FILE.")
            self._train(lambda step: train)
            return
        self._train(lambda step: train, [valid])
        self.report = self._validation_report(self._scorer(valid), groups=np.arange(valid.steps))

    def _scorer(self, batch):
        predicted, actual = self.runner(batch.inputs)[0], batch.target[0]

        def score(title, rows):
            ours, zero = metrics(predicted[rows], actual[rows]), metrics(0, actual[rows])
            return Report(title, ours, {"zero": zero}, higher_is_better=True)

        return score


def metrics(predicted, actual):
    errors = np.abs(predicted - actual)
    return {"hit_rate": float(np.mean(errors < 0.3)), "mae": float(errors.mean())}


def fingerprints(batch):
    return Fingerprints.of_columns(batch.target, offsets=np.array([0, batch.steps]))
