"""An ONNX file as a pipeline sees it: NumPy in, NumPy out."""

from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.errors import GatewiseError, needing_extra
from gatewise.interface.pipeline import Arrays

OUTPUT, MEMORY, NEW_MEMORY = "output", "memory", "new_memory"
DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}
LARGEST_FOR_ONE_THREAD = 2**23  # bytes


class Session:
    """A graph in ONNX Runtime, on the CPU. `threads=0` takes every core.

    It is made from bytes and not a path, so that a graph cannot name files beside its own.
    """

    def __init__(self, graph: bytes, threads: int = 0, name: str = "The graph") -> None:
        self._session = _opened(graph, threads, name)
        # One row of a small network gets a session of its own, with fixed shapes. It has one
        # thread, since waking a second costs more than it saves.
        is_small = len(graph) <= LARGEST_FOR_ONE_THREAD
        self._for_one_row = cache(partial(_opened, graph, 1, name)) if is_small else None
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        self._dtypes = {name: DTYPES.get(each.type) for name, each in self._inputs.items()}
        self._batch_axes, self._step_axes = self._axes("batch"), self._axes("steps")
        self._outputs = [each.name for each in self._session.get_outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        return self._session.get_modelmeta().custom_metadata_map

    def batch_of(self, inputs: Arrays) -> int:
        return next(
            (inputs[n].shape[axis] for n, axis in self._batch_axes.items() if n in inputs), 1
        )

    def take(self, inputs: Arrays, rows: Any) -> Arrays:
        """Some rows of a batch."""
        axes = self._batch_axes
        return {n: np.take(x, rows, axes[n]) if n in axes else x for n, x in inputs.items()}

    def __call__(self, inputs: Arrays) -> NDArray[Any]:
        return self.run(inputs)[OUTPUT]

    def carry(
        self, inputs: Arrays, memory: NDArray[Any] | None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The output and the new memory. No memory is a fresh start."""
        results = self.run(inputs if memory is None else {**inputs, MEMORY: memory})
        return results[OUTPUT], results[NEW_MEMORY]

    def feed(self, inputs: Arrays) -> Arrays:
        """Every input of the graph, in its type."""
        if MEMORY in self._inputs and MEMORY not in inputs:
            shape = self.batch_of(inputs), self._inputs[MEMORY].shape[1]
            inputs = {**inputs, MEMORY: np.zeros(shape)}
        return {name: np.asarray(inputs[name], dtype) for name, dtype in self._dtypes.items()}

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        feed = self.feed(inputs)
        session = self._session
        if self._for_one_row and self.batch_of(feed) == 1:
            is_one_step = all(feed[n].shape[axis] == 1 for n, axis in self._step_axes.items())
            # Version 1.20 fails as it folds a guard that refuses. The general session names it.
            with suppress(GatewiseError):
                session = self._for_one_row(("batch", "steps") if is_one_step else ("batch",))
        try:
            return dict(zip(self._outputs, session.run(self._outputs, feed), strict=True))
        except Exception as error:
            raise GatewiseError(f"ONNX Runtime failed: {str(error).splitlines()[0]}.") from None

    def _axes(self, label: str) -> dict[str, int]:
        """Where each input has the dynamic axis of this name, if it has."""
        return {n: x.shape.index(label) for n, x in self._inputs.items() if label in x.shape}


def _opened(graph: bytes, threads: int, name: str, single_axes: tuple[str, ...] = ()) -> Any:
    """With `single_axes` fixed at a size of 1, the nodes that work out shapes fold away."""
    with needing_extra("onnx", "An ONNX model"):
        import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # a failure is raised, and need not be printed too
    for axis in single_axes:
        options.add_free_dimension_override_by_name(axis, 1)
    # A pool that spins on after a call would take a core from the pipeline.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common base
        raise GatewiseError(f"{name} cannot be loaded by ONNX Runtime: {error}") from None
