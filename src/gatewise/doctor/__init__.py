"""Why a recurrent model fails, and what to change.

`exam` runs a twin of the model with every gate in view, and `trials` runs it again on changed
inputs. `layers`, `inputs` and `weights` measure what they showed, `rules` turns the measurements
into findings, and `report` draws them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from gatewise.doctor.case import Case, Context
from gatewise.doctor.diagnosis import Diagnosis
from gatewise.doctor.exam import examine
from gatewise.doctor.findings import Finding
from gatewise.doctor.nested import leaves
from gatewise.doctor.recorder import Recorder
from gatewise.errors import GatewiseError
from gatewise.train import History
from gatewise.train.batches import as_tensor

__all__ = ["Diagnosis", "Finding", "Recorder", "diagnose"]


def diagnose(
    model: nn.Module,
    inputs: Any,
    loss: Callable[..., Tensor] | None = None,
    *,
    target: Any = None,
    names: Sequence[str] | None = None,
    tokens: Sequence[Sequence[str]] | None = None,
    history: History | None = None,
) -> Diagnosis:
    """Run a copy of `model` forward and back on one batch, and say what is wrong with it.

    Args:
        model: Any torch module that reads sequences. Its weights, gradients and mode, and the
            random state, are kept.
        inputs: A tensor, a `PackedSequence`, a tuple of arguments or a dict of keywords.
            Tensors may be nested in dicts, tuples, lists and dataclasses.
        loss: From the model's output to the loss; with `target`, `loss(output, target)`. Without
            one, the gradient is that of the output at the last step.
        target: What the model should give. It lets leaks and flat or lagged forecasts show.
            Of several tensors, the loss gets all and those checks use the first.
        names: The columns of the input that the first recurrent layer reads, or those of all the
            numeric inputs, in the order given.
        tokens: For text, each row's tokens, to colour in the report.
        history: What `gatewise.train.fit` returned.

    Example:
        >>> import torch
        >>> x = torch.randn(50, 8, 2) * torch.tensor([1, 3000])
        >>> diagnose(nn.LSTM(2, 16), x, names=["wind", "load"]).findings[0].title
        '"load" is not scaled'
    """
    if loss is not None and not callable(loss):
        raise GatewiseError("loss must be a function, as in lambda output: mse_loss(output, y).")
    if isinstance(loss, nn.modules.loss._Loss) and target is None:
        raise GatewiseError(
            f"{type(loss).__name__} compares the output with a target: pass target=."
        )
    targets = [leaf for _, leaf in leaves(target) if isinstance(leaf, Tensor)]
    if target is not None and not targets:
        target = as_tensor(target, "cpu")
        targets = [target]
    inputs = as_tensor(inputs, "cpu") if isinstance(inputs, np.ndarray) else inputs
    objective = loss if loss is None or target is None else lambda output: loss(output, target)
    context = Context(
        type(model).__name__,
        names=None if names is None else [str(name) for name in names],
        tokens=tokens,
        target=targets[0] if targets else None,
        history=[history] if history else [],
    )
    return Diagnosis(Case(examine(model, inputs, objective), context))
