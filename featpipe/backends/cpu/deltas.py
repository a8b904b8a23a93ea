import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.deltas import Deltas
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Deltas) -> None:
        (filters, width), (orders, tap_rows) = spec.taps.shape, spec.taps.nonzero()
        offsets = np.searchsorted(orders, np.arange(filters + 1)).astype(np.int32)
        self.call = native.load().deltas
        self.arguments = spec.dim, width, filters, offsets, tap_rows.astype(np.int32), spec.taps[orders, tap_rows]

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.arguments, out)
