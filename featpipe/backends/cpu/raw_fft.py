"""The C kernel never forms the complex spectrum. With no filters it gives the windowed frames, for NumPy's FFT."""

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cpu import spectral
from featpipe.backends.reference.raw_fft import RawFft, pack_spectrum
from featpipe.backends.reference.spectral import BLOCK_SAMPLES, Bank
from featpipe.common.arrays import Array

NO_FILTERS = Bank(np.zeros(0, np.int32), np.zeros(1, np.int32), np.zeros(0, np.float32))


class Kernel:
    def __init__(self, spec: RawFft) -> None:
        self.cut, self.length = spectral.Kernel(spec.frames._replace(bank=NO_FILTERS)), len(spec.frames.window)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.cut(chunks, out)
        block = max(1, BLOCK_SAMPLES // out.shape[1])
        with np.errstate(invalid="ignore", over="ignore"):  # The guard has flagged such input.
            for at in range(0, len(out), block):
                pack_spectrum(out[at : at + block, : self.length].astype(np.float64), out[at : at + block])
