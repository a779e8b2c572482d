import numpy as np
from numpy.typing import NDArray

from xdcf.arrays import Codes, Offsets

def mark_possible_repeats(user: Codes, item: Codes, threads: int, /) -> NDArray[np.bool_]: ...

class IdCoder:
    def encode(self, starts: Offsets, text: NDArray[np.uint8], /) -> Codes: ...
    def names(self) -> tuple[Offsets, bytes]: ...
