"""An array that is filled block by block, so that the rows are not held twice at the end."""

from typing import Final

import numpy as np

from xdcf.arrays import Array

# Room that is never written takes no memory, so it is taken in large steps.
_GROWTH: Final = 8
_LEAST_ROOM: Final = 1 << 24
_MOST_SPARE_ROOM: Final = 1 << 27


class Growing:
    def __init__(self, dtype: type) -> None:
        self._values: Array = np.empty(0, dtype)
        self._size = 0

    def add(self, values: Array) -> None:
        start, size = self._size, self._size + len(values)
        if size > len(self._values):
            room = min(max(_GROWTH * size, _LEAST_ROOM), size + _MOST_SPARE_ROOM) if start else size
            earlier, self._values = self._values, np.empty(room, self._values.dtype)
            self._values[:start] = earlier[:start]
        self._values[start:size], self._size = values, size

    def array(self) -> Array:
        if self._size < len(self._values):
            self._values.resize(self._size, refcheck=False)
        return self._values
