"""What gets exported: a module on named tensors, and a way to make inputs of any size for it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, is_dataclass
from inspect import signature
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.memory import WithMemory, as_real, has_own_start
from gatewise.interface.pipeline import Arrays
from gatewise.nn import GRU, LSTM, RNN, Recurrent
from gatewise.nn.layer import Layer, copy_of
from gatewise.nn.sequences import Sequences
from gatewise.nn.stock_scans import run_stock
from gatewise.runtime.session import MEMORY, NEW_MEMORY, OUTPUT
from gatewise.scan.state import State, flatten, unflatten
from gatewise.train.batches import as_tensor

MakeInputs = Callable[[int, int], Mapping[str, Any]]
# Arguments of these types are fixed in the file, and are not among its inputs.
CONSTANTS = (type(None), bool, str)


@dataclass(frozen=True)
class Subject:
    """`network` is a copy in eval mode, and gives a tensor for each of `outputs`."""

    network: nn.Module
    make_inputs: MakeInputs
    outputs: tuple[str, ...]

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        tensors = self.tensors(self.make_inputs(batch, steps))
        return {name: each.detach().numpy() for name, each in tensors.items()}

    def tensors(self, inputs: Arrays) -> dict[str, Tensor]:
        return {name: as_tensor(each, "cpu") for name, each in inputs.items()}

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        with torch.no_grad():
            results = flatten(self.network(**self.tensors(deepcopy(inputs))))
        return {name: each.numpy() for name, each in zip(self.outputs, results, strict=True)}

    def name_of(self, layer: nn.Module) -> str:
        found = next(name for name, each in self.network.named_modules() if each is layer)
        return plain_name(found) or "layer"


def of_model(model: Estimator[Any, Any]) -> Subject:
    pipeline, network = model.pipeline, frozen(model.network)
    if not pipeline.carries_state:
        return Subject(_FirstResult(network), pipeline.probe, (OUTPUT,))
    with_memory = WithMemory(network, pipeline.probe(1, 1))

    def probe(batch: int, steps: int) -> Arrays:
        # A real state in every other row, and a fresh start in the rest.
        _, memory = with_memory.carry(pipeline.probe(batch, 3), None)
        memory[1::2] = 0
        return {**pipeline.probe(batch, steps), MEMORY: memory}

    return Subject(with_memory, probe, (OUTPUT, NEW_MEMORY))


def of_module(module: nn.Module, probe: MakeInputs) -> Subject:
    if not isinstance(arguments := probe(2, 2), Mapping):
        raise GatewiseError('probe must give the module\'s arguments by name, as in {"x": x}.')
    network = _FlatArguments(frozen(module), arguments)

    def flat_probe(batch: int, steps: int) -> dict[str, Tensor]:
        return _named_tensors(probe(batch, steps))

    with torch.no_grad():
        if not (results := network(**flat_probe(2, 2))):
            raise GatewiseError(f"{type(module).__name__} returns no tensor.")
    names = [f"{OUTPUT}{n}" for n in range(len(results))] if len(results) > 1 else [OUTPUT]
    return Subject(network, flat_probe, tuple(names))


def _named_tensors(arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    """`state=(h, c)` gives "state0" and "state1", and `batch={"x": x}` gives "batch_x"."""
    named = {}
    for (first, *keys), value in pytree.tree_leaves_with_path(dict(arguments), _is_numbers):
        if not isinstance(value, CONSTANTS):
            name = "".join([_key_name(first)[1:], *map(_key_name, keys)])
            if name in named:
                raise GatewiseError(f'Two of the probe\'s tensors would both be named "{name}".')
            if not isinstance(value, Tensor) and np.asarray(value).dtype == object:
                raise GatewiseError(
                    f'The probe\'s "{name}" is a {type(value).__name__}. Give tensors, alone or in '
                    "tuples, lists and dicts. For a dataclass, first call "
                    "torch.export.register_dataclass on its class."
                )
            named[name] = as_tensor(value, "cpu")
    return named


def _returned_tensors(result: Any, name: str = "result") -> Iterator[Tensor]:
    for keys, value in pytree.tree_leaves_with_path(result):
        path = name + pytree.keystr(keys)
        if isinstance(value, Tensor):
            yield as_real(value)
        elif is_dataclass(value):
            parts = {each.name: getattr(value, each.name) for each in fields(value)}
            yield from _returned_tensors(parts, path)
        elif not isinstance(value, str | None):
            raise GatewiseError(
                f"The module's {path} is of type {type(value).__name__}, and a file gives only "
                "tensors. Return a tensor there, or None."
            )


def _key_name(key: Any) -> str:
    if isinstance(key, pytree.SequenceKey):
        return str(key.idx)
    return f"_{key.key if isinstance(key, pytree.MappingKey) else key.name}"


def _is_numbers(value: Any) -> bool:
    """A list such as `lengths=[5, 3]` is one tensor."""
    return isinstance(value, list | tuple) and any(isinstance(n, Number) for n in value)


def of_layer(
    layer: nn.Module,
    input_size: int | Sequence[int] | None = None,
    extra_sizes: Sequence[int] = (),
    lengths: bool = False,
    resets: bool = False,
) -> Subject:
    if not isinstance(layer, Layer | nn.RNNBase):
        raise GatewiseError(
            f"{type(layer).__name__} is neither a trained model nor a recurrent layer. To export "
            "a module of your own, pass probe=, a function from (batch, steps) to its inputs."
        )
    network = FlatState(frozen(layer))
    shapes = input_shapes(layer, input_size, extra_sizes)
    # A reset is the only way to ask for a cell's own initial state.
    resets |= has_own_start(layer)

    def sequences(batch: int, steps: int) -> dict[str, Tensor]:
        rng = np.random.default_rng(0)
        size = (batch, steps) if layer.batch_first else (steps, batch)
        inputs: dict[str, Any] = {n: rng.normal(size=(*size, *each)) for n, each in shapes.items()}
        if resets:
            inputs["resets"] = rng.random(size) < 0.15
        return {name: as_tensor(each, "cpu") for name, each in inputs.items()}

    def probe(batch: int, steps: int) -> dict[str, Tensor]:
        with torch.no_grad():
            state = map(as_real, flatten(network.call(None, **sequences(batch, 3))[1]))
        inputs = sequences(batch, steps) | {f"state{n}": each for n, each in enumerate(state)}
        ends = torch.linspace(steps, 0, batch).long()
        return inputs | ({"lengths": ends} if lengths else {})

    with torch.no_grad():
        network.nesting = network.call(None, **sequences(2, 1))[1]
    states = (f"new_state{n}" for n in range(len(flatten(network.nesting))))
    return Subject(network, probe, (OUTPUT, *states))


def check_arguments(layer: nn.Module, extra_sizes: Sequence[int]) -> None:
    """Without a probe, a cell gets only the input, its state and the extra inputs."""
    if not isinstance(layer, Recurrent) or isinstance(layer.cell, torch.jit.ScriptModule):
        return
    try:
        signature(layer.cell.forward).bind("x", "state", *extra_sizes)
    except TypeError as error:
        raise GatewiseError(
            f"{type(layer.cell).__name__} cannot be called with x, its state and "
            f"{len(extra_sizes)} more: {error}. Give the width of each extra input in "
            "extra_sizes=. A cell with a context goes only to .onnx, with probe=, a function from "
            '(batch, steps) to {"x": ..., "context": [...]}.'
        ) from None


def plain_name(name: str) -> str:
    """A module's name without the wrappers around the network, which all hold it as `module`."""
    return re.sub(r"^(module(\.|$))+", "", name)


def frozen(module: nn.Module) -> nn.Module:
    if any(each.dtype.to_real() != torch.float32 for each in module.parameters()):
        raise GatewiseError("Only float32 weights are exported. Call .float() on the module first.")
    copied = copy_of(module).requires_grad_(False).cpu().eval()
    for layer in copied.modules():
        if isinstance(layer, Recurrent | LSTM | GRU | RNN) and layer.backend == "triton":
            layer.backend = "auto"  # the check runs on the CPU
    return copied


def input_shapes(
    layer: nn.Module, input_size: int | Sequence[int] | None, extra_sizes: Sequence[int]
) -> dict[str, tuple[int, ...]]:
    """Of one row's step in each of a layer's inputs."""
    extras = {f"extra{n}": (size,) for n, size in enumerate(extra_sizes)}
    return {"x": _input_shape(layer, input_size), **extras}


def _input_shape(layer: nn.Module, given: int | Sequence[int] | None) -> tuple[int, ...]:
    if given:
        shape = tuple(np.atleast_1d(given).tolist())
        if isinstance(layer, nn.RNNBase) and shape != (layer.input_size,):
            raise GatewiseError(f"The layer takes {layer.input_size} inputs, and not {given}.")
        return shape
    for each in (layer, getattr(layer, "cell", None)):
        if isinstance(size := getattr(each, "input_size", None), int):
            return (size,)
    raise GatewiseError("The cell does not say how wide its input is. Pass input_size=.")


class _FirstResult(nn.Module):
    """A task's network may give its state too, which only the trainer wants."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, **inputs: Tensor) -> Tensor:
        return flatten(self.module(**inputs))[0]


class _FlatArguments(nn.Module):
    """A module whose tensors come and go one by one, though it has them in tuples or dicts."""

    def __init__(self, module: nn.Module, example: Mapping[str, Any]) -> None:
        super().__init__()
        self.module, self.names = module, list(_named_tensors(example))
        self.leaves, self.nesting = pytree.tree_flatten(dict(example), _is_numbers)

    def forward(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        given = (inputs[name] for name in self.names)
        leaves = [each if isinstance(each, CONSTANTS) else next(given) for each in self.leaves]
        results = self.module(**pytree.tree_unflatten(leaves, self.nesting))
        return tuple(_returned_tensors(results))


class FlatState(nn.Module):
    """A layer whose state comes and goes as numbered tensors. A complex one is (..., 2)."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module
        self.nesting: State = None

    def forward(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        state = [inputs.pop(name) for name in list(inputs) if name.startswith("state")]
        pairs = zip(state, flatten(self.nesting), strict=True)
        state = [torch.view_as_complex(x) if like.is_complex() else x for x, like in pairs]
        return tuple(map(as_real, flatten(self.call(unflatten(state, self.nesting), **inputs))))

    def call(
        self, state: State, x: Tensor, lengths: Any = None, resets: Any = None, **extra: Tensor
    ) -> tuple[Tensor, State]:
        layer = self.module
        if not isinstance(layer, nn.RNNBase):
            return layer(x, state, lengths, resets, tuple(extra.values()))
        if extra:
            raise GatewiseError(f"{type(layer).__name__} takes no extra input.")
        sequences = Sequences.check(x, lengths, resets, (), layer.batch_first)
        outputs, state = run_stock(layer, sequences, state, "auto")
        return sequences.as_given(outputs), state
