"""From a device's step to the program that the C backend writes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gatewise.backends.c.program import CProgram
from gatewise.backends.c.weights import Float32s, Weight, rounded
from gatewise.errors import CompileError, GatewiseError
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.stepwise.carried import FunctionCell
from gatewise.graph.step import with_shared_products
from gatewise.scan import Scan, trace
from gatewise.scan.trace import Trace


@dataclass(frozen=True)
class TracedDevice:
    """`network` holds the weights that the step of `device` reads."""

    device: DeviceModel
    network: nn.Module
    cell: FunctionCell

    @classmethod
    def of(cls, device: DeviceModel, network: nn.Module) -> "TracedDevice":
        try:
            return cls(device, network, FunctionCell(device.step, device.readings.shape[1]))
        except CompileError as reason:
            raise _refusal(reason) from None

    def program(self, stem: str, int8: Collection[str] = ()) -> CProgram:
        """With the weights as they are now. Those named in `int8` have been rounded."""
        found, weights = self._trace(), []
        named = dict([*self.network.named_parameters(), *self.network.named_buffers()])
        for node, operand in zip(found.step.operands, found.operands, strict=True):
            name, values = _name_among(named, operand), operand.detach().numpy().copy()
            # A weight that is also read transposed is rounded for one of its uses only.
            is_int8 = node.op == "matrix" and name in int8 and _is_rounded(values)
            weights.append(Weight(name or "constant", values, is_int8))
        step, names = with_shared_products(found.step), map(_plain, self.cell.state_names)
        return CProgram(stem, step, tuple(weights), tuple(names), self.device.signature)

    def matrices(self) -> dict[str, Tensor]:
        """The trained matrices by name, as views that are laid out as the step reads them."""
        found, trained = self._trace(), dict(self.network.named_parameters())
        pairs = zip(found.step.operands, found.operands, strict=True)
        views = [each for node, each in pairs if node.op == "matrix" and each.shape[1] > 1]
        return {name: each for each in views if (name := _name_among(trained, each))}

    def _scan(self) -> Scan:
        x = torch.tensor(self.device.readings[:1, None])
        state = tuple(torch.zeros(1, size) for size in self.cell.state_sizes)
        return Scan(self.cell, "", self.cell, (x,), state, state)

    def _trace(self) -> Trace:
        try:
            with torch.no_grad():
                found = trace(self._scan())
            if found.draws:
                raise CompileError("the cell draws random numbers in eval mode")
        except CompileError as reason:
            raise _refusal(reason) from None
        return found


def _name_among(weights: Mapping[str, Tensor], operand: Tensor) -> str | None:
    """The weight that `operand` is a view of, with the place where a part of one starts."""
    for name, weight in weights.items():
        start = (operand.data_ptr() - weight.data_ptr()) // weight.element_size()
        if 0 <= start < weight.numel():
            return name.removesuffix(".weight") + (f".from{start}" if start else "")
    return None


def _is_rounded(matrix: Float32s) -> bool:
    return np.allclose(rounded(matrix), matrix, rtol=1e-6, atol=0)


def _plain(name: str) -> str:
    return name.replace(" module", " ")


def _refusal(reason: CompileError) -> GatewiseError:
    return GatewiseError(f"This cannot become C, as {reason}. An .onnx file may hold it.")
