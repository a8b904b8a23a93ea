"""FLAC by our own decoder, which is several times as fast as libsndfile's and takes every bit depth."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.io.audio.recording import DamagedAudio, Recording
from featpipe.io.audio.samples import INT16
from featpipe.io.files.buffers import CLOSED, File
from featpipe.io.rows import FLOAT, Rows, convert_into

_PIECE_SAMPLES = 1 << 18  # Few enough for their bytes to stay in the cache
_MAX_RATIO = 64  # Samples for each byte of the file, past which a stated length is not believed


def decode(file: File, name: str, by_ffmpeg: Callable[[], Recording]) -> Recording | None:
    """None unless it is FLAC whose first and last frames agree with its header. FFmpeg gets any odd frame between."""
    kernels = native.load() if sys.byteorder == "little" else None
    size, description = os.fstat(file.fd).st_size, np.empty(4, np.int64)
    if kernels and kernels.describe_flac(file.fd, size, description) and description[0] <= _MAX_RATIO * size:
        return Recording(_FlacRows(file, name, size, description, by_ffmpeg))
    return None


class _FlacRows(Rows):
    """Decodes what is asked for, when it is asked for. Any number of threads may do so at once."""

    def __init__(
        self, file: File, name: str, size: int, description: NDArray[np.int64], by_ffmpeg: Callable[[], Recording]
    ) -> None:
        self._file, self._name, self._size, self._description = file, name, size, description
        self._fallback: Callable[[], Recording] | None = functools.cache(by_ffmpeg)
        length, channels, self.rate, depth = description.tolist()
        self.shape, self.dtype = (length, channels), INT16 if depth <= 16 else FLOAT

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        assert self._fallback, "the rows are closed"
        read = functools.partial(native.load().read_flac, self._file.fd, self._size, self._description)
        for first in range(0, len(out), _PIECE_SAMPLES):
            part = out[first : first + _PIECE_SAMPLES]
            is_direct = self.shape[1] == 1 and part.dtype == self.dtype
            channels = part if is_direct else np.empty((self.shape[1], len(part)), self.dtype)
            if not read(start + first, len(part), channels):
                other = self._fallback()
                if other.flaw or (other.shape, other.rate) != (self.shape, self.rate):
                    raise DamagedAudio(f"{self._name} has a damaged frame")
                other.read_into(part, start + first)
            elif not is_direct:
                convert_into(part, channels.T)

    def close(self) -> None:
        self._file, self._fallback = CLOSED, None
