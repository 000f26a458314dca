"""A run's whole state on disk, so that a killed run can go on to the same result."""

import os
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from gatewise.data.outputs import writing
from gatewise.errors import GatewiseError
from gatewise.scan.state import flatten, unflatten
from gatewise.train import distributed
from gatewise.train.batches import Batch
from gatewise.train.objective import device_of
from gatewise.train.run import History, Run

PLAIN_FIELDS = ("best_weights", "lowest", "since_gain", "skipped_in_a_row", "recent", "stop")


@dataclass(frozen=True)
class Snapshot:
    """The file that a run saves itself to at each validation, and starts from if it exists."""

    path: str | os.PathLike[str]

    def save(self, run: Run) -> None:
        device = device_of(run.model)
        gpu_random = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
        # Only tensors are saved, since opening a snapshot must not run a user's classes.
        carried = None if run.objective.state is None else flatten(run.objective.state)
        each_process = distributed.gathered((torch.get_rng_state(), gpu_random, carried))
        if distributed.rank() > 0:
            return
        state = {
            "settings": vars(run.settings),
            "weights": run.model.state_dict(),
            "updater": run.updater.state_dict(),
            "history": run.history.state(),
            "each_process": each_process,
            **{name: getattr(run, name) for name in PLAIN_FIELDS},
        }
        torch.save(state, buffer := BytesIO())
        with writing(self.path) as file:
            file.writelines([sha256(buffer.getbuffer()).digest(), buffer.getbuffer()])

    def restore(self, run: Run, batch: Batch) -> None:
        """`batch` is any batch, on which the model shows how its state is nested."""
        if not Path(self.path).exists():
            return
        device = device_of(run.model)
        state = self._read(device)
        refuse_changes(state["settings"], vars(run.settings))
        random, gpu_random, carried = state["each_process"][distributed.rank()]
        if carried is not None:
            first = next(batch.to(device).chunks(run.settings.truncate))
            with torch.no_grad():
                run.objective.state = unflatten(carried, like=run.model(**first.inputs)[1])
        run.model.load_state_dict(state["weights"])
        run.updater.load_state_dict(state["updater"])
        run.history = History.from_state(state["history"])
        for name in PLAIN_FIELDS:
            setattr(run, name, state[name])
        torch.set_rng_state(random.cpu())
        if gpu_random is not None and device.type == "cuda":
            torch.cuda.set_rng_state(gpu_random.cpu(), device)

    def _read(self, device: torch.device) -> dict[str, Any]:
        with open(self.path, "rb") as file:
            checksum, contents = file.read(sha256().digest_size), file.read()
        if sha256(contents).digest() != checksum:
            raise GatewiseError(
                f"{self.path} is damaged, so the run cannot resume. Train without --resume."
            )
        return torch.load(BytesIO(contents), map_location=device, weights_only=True)


def refuse_changes(before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume a run whose settings or data differ from those it started with."""
    changes = [
        f"{name} was {before.get(name)} and is now {now.get(name)}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise GatewiseError(
            f"cannot resume, because the run has changed: {'; '.join(changes)}. "
            "Put that back, or train without --resume to start again."
        )
