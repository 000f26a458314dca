"""Change part of the input, run the model again, and see which outputs move."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from gatewise.doctor.nested import float_tensors, leaves, map_tensors
from gatewise.doctor.probe import run_quickly
from gatewise.doctor.twin import private_copy, same_random_state, twin_of
from gatewise.scan import intercept

# New values for some of the input tensors, by name.
Changes = Mapping[str, Tensor]

# An output has moved if it changes by this share of its deviation, and by more than rounding.
LEAST_MOVE, ROUNDING = 1e-3, 100


class Trials:
    """Runs a model on one batch, each time from the same attributes and random state.

    Attributes:
        name: What the fixes call the inputs: `x` for a lone tensor, and otherwise `inputs`.
        tensors: The dense tensors among the inputs. A packed sequence is padded, time first.
        frozen: The names of the weights that the user does not train.
        is_random: Whether the model draws random numbers, as seen in its runs so far.
        gives_indices: Whether it returns whole numbers too, such as the order of a sort.
    """

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        self._model, self.inputs = private_copy(model), inputs
        self.name = "x" if isinstance(inputs, Tensor | PackedSequence) else "inputs"
        self.is_random = self.gives_indices = False
        pairs = zip(self._model.named_parameters(), model.parameters(), strict=False)
        self.frozen = {name for (name, _), given in pairs if not given.requires_grad}
        found = dict(leaves(inputs, self.name))
        self.packed = {n: x for n, x in found.items() if isinstance(x, PackedSequence)}
        self.tensors = {
            name: (x if isinstance(x, Tensor) else pad_packed_sequence(x)[0]).detach().clone()
            for name, x in found.items()
            if name in self.packed or (isinstance(x, Tensor) and x.layout == torch.strided)
        }

    def twin(self) -> nn.Module:
        """A copy of the model for one run, since a run may leave a state behind."""
        return twin_of(self._model)

    def call(self, model: nn.Module, changes: Changes) -> Any:
        """What the model returns. It gets copies, which it may change in place."""

        def supplied(name: str, given: Any) -> Any:
            if name not in self.tensors:
                return given
            tensor = changes.get(name, self.tensors[name]).clone()
            return _packed_like(self.packed[name], tensor) if name in self.packed else tensor

        with same_random_state():
            state = torch.get_rng_state()
            result = _apply(model, map_tensors(supplied, self.inputs, self.name))
            self.is_random |= not torch.equal(state, torch.get_rng_state())
        self.gives_indices = any(
            getattr(x, "dtype", None) is torch.int64 for _, x in leaves(result)
        )
        return result

    def outputs(
        self, changes: Changes, alter: Callable[[nn.Module], None] | None = None
    ) -> list[Tensor] | None:
        """The output tensors, or None if the model fails. `alter` first changes the model."""
        model = self.twin()
        if alter:
            alter(model)
        try:
            with torch.no_grad(), intercept(run_quickly):
                return [each.cpu() for each in float_tensors(self.call(model, changes))]
        # The model ran on the real input. If it refuses a changed one, the trial shows nothing.
        except Exception:
            return None

    @cached_property
    def baseline(self) -> list[Tensor] | None:
        return self.outputs({})

    @cached_property
    def repeats(self) -> bool:
        """Whether the same input gives the same output. If not, a move proves nothing."""
        moves = self.moves({})
        return moves is not None and not any(each.any() for each in moves)

    def moves(
        self, changes: Changes, alter: Callable[[nn.Module], None] | None = None
    ) -> list[Tensor] | None:
        """For each output, which of its values move. None if that cannot be told."""
        before = self.outputs({}, alter) if alter else self.baseline
        after = self.outputs(changes, alter)
        if not before or not after or [x.shape for x in before] != [x.shape for x in after]:
            return None
        pairs = zip(before, after, strict=True)
        return [(new - old).abs() > tolerance(old) for old, new in pairs]


def tolerance(output: Tensor, share: float = LEAST_MOVE) -> float:
    finite = output[output.isfinite()].double()
    if not len(finite):
        return 0.0
    rounding = ROUNDING * torch.finfo(torch.float32).eps * finite.abs().median()
    return float(share * finite.std(correction=0) + rounding)


def _apply(model: nn.Module, inputs: Any) -> Any:
    """A dict is keywords and a tuple is arguments, unless `forward` can only take it whole.

    A list, as a `DataLoader` gives, is arguments only if `forward` cannot take it whole.
    """
    if isinstance(inputs, Mapping):
        args, kwargs = (), inputs
    else:
        args, kwargs = inputs if type(inputs) is tuple else (inputs,), {}
    signature = inspect.signature(model.forward)
    if not _fits(signature, args, kwargs) and _fits(signature, (inputs,), {}):
        return model(inputs)
    if isinstance(inputs, list) and not _fits(signature, args, kwargs):
        return model(*inputs)
    return model(*args, **kwargs)


def _fits(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _packed_like(packed: PackedSequence, padded: Tensor) -> PackedSequence:
    lengths = (packed.batch_sizes > torch.arange(padded.shape[1])[:, None]).sum(dim=1)
    rows = padded if packed.sorted_indices is None else padded[:, packed.sorted_indices]
    return PackedSequence(pack_padded_sequence(rows, lengths).data, *packed[1:])
