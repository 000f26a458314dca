"""A graph sees a flat row of real numbers. A cell's tensors may have shapes, and be complex."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gatewise.scan.call import Outcome


class Form(NamedTuple):
    """A tensor's shape after its batch. A complex row is its real parts, then its imaginary."""

    shape: torch.Size
    is_complex: bool

    @classmethod
    def of(cls, tensor: Tensor) -> "Form":
        return cls(tensor.shape[1:], tensor.is_complex())

    @property
    def width(self) -> int:
        return self.shape.numel() * (2 if self.is_complex else 1)

    @property
    def is_flat(self) -> bool:
        return len(self.shape) == 1 and not self.is_complex

    def flattened(self, tensor: Tensor) -> Tensor:
        """(batch, width). A complex state may start as a real one."""
        rows = tensor.flatten(1) if self.shape else tensor.unsqueeze(1)
        if not self.is_complex:
            return rows
        parts = (rows.real, rows.imag) if rows.is_complex() else (rows, torch.zeros_like(rows))
        return torch.cat(parts, dim=1)

    def restored(self, rows: Tensor) -> Tensor:
        """From (..., width)."""
        parts = rows.chunk(2, -1) if self.is_complex else [rows]
        first, *rest = (each.reshape(*rows.shape[:-1], *self.shape) for each in parts)
        return torch.complex(first, *rest) if rest else first


def restored(forms: Sequence[Form], outcome: Outcome) -> Outcome:
    """`forms` are those of the output and of each state, or none if all are flat."""
    if not forms:
        return outcome
    outputs, *state = map(Form.restored, forms, (outcome[0], *outcome[1]))
    return outputs, tuple(state)


def flat_state(forms: Sequence[Form], state: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(map(Form.flattened, forms[1:], state) if forms else state)
