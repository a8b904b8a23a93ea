"""Sums over whole utterances, and the kernels that need them before they can give any output."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend, Chunks, whole_chunks
from featpipe.backends.reference.history import input_of
from featpipe.common.arrays import Array

# An item has up to three sums. Each is the total of 32 parts, which a GPU needs (see sums_of_items.cuh).
SUMS_SHAPE = 3, 32


class Energy(NamedTuple):
    """Add each item's squared samples to its first sum. The output is float64 of (items, *SUMS_SHAPE)."""


class Kernel:
    def __init__(self, spec: Energy) -> None:
        pass

    def __call__(self, chunks: Chunks, sums: Array) -> None:
        for index, item in enumerate(chunks):
            sums[index, 0, 0] += np.square(input_of(item, chunks) * np.float64(chunks.gain)).sum()


def energies(backend: Backend, data: Array, sizes: NDArray[np.int64]) -> NDArray[np.float64]:
    """The sum of the squares of each packed utterance, on the host. Its bits do not depend on the batch."""
    sums = backend.zeros((len(sizes), *SUMS_SHAPE), np.float64)
    backend.kernel(Energy())(whole_chunks(backend, data, sizes), sums)
    return backend.download(sums)[:, 0].sum(1)


class Measuring:
    """A kernel that first takes sums of each whole utterance.

    One that is too long for memory goes through `measure` in pieces, and then through the kernel with the result as
    `chunks.state["sums"]`. Each piece's output starts at a multiple of 4,096 rows, and its input has a margin.
    """

    zeros: Any = staticmethod(np.zeros)  # On the kernel's device

    def measure(self, chunks: Chunks, sums: Array) -> None:
        """Add the rows that the items yield to `sums`, which is float64 of (items, *SUMS_SHAPE)."""
        raise NotImplementedError

    def sums_of(self, chunks: Chunks) -> Array:
        if (sums := chunks.state.get("sums")) is None:
            self.measure(chunks, sums := self.zeros((len(chunks), *SUMS_SHAPE), np.float64))
        return sums
