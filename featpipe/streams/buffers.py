"""Host memory for a multiplexer's transfers to and from a GPU."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.common.arrays import Array

SIZES = range(1 << 18, 1 << 27)  # In bytes. Smaller transfers gain nothing, and larger ones would pin too much.
MAX_BUFFERS = 8


class TransferBuffers:
    """Pinned memory is quick to cross the bus and slow to get, so a few buffers are lent out again and again.

    A buffer is free once no view of it is left. While callers keep their frames, new ones come in ordinary memory.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._buffers: list[NDArray[np.uint8]] = []
        self._loans: weakref.WeakValueDictionary[int, NDArray[np.uint8]] = weakref.WeakValueDictionary()

    def joined(self, packets: Sequence[Any], lengths: NDArray[np.int64]) -> bytes | memoryview:
        ends = lengths.cumsum().tolist()
        if (buffer := self._borrowed(ends[-1])) is None:
            return b"".join(packets)
        view = buffer.data
        for start, end, packet in zip(itertools.chain([0], ends), ends, packets, strict=False):
            view[start:end] = packet
        return view

    def download(self, array: Array) -> NDArray[Any]:
        buffer = self._borrowed(array.nbytes)
        return self._backend.download(array, None if buffer is None else buffer.view(array.dtype).reshape(array.shape))

    def _borrowed(self, size: int) -> NDArray[np.uint8] | None:
        if self._backend.on_host or size not in SIZES:
            return None
        free = [place for place in range(len(self._buffers)) if place not in self._loans]
        if fitting := [place for place in free if len(self._buffers[place]) >= size]:
            place = min(fitting, key=lambda place: len(self._buffers[place]))
        elif free or len(self._buffers) < MAX_BUFFERS:
            place = free[0] if free else len(self._buffers)
            self._buffers[place : place + 1] = [self._backend.transfer_buffer(size + size // 2, np.uint8)]
        else:
            return None
        # NumPy makes every view refer to this array, because it is the first that does not come from another.
        loan = self._loans[place] = np.frombuffer(self._buffers[place].data, np.uint8, size)
        return loan
