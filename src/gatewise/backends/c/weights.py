"""A step's operands as constant arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.backends.c.text import initialiser

LARGEST_CODE = 127
# A product reads its matrix in tiles of this many inputs and outputs. The inputs stay in registers
# while it passes over the outputs, and a wide processor holds a tile's outputs in one.
TILE_INPUTS, TILE_OUTPUTS = 8, 16
Float32s = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Weight:
    """A vector, or a matrix as `torch.nn.Linear` has it: a row for each output."""

    name: str
    values: Float32s
    is_int8: bool = False

    @property
    def size(self) -> int:
        """In bytes."""
        return self.values.size + 4 * len(self.values) if self.is_int8 else self.values.nbytes

    @property
    def tile_outputs(self) -> int:
        return len(self.values) if len(self.values) % TILE_OUTPUTS else TILE_OUTPUTS

    def definition(self) -> str:
        if self.values.ndim == 1:
            return _array("float", self.name, self.values)
        if not self.is_int8:
            return _array("float", self.name, self._in_tiles(self.values))
        codes, scales = quantised(self.values)
        stored = _array("int8_t", self.name, self._in_tiles(codes))
        return f"{stored}\n{_array('float', self.scales_name, scales)}"

    def _in_tiles(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """The tiles in the order that a product reads them, with a row for each of their inputs."""
        blocks = matrix.reshape(-1, self.tile_outputs, matrix.shape[1]).swapaxes(1, 2)
        bands = np.split(blocks, range(TILE_INPUTS, matrix.shape[1], TILE_INPUTS), axis=1)
        return np.concatenate([band.reshape(-1, self.tile_outputs) for band in bands])

    @property
    def scales_name(self) -> str:
        return f"scales_of_{self.name}"


def quantised(matrix: Float32s) -> tuple[NDArray[np.int8], Float32s]:
    """Symmetric codes, and a scale for each row."""
    largest = np.abs(matrix).max(axis=1)
    scales = np.where(largest > 0, largest / LARGEST_CODE, 1).astype(np.float32)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def rounded(matrix: Float32s) -> Float32s:
    """The values that the int8 form of `matrix` stands for."""
    codes, scales = quantised(matrix)
    return codes.astype(np.float32) * scales[:, None]


def _array(kind: str, name: str, values: NDArray[np.generic]) -> str:
    sizes = "".join(f"[{size}]" for size in values.shape)
    return f"static const {kind} {name}{sizes} = {initialiser(values)};"
