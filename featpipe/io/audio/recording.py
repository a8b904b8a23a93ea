"""A recording as every reader gives it: its samples, and what the reader has found out about them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common.samples import FULL_SCALE, TOO_LOUD_PEAK
from featpipe.errors import DataError
from featpipe.io.rows import PartRows, Rows


class UnusableAudio(DataError):
    """Audio that can be read, but not used as it is. Even a tool with a name of Kaldi's skips it and goes on."""


class DamagedAudio(DataError):
    """Audio that is cut off, damaged or joined, of which a part could still be used."""


class Recording(Rows):
    """A reader only reports a `flaw`, such as "a.wav is cut off", and `checks.accepted` decides what follows from it.

    Until then a flawed recording cannot be read, so that no caller takes a part for the whole by oversight.
    """

    def __init__(self, samples: Rows, flaw: str = "", *, is_lossy: bool = False, kaldi_reads: bool = False) -> None:
        self.samples, self.flaw, self.is_lossy = samples, flaw, is_lossy
        self.kaldi_reads = kaldi_reads  # Whether it is 16-bit WAV
        self.shape, self.dtype, self.rate = samples.shape, samples.dtype, samples.rate

    @classmethod
    def of(cls, rows: Rows) -> "Recording":
        """An archive's entry may come as plain rows. It is WAV, and whole."""
        return rows if isinstance(rows, Recording) else cls(rows, kaldi_reads=rows.dtype == np.int16)

    def part(self, first: int, count: int, columns: slice | None) -> "Recording":
        """Closing a part leaves the recording open."""
        samples = PartRows(self.samples, first, count, columns)
        return Recording(samples, self.flaw, is_lossy=self.is_lossy, kaldi_reads=self.kaldi_reads)

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        if self.flaw:
            raise DamagedAudio(self.flaw)
        self.samples.read_into(out, start)
        if self.dtype.kind == "f":
            check_scale(out, is_lossy=self.is_lossy)

    def close(self) -> None:
        self.samples.close()


def check_32_bits(rows: Rows) -> None:
    """Refuse 32-bit integers that hold 16-bit values. The rule is that of `common/samples.py` for an array."""
    has_low_bits = False
    for piece in rows.pieces():
        if np.abs(piece).max() > 0.5:  # 32768, as it was stored
            return
        has_low_bits |= bool((piece * 256 % 1).any())  # Otherwise it may be very quiet 24-bit audio.
    if has_low_bits:
        raise UnusableAudio("its 32-bit samples hold 16-bit values, which is 96 dB too quiet; save them as int16")


def check_scale(samples: NDArray[Any], *, is_lossy: bool = False) -> None:
    """Refuse float samples that were stored at the scale of integers. An infinity is reported later, as a NaN is."""
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    if TOO_LOUD_PEAK < peak < np.inf:
        fault = f"float samples should lie from -1 to 1, and these reach {peak / FULL_SCALE:g}"
        if is_lossy:
            raise UnusableAudio(f"{fault}, so the file is damaged, or was encoded from samples at the wrong scale")
        raise UnusableAudio(f"{fault}; divide them by 32768, or store them as integers")
