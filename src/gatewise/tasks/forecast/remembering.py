"""Spare a stream the forecasts that it has made before."""

from collections import OrderedDict
from hashlib import sha256
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.interface.pipeline import Arrays, Network

MOST_BYTES = 2**24


class RememberingNetwork:
    """A network that runs only on the windows that it has not seen lately.

    Intervals follow the errors of recent forecasts, which are made again at every step.
    """

    def __init__(self, network: Network) -> None:
        self._network, self._lock = network, Lock()
        self._outputs: OrderedDict[bytes, NDArray[Any]] = OrderedDict()

    def __call__(self, inputs: Arrays) -> NDArray[Any]:
        rows = zip(*inputs.values(), strict=True)
        keys = [sha256(b"".join([each.tobytes() for each in row])).digest() for row in rows]
        outputs: list[Any] = [self._outputs.get(key) for key in keys]
        if new := [n for n, output in enumerate(outputs) if output is None]:
            computed = self._network({name: values[new] for name, values in inputs.items()})
            for n, output in zip(new, computed, strict=True):
                outputs[n] = output.copy()
        with self._lock:
            for key, output in zip(keys, outputs, strict=True):
                self._outputs[key] = output
                self._outputs.move_to_end(key)
            while len(self._outputs) * outputs[0].nbytes > MOST_BYTES:
                self._outputs.popitem(last=False)
        return np.array(outputs)
