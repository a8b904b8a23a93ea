import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.reference.reverse import Reverse, offsets_in
from featpipe.common.arrays import Array


def reverse(data: Array, offsets: NDArray[np.int64], out: Array) -> None:
    native.load().reverse(data, data.shape[1] * data.itemsize, offsets, len(offsets) - 1, out)


class Kernel:
    def __init__(self, spec: Reverse) -> None:
        pass

    def __call__(self, chunks: Chunks, out: Array) -> None:
        reverse(chunks.data, offsets_in(chunks), out)
