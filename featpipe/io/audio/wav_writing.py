"""16-bit WAV with a 44-byte header, which is what Kaldi reads and writes."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common import messages
from featpipe.errors import DataError
from featpipe.io.audio.recording import UnusableAudio
from featpipe.io.audio.samples import INT16, check_format

_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
MAX_DATA_BYTES = 2**32 - 38  # A larger size would not fit the header, or would read as "unknown".


def wav_header(length: int, channels: int, rate: int, *, floats: bool = False) -> bytes:
    check_format(channels, rate)
    tag, bits = (3, 32) if floats else (1, 16)
    block = bits // 8 * channels
    if (size := length * block) > MAX_DATA_BYTES or rate * block >= 2**32:
        raise DataError("the audio is too large for a WAV file, which holds 4 GB; cut it into segments")
    format_fields = (tag, channels, int(rate), int(rate) * block, block, bits)
    return _HEADER.pack(b"RIFF", 36 + size, b"WAVEfmt ", 16, *format_fields, b"data", size)


def as_pcm16(samples: NDArray[Any], key: str) -> NDArray[Any]:
    """Round samples at Kaldi's scale to int16, and warn if any are clipped."""
    if samples.dtype == INT16:
        return np.ascontiguousarray(samples)
    if not np.isfinite(samples).all():
        raise UnusableAudio("the audio holds a NaN or an infinity")
    # Full scale itself, 1.0 in a float file, is one step past int16 and not worth a warning.
    if clipped := np.count_nonzero(np.abs(samples) > 32768):
        messages.warn(f"{key}: {clipped} samples are too loud for 16 bits, and are clipped", topic="clipped audio")
    return np.ascontiguousarray(np.rint(samples).clip(-32768, 32767), INT16)
