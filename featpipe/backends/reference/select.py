"""Pick columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.common.arrays import Array


class Select(NamedTuple):
    columns: NDArray[np.int32]


class Kernel:
    def __init__(self, spec: Select) -> None:
        self.columns = spec.columns

    def __call__(self, chunks: Chunks, out: Array) -> None:
        out[...] = chunks.data[:, self.columns]
