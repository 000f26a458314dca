"""Which device a network goes to."""

from contextlib import suppress

from torch import nn

from gatewise.errors import CompileError
from gatewise.estimator.runner import TorchRunner
from gatewise.interface.pipeline import Pipeline
from gatewise.notes import note
from gatewise.scan import Outcome, Scan, intercept, run_loop
from gatewise.scan.cudnn import cell_for_cudnn
from gatewise.settings import TaskSettings
from gatewise.train import distributed

# Weights times rows. In the Python loop, a GPU spends some 0.3 ms on a training step's launches,
# in which eight cores at 50 GFLOP/s get through this much.
MOST_WORK_FOR_THE_CPU = 20_000_000


def placed(network: nn.Module, name: str, settings: TaskSettings, pipeline: Pipeline) -> nn.Module:
    """Move a network from the CPU. "auto" takes a GPU only where that should be faster."""
    device = distributed.choose_device(name)
    if name == "auto" and device.type != "cpu" and _suits_the_cpu(network, settings, pipeline):
        note("Using the CPU, as this model's kernel does not run on a GPU. See --device.")
        return network
    return network.to(device)


def _suits_the_cpu(network: nn.Module, settings: TaskSettings, pipeline: Pipeline) -> bool:
    if settings.model.backend != "auto":
        return settings.model.backend == "fused"
    in_the_loop: list[nn.Module] = []

    def look(scan: Scan) -> Outcome:
        if not _runs_on_cudnn(scan):
            in_the_loop.append(scan.layer)
        return run_loop(scan)

    was_training = network.training
    with intercept(look):
        TorchRunner(network)(pipeline.probe(2, 2))
    network.train(was_training)
    weights = [sum(each.numel() for each in layer.parameters()) for layer in in_the_loop]
    return bool(weights) and max(weights) * settings.training.batch_size <= MOST_WORK_FOR_THE_CPU


def _runs_on_cudnn(scan: Scan) -> bool:
    with suppress(CompileError):
        return cell_for_cudnn(scan) is not None
    return False
