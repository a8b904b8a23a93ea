"""Sound Opus in Ogg or WebM, by opus.c and the libopus that PyAV comes with. That needs no Python for each packet."""

import ctypes
import functools
import os
import sys

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.io.audio.recording import Recording
from featpipe.io.files.buffers import File
from featpipe.io.files.spool import Spool
from featpipe.io.rows import FLOAT, StoredRows, piece_rows

_FUNCTIONS = "opus_decoder_create", "opus_decode_float", "opus_decoder_destroy", "opus_packet_get_nb_samples"


def decode(file: File) -> Recording | None:
    """None for any other file."""
    kernels, head = native.load() if sys.byteorder == "little" else None, file.read(0, 36)
    if not kernels or not (head.endswith(b"OpusHead") or head.startswith(b"\x1aE\xdf\xa3")):
        return None
    description = np.empty(3, np.int64)
    if not (opus := kernels.open_opus_file(file.fd, os.fstat(file.fd).st_size, libopus(), description)):
        return None
    try:
        length, channels, rate = description.tolist()
        spool, step = Spool(), piece_rows(channels)
        for start in range(0, length, step):
            piece = np.empty((min(step, length - start), channels), FLOAT)
            if not kernels.read_opus_file(opus, len(piece), piece):
                return None
            spool.write(piece)
    finally:
        kernels.close_opus_file(opus)
    return Recording(StoredRows(spool, (length, channels), FLOAT, rate), is_lossy=True)


@functools.cache
def libopus() -> NDArray[np.int64]:
    """The addresses for `Libopus` in recording.h. They are zeros without PyAV, or if its FFmpeg has no libopus."""
    try:
        from av.codec import codec

        library = ctypes.CDLL(codec.__file__)  # A symbol is sought in the libraries that it depends on, too.
        return np.array([ctypes.cast(library[name], ctypes.c_void_p).value for name in _FUNCTIONS], np.int64)
    except (ImportError, OSError, AttributeError):
        return np.zeros(len(_FUNCTIONS), np.int64)
