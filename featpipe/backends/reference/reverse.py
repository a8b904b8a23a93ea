"""The rows of each sequence, last first."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.common.arrays import Array
from featpipe.ragged import offsets_of


class Reverse(NamedTuple):
    """Each item is a whole utterance. The output must not overlap the input."""


def reverse(data: Array, offsets: NDArray[np.int64], out: Array) -> None:
    """`data` is a matrix of any type. `offsets` is on the host."""
    for start, end in itertools.pairwise(offsets.tolist()):
        out[start:end] = data[start:end][::-1]


def offsets_in(chunks: Chunks) -> NDArray[np.int64]:
    return offsets_of(chunks.sizes)


class Kernel:
    def __init__(self, spec: Reverse) -> None:
        pass

    def __call__(self, chunks: Chunks, out: Array) -> None:
        reverse(chunks.data, offsets_in(chunks), out)
