"""Sound MP3 by our own decoder, which gives the samples that a batch gets, and reads a part without the rest."""

import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.errors import DataError
from featpipe.io.audio.recording import Recording
from featpipe.io.files.buffers import CLOSED, File
from featpipe.io.rows import FLOAT, Rows, convert_into

_INDEX_WORDS = 7 + 2 * 512  # Of `Index` in mp3.c


def decode(file: File, name: str) -> Recording | None:
    """None for any other file, and for one that is odd or damaged."""
    kernels = native.load() if sys.byteorder == "little" else None
    size, index = os.fstat(file.fd).st_size, np.empty(_INDEX_WORDS, np.int64)
    if kernels and kernels.index_mp3_file(file.fd, size, index):
        return Recording(_Mp3Rows(file, name, size, index), is_lossy=True)
    return None


class _Mp3Rows(Rows):
    """Decodes what is asked for, when it is asked for. Any number of threads may do so at once."""

    def __init__(self, file: File, name: str, size: int, index: NDArray[np.int64]) -> None:
        self._file, self._name, self._size, self._index = file, name, size, index
        length, channels, self.rate = index[:3].tolist()
        self.shape, self.dtype = (length, channels), FLOAT

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        from featpipe.io.audio.mp3_tables import TABLES  # It takes 10 ms to make.

        self.check_span(out, start)
        samples = out if out.dtype == FLOAT else np.empty(out.shape, FLOAT)
        if not native.load().read_mp3_file(self._file.fd, self._size, self._index, TABLES, start, len(out), samples):
            raise DataError(f"{self._name} changed, or became unreadable, while it was being read")
        if samples is not out:
            convert_into(out, samples)

    def close(self) -> None:
        self._file = CLOSED
