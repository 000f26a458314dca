"""The sizes of the values that a model multiplies by its weights.

Torch's functions are watched, and not modules, so an input is followed through any `cat`, slice
or change of units, and into a product with a bare parameter.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gatewise.doctor.trials import Changes, Trials
from gatewise.doctor.twin import use_batch_statistics
from gatewise.scan import intercept, run_loop

PRODUCTS = frozenset(
    "linear bilinear matmul __matmul__ __rmatmul__ mm mv bmm addmm addmv baddbmm einsum tensordot "
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d multi_head_attention_forward "
    "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell".split()
)


def weighed_peaks(trials: Trials, changes: Changes) -> Tensor | None:
    """The largest size of each feature of each product, end to end. None if the model fails."""
    model, watcher = trials.twin(), _ProductWatcher()
    use_batch_statistics(model)
    try:
        with torch.enable_grad(), intercept(run_loop), watcher:
            trials.call(model, changes)
    except Exception:
        return None
    return torch.cat(watcher.peaks).cpu() if watcher.peaks else None


class _ProductWatcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.peaks: list[Tensor] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name not in PRODUCTS:
            return result
        # A product with a fixed matrix, such as a filter bank, takes no gradient.
        if (result[0] if isinstance(result, tuple) else result).requires_grad:
            for operand in filter(_is_data, args):
                sizes = operand.detach().abs().nan_to_num(0, 0).float()
                sizes = sizes.movedim(1, -1) if name.startswith("conv") else sizes
                self.peaks.append(sizes.reshape(-1, sizes.shape[-1]).amax(dim=0))
        return result


def _is_data(value: Any) -> bool:
    if not isinstance(value, Tensor) or isinstance(value, nn.Parameter):
        return False
    return value.is_floating_point() and value.dim() > 0 and value.numel() > 0
