"""Which device a network goes to."""

import torch
from torch import nn

from gatewise.errors import CompileError
from gatewise.estimator.runner import TorchRunner
from gatewise.interface.pipeline import Pipeline
from gatewise.notes import note
from gatewise.scan import Outcome, Scan, dispatch, intercept, run_loop, trace
from gatewise.scan.cudnn import stock_twin, suits_cudnn
from gatewise.settings import TaskSettings
from gatewise.train import distributed

# A layer's weights times the rows of a batch. Below this, a GPU spends a step on launches, and
# what it saves in a whole run does not repay starting it.
LEAST_WORK_FOR_A_GPU = 1_000_000
# The same where the GPU would run the Python loop, whose launches recur at every time step.
LEAST_WORK_FOR_ITS_LOOP = 20_000_000


def placed(network: nn.Module, name: str, settings: TaskSettings, pipeline: Pipeline) -> nn.Module:
    """Move a network from the CPU. "auto" takes a GPU only where that should be faster."""
    device = distributed.choose_device(name)
    may_stay = name == "auto" and device.type != "cpu"
    if may_stay and _suits_the_cpu(network, settings, pipeline, device):
        note("Using the CPU, as a GPU would gain little on this model. See --device.")
        return network
    return network.to(device)


def _suits_the_cpu(
    network: nn.Module, settings: TaskSettings, pipeline: Pipeline, gpu: torch.device
) -> bool:
    if settings.model.backend != "auto":
        return settings.model.backend == "fused"
    scans = _scans_of(network, pipeline)
    if not scans:
        return False
    # Over a large vocabulary, the head is most of the work.
    heads = [each for each in network.modules() if isinstance(each, nn.Linear)]
    layers = [*heads, *(scan.layer for scan in scans)]
    weights = max(sum(each.numel() for each in layer.parameters()) for layer in layers)
    work = weights * settings.training.batch_size
    if work < LEAST_WORK_FOR_A_GPU:
        return True
    return work < LEAST_WORK_FOR_ITS_LOOP and not all(_has_kernel(scan, gpu) for scan in scans)


def _scans_of(network: nn.Module, pipeline: Pipeline) -> list[Scan]:
    scans: list[Scan] = []

    def record(scan: Scan) -> Outcome:
        scans.append(scan)
        return run_loop(scan)

    was_training = network.training
    with intercept(record):
        TorchRunner(network)(pipeline.probe(2, 2))
    network.train(was_training)
    return scans


def _has_kernel(scan: Scan, gpu: torch.device) -> bool:
    try:
        traced = trace(scan)
        is_stock = suits_cudnn(scan) and stock_twin(scan, traced) is not None
    except CompileError:
        return False
    return is_stock or dispatch.why_no_triton(gpu) is None
