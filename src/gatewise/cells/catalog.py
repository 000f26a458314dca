"""Find a cell by name, or in a user's file."""

import difflib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from gatewise.cells import linear, lstm
from gatewise.cells.simple import GRUCell, RNNCell
from gatewise.cells.slstm import SLSTMCell
from gatewise.errors import GatewiseError

CellSpec = str | type[nn.Module]

CELLS: dict[str, type[nn.Module]] = {
    "lstm": lstm.LSTMCell,
    "gru": GRUCell,
    "rnn": RNNCell,
    "layernorm-lstm": lstm.LayerNormLSTMCell,
    "peephole-lstm": lstm.PeepholeLSTMCell,
    "slstm": SLSTMCell,
    "lstm-2.5": lstm.LSTM25Cell,
    "event-lstm": lstm.EventLSTMCell,
    "mingru": linear.MinGRUCell,
    "lru": linear.LRUCell,
    "mamba": linear.MambaCell,
    "mlstm": linear.MLSTMCell,
    "deltanet": linear.DeltaNetCell,
}


def find_cell(spec: CellSpec) -> type[nn.Module]:
    """The class for a built-in name, or for "FILE.py:CLASS", which runs that file."""
    found: object = spec
    if isinstance(spec, str):
        path, _, name = spec.rpartition(":")
        found = _load(Path(path).expanduser(), name) if path else _built_in(spec)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise GatewiseError(f"The cell {spec!r} is not a subclass of torch.nn.Module.")
    return found


def build_cell(
    kind: type[nn.Module], input_size: int, hidden_size: int, options: Mapping[str, Any] | None
) -> nn.Module:
    try:
        return kind(input_size, hidden_size, **(options or {}))
    except TypeError as error:
        given = "".join(f", {name}={value!r}" for name, value in (options or {}).items())
        raise GatewiseError(
            f"The cell cannot be built as {kind.__name__}({input_size}, {hidden_size}{given}): "
            f"{error}."
        ) from error


def _built_in(name: str) -> type[nn.Module]:
    if name.lower() in CELLS:
        return CELLS[name.lower()]
    near = difflib.get_close_matches(name.lower(), CELLS, n=1)
    raise GatewiseError(
        f'There is no cell "{name}".{f" Did you mean {near[0]}?" if near else ""} '
        f"Choose from {', '.join(CELLS)}, or name your own as FILE.py:CLASS."
    )


def _load(path: Path, name: str) -> object:
    spec = importlib.util.spec_from_file_location(f"gatewise_cell_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise GatewiseError(f"{path}: there is no such Python file for the cell {name}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As when the file is run, it may import its neighbours.
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise GatewiseError(f"{path} failed to load: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise GatewiseError(
            f'{path} has no class "{name}". It has: {", ".join(classes) or "none"}.'
        )
    return getattr(module, name)
