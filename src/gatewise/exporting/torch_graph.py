"""The one call to torch's own exporter."""

import io
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from traceback import walk_tb
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from gatewise.backends.onnx.builder import walk_nodes
from gatewise.errors import GatewiseError
from gatewise.exporting.exact_ops import WithExactOps
from gatewise.exporting.guards import Guarding, place, write_guards
from gatewise.exporting.paths import follow, partings
from gatewise.exporting.plain_python import sizes_as_numbers
from gatewise.exporting.real_numbers import InRealNumbers
from gatewise.exporting.subject import plain_name
from gatewise.scan.python_state import PythonState, is_users
from gatewise.scan.state import flatten

DynamicAxes = dict[str, dict[int, str]]
LIBRARY_FOLDERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))


class OpsetTooLow(Exception):
    """The network has an op that ONNX gained in the opset `needed`."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


def torch_graph(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: DynamicAxes,
    opset: int,
    guarding: Guarding,
) -> onnx.ModelProto:
    """Record `module(**inputs)`. Each weight keeps its name in the module.

    This is the tracing exporter, which torch has deprecated, so the `onnx` extra bounds torch's
    version. It takes a fraction of a second where `torch.export` takes many. It can freeze a
    size or a branch in silence, so the file has guards, and is checked when it is finished.
    """
    file, wrapper = io.BytesIO(), _ByPosition(module, list(inputs), guarding).eval()
    before = PythonState(module, math.inf, copies_tensors=False)
    with warnings.catch_warnings():
        # It warns of every check of a shape, and that it is no longer the default.
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                wrapper,
                tuple(each.clone() for each in inputs.values()),
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes=axes,
                opset_version=opset,
                dynamo=False,
                do_constant_folding=False,
                autograd_inlining=False,
            )
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[0]
            later = re.search(r"added in version (\d+)", reason)
            if later and int(later[1]) > opset:
                raise OpsetTooLow(int(later[1])) from error
            what = f"an op ({where})" if (where := _users_line(error)) else "this"
            raise GatewiseError(f"torch cannot write {what} as ONNX: {reason}") from error
        before.restore()
        wrapper.check_path(*inputs.values())
    model = onnx.load_from_string(file.getvalue())
    names = {each.name: _weight_name(each.name) for each in model.graph.initializer}
    for weight in model.graph.initializer:
        weight.name = names[weight.name]
    for node in walk_nodes(model.graph.node):
        node.input[:] = [names.get(name, name) for name in node.input]
    write_guards(model.graph)
    del model.graph.value_info[:]
    return model


def _users_line(error: Exception) -> str | None:
    """Of the user's code that was running, or else that made the node which torch was writing."""
    for frame, line in reversed([*walk_tb(error.__traceback__)]):
        if is_users(frame.f_globals.get("__name__")):
            return place(frame.f_code, line)
        if isinstance(node := frame.f_locals.get("node"), torch.Node):
            for file, number in re.findall(r"(?m)^(.+)\((\d+)\): ", str(node.sourceRange())):
                if not file.startswith(LIBRARY_FOLDERS):
                    return f"{Path(file).name}, line {number}"
    return None


def _weight_name(name: str) -> str:
    return plain_name(name) if "." in plain_name(name) else f"network.{plain_name(name)}"


class _ByPosition(nn.Module):
    def __init__(self, module: nn.Module, names: list[str], guarding: Guarding) -> None:
        super().__init__()
        self.module, self.names, self.guarding = module, names, guarding

    def forward(self, *inputs: Tensor) -> Any:
        # Torch has just turned this on, and would print its whole graph at an op that it lacks.
        torch._C._jit_set_onnx_log_enabled(False)
        named = dict(zip(self.names, inputs, strict=True))
        with WithExactOps(), InRealNumbers(), self.guarding, sizes_as_numbers():
            results, self.path = follow(lambda: self.module(**named))
        return self.guarding.guarded(flatten(results))

    def check_path(self, *inputs: Tensor) -> None:
        """Guards watch the path that was recorded. It must be the one that plain sizes take."""
        recorded = self.path
        if not recorded.calls:
            return
        with suppress(Exception):  # a check that was written for export may need tensors
            self(*inputs)
        with sizes_as_numbers():
            for code, line in partings(self.path, recorded):
                raise GatewiseError(
                    f"The code goes another way while it is recorded ({place(code, line)}), so the "
                    "file could be wrong at other sizes, and was not written. In a recording a "
                    "size is a tensor. To ask what one is, use `isinstance(n, int)`."
                )
