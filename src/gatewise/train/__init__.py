"""One visible training loop, its settings and its callbacks."""

from gatewise.settings import TrainSettings
from gatewise.train.batches import Batch, Sampler, batches_of, step_rng
from gatewise.train.interrupt import Interrupted
from gatewise.train.loop import Validation, fit
from gatewise.train.objective import batch_loss, mean_loss
from gatewise.train.progress import ProgressBar
from gatewise.train.resume import Snapshot
from gatewise.train.run import Callback, History, Record, Run

__all__ = [
    "Batch",
    "Callback",
    "History",
    "Interrupted",
    "ProgressBar",
    "Record",
    "Run",
    "Sampler",
    "Snapshot",
    "TrainSettings",
    "Validation",
    "batch_loss",
    "batches_of",
    "fit",
    "mean_loss",
    "step_rng",
]
