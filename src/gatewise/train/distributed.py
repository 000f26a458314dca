"""Training under `torchrun`. With one process, each function here does the trivial thing."""

import atexit
import gc
import os
from importlib import import_module
from typing import Any

import torch
from torch import distributed, nn

from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.train.batches import Batch
from gatewise.wording import counted, quoted


def choose_device(name: str) -> torch.device:
    """The device for "auto", "cpu" or "cuda". Under torchrun, each process needs its own GPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise GatewiseError(f'--device must be "auto", "cpu" or "cuda", not {quoted(name)}.')
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if gpus >= processes:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    found = f"{counted(gpus, 'GPU')} for {processes} processes" if gpus else "no GPU"
    if name == "cuda":
        raise GatewiseError(f"--device cuda: torch finds {found} here. Use --device auto.")
    if gpus:
        note(f"Using the CPU, as torch finds {found}.")
    return torch.device("cpu")


def join(device: torch.device) -> None:
    """Join the other processes, if torchrun started some."""
    if distributed.is_available() and distributed.is_torchelastic_launched() and not _joined():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        has_nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has none
        # Imported later, as torch's optimisers do, this keeps the group in default arguments.
        import_module("torch.distributed.nn.functional")
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        atexit.register(_leave)


def _leave() -> None:
    """End the group's threads. One that is still at work as Python exits aborts the process."""
    gc.collect()  # a finished run's replicas hold the group, and are in reference cycles
    if _joined():
        distributed.destroy_process_group()


def world_size() -> int:
    return distributed.get_world_size() if _joined() else 1


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def replicated(model: nn.Module) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model) if world_size() > 1 else model


def shard(batch: Batch) -> tuple[Batch, float]:
    """This process's rows of the global batch, and their mass."""
    if world_size() == 1:
        return batch, batch.mass
    if rank() >= len(batch.target):
        # Every process must take part in every backward pass, so a spare one reruns a row.
        return batch.rows(slice(1)), 0.0
    mine = batch.rows(slice(rank(), None, world_size()))
    return mine, mine.mass


def summed(*values: float) -> list[float]:
    """Each value's sum over the processes, so that all of them decide alike."""
    if world_size() == 1:
        return list(values)
    totals = torch.tensor(values, dtype=torch.float64)
    distributed.all_reduce(totals)
    return totals.tolist()


def gathered(value: Any) -> list[Any]:
    """Every process's value, by rank."""
    values = [value] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
