"""From stored matrices to packed rows on a device. Compressed ones cross the bus as they are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Backend
from featpipe.common.arrays import Array
from featpipe.io.listing import Listing
from featpipe.io.matrices.layout import MATRIX, launch_tiles
from featpipe.io.stored import stored_columns

_FIRST_BUFFER_VALUES = 2 << 20  # Pinning memory is slow, and most batches need no more than this.


class LoadedMatrices(NamedTuple):
    count: int  # type: ignore[assignment]  # How many leading utterances this covers.
    data: Array  # Packed float32 rows on the device.
    sizes: NDArray[np.int64]  # The rows of each utterance, which are 0 if it is declined.
    declined: NDArray[np.bool_]


class MatrixLoader:
    """Reads binary float matrices, plain or compressed, up to `max_values` at a time. Each thread needs its own.

    It never raises. It declines what is empty, text, doubles, damaged or too long, and the caller then reads that with
    `read_matrix_rows`, which explains any fault.
    """

    def __init__(self, backend: Backend, *, max_values: int) -> None:
        self._backend, self.max_values = backend, max_values
        self._buffer: NDArray[np.float32] = np.empty(0, np.float32)

    def read(self, listing: Listing) -> Callable[[], LoadedMatrices]:
        """As many leading utterances as fit and have one width, read on the host.

        The function that it returns brings them to the device. They are valid until the next call.
        """
        backend, kernels, count = self._backend, native.load(), len(listing)
        sizes, declined = np.zeros(count, np.int64), np.ones(count, bool)
        table, summary = np.empty(count, MATRIX), np.zeros(5, np.int64)
        if kernels:
            backend.wait()  # The last batch may still be on its way out of the buffer.
            if not len(self._buffer):
                self._buffer = backend.transfer_buffer(min(self.max_values, _FIRST_BUFFER_VALUES), np.float32)
            room = self._buffer, len(self._buffer), self.max_values, backend.on_host
            count = kernels.read_matrices(*stored_columns(listing), count, *room, table, sizes, declined, summary)
        rows, columns, words, any_compressed, is_full = summary.tolist()
        if is_full and len(self._buffer) < self.max_values:
            self._buffer = backend.staging_buffer(4 * self.max_values).view(np.float32)[: self.max_values]
            return self.read(listing)

        def upload() -> LoadedMatrices:
            data = backend.upload(self._buffer[:words])
            if any_compressed and not backend.on_host:
                bodies, data = data, backend.empty((rows, columns), np.float32)
                launch_tiles("expand", backend.upload(table[:count].view(np.uint8)), count, data, bodies)
            return LoadedMatrices(count, data.reshape(rows, columns), sizes[:count], declined[:count])

        return upload
