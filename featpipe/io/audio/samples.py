"""How samples are stored, and how they come to Kaldi's scale, where full scale is 32768."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.buffers import Store
from featpipe.io.rows import FLOAT, Rows, StoredRows, convert_into, piece_rows

INT16 = np.dtype("<i2")


class Coding(NamedTuple):
    """Samples of a fixed size, the channels of one instant side by side."""

    kind: str  # "int", "unsigned", "padded" (24 bits in the low 3 of 4 bytes), "float", "ulaw" or "alaw"
    width: int  # Bytes of one sample
    order: str  # "<" or ">"
    channels: int
    rate: int

    @property
    def block(self) -> int:
        return self.width * self.channels

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of decoded samples: int16 wherever that loses nothing."""
        return INT16 if self.width <= 2 else FLOAT

    def decode(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        """Whole blocks of bytes, as (samples, channels)."""
        return self._values(data).astype(self.dtype, copy=False).reshape(-1, self.channels)

    def rows(self, store: Store) -> Rows:
        """All the whole blocks of `store`."""
        if self.kind == "int" and self.width == 2:
            stored = INT16 if self.order == "<" else INT16.newbyteorder()
            return StoredRows(store, (len(store) // self.block, self.channels), stored, self.rate)
        return _CodedRows(store, self)

    def _values(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        if self.kind in ("ulaw", "alaw"):
            return g711_table(self.kind).take(data)
        if self.kind == "float":
            with np.errstate(all="ignore"):  # What is too large becomes an infinity, which is reported later.
                return (data.view(f"{self.order}f{self.width}") * FULL_SCALE).astype(FLOAT, copy=False)
        if self.kind == "padded":
            values = data.view(f"{self.order}i4")
            if not fits_24_bits(values):
                raise DataError("its header states samples of 24 bits in 4 bytes, but they use all 32 bits")
            return (values << 8).astype(FLOAT) * np.float32(2.0**-16)
        if self.width == 1:
            return (data ^ 128 if self.kind == "unsigned" else data).view(np.int8) * np.int16(256)
        if self.width == 3:
            wide = np.zeros((len(data) // 3, 4), np.uint8)
            for byte in range(3):
                wide[:, byte + (self.order == "<")] = data[byte::3]
            return self._replace(width=4)._values(wide.ravel())
        values = data.view(f"{self.order}i{self.width}")
        return values if self.width == 2 else values.astype(FLOAT) * np.float32(2.0 ** (16 - 8 * self.width))


class _CodedRows(Rows):
    def __init__(self, store: Store, coding: Coding) -> None:
        self._store, self._coding = store, coding
        self.shape, self.dtype, self.rate = (len(store) // coding.block, coding.channels), coding.dtype, coding.rate

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        step, block = piece_rows(self._coding.channels), self._coding.block
        for first in range(0, len(out), step):
            part = out[first : first + step]
            data = np.empty(len(part) * block, np.uint8)
            self._store.read_into(data, (start + first) * block)
            convert_into(part, self._coding.decode(data))

    def close(self) -> None:
        self._store.close()


def fits_24_bits(values: NDArray[np.int32]) -> bool:
    """The spare byte repeats the sign or, from some sound cards, is zero."""
    return bool(values.min(initial=0) >= -(1 << 23) and values.max(initial=0) < 1 << 24)


def check_format(channels: int, rate: float) -> None:
    if not 0 < channels <= limits.MAX_CHANNELS:
        raise DataError(f"the audio has {channels} channels; from 1 to {limits.MAX_CHANNELS} are supported")
    if not 1 <= rate <= limits.MAX_SAMPLE_RATE or rate != int(rate):
        raise DataError(f"a sample rate of {rate} Hz is not a whole number from 1 to {limits.MAX_SAMPLE_RATE}")


@functools.cache
def g711_table(law: str) -> NDArray[np.int16]:
    """The value of each byte of telephone audio: a sign, a 3-bit exponent and a 4-bit mantissa."""
    code = np.arange(256) ^ (0xFF if law == "ulaw" else 0xD5)
    exponent, mantissa = code >> 4 & 7, code & 15
    if law == "ulaw":
        size = ((8 * mantissa + 132) << exponent) - 132
    else:
        size = (16 * mantissa + np.where(exponent, 264, 8)) << np.maximum(exponent - 1, 0)
    return np.where(code & 128, -size, size).astype(np.int16)
