"""Tell whether one of torch's tools is following the call. None of them can see into a kernel.

Torch has no public test for most of these.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes

PLAIN_TENSORS = (Tensor, nn.Parameter)
_GRAPH_MODES = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE)

# `torch.jit.trace` warns of every check of a shape. Torch silences its own layers likewise.
warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module=r"gatewise\.(nn|scan)")


def is_transformed() -> bool:
    """Inside `vmap`, another transform of `torch.func`, or forward-mode AD."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_observed() -> bool:
    """Inside a transform, a tracer, or a mode such as `FlopCounterMode` or `FakeTensorMode`.

    Tensors may then have no values, or values that will differ when a recording runs.
    """
    return (
        is_dynamo_compiling()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
        or is_transformed()
        or (torch._C._is_torch_function_mode_enabled() and _has_function_mode())
    )


def is_building_graph() -> bool:
    """Inside `torch.compile`, `torch.export` or `make_fx`, whose graph takes in each argument."""
    return is_dynamo_compiling() or any(map(torch._C._get_dispatch_mode, _GRAPH_MODES))


def _has_function_mode() -> bool:
    # `torch.set_default_device` is a mode too, but it only fills in an argument.
    return not all(isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack())


@contextmanager
def unobserved(x: Tensor) -> Iterator[None]:
    """Hide work that only a layer's first call does, such as a trial step on `x`.

    `torch.jit.trace` and selective checkpointing each run a call twice, and expect the same ops.
    """
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        # A fake tensor needs its mode.
        with _disable_current_modes() if type(x) is Tensor else nullcontext():
            yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
