import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu import fft
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.convolve import Convolve
from featpipe.backends.reference.energy import SUMS_SHAPE, Measuring
from featpipe.common.arrays import Array

RUN = 1024  # As in samples.h
_TABLES = *fft.plan(2 * RUN), np.exp(-2j * np.pi * np.arange(RUN) / (4 * RUN)).astype(np.complex64).view(np.float32)


class Kernel(Measuring):
    def __init__(self, spec: Convolve) -> None:
        self.call, self.spec = native.load().convolve, spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if self.spec.keep_power and "sums" not in chunks.state:  # One pass both measures and writes.
            self._convolve(chunks, True, np.zeros((len(chunks), *SUMS_SHAPE)), out)
        else:
            self._convolve(chunks, False, chunks.state.get("sums"), out)

    def measure(self, chunks: Chunks, sums: Array) -> None:
        self._convolve(chunks, True, sums, None)

    def _convolve(self, chunks: Chunks, measure: bool, sums: Array, out: Array) -> None:
        bank, params = self.spec.bank.samples, chunks.item_params
        longest = int(params[:, 1].max(initial=0))
        self.call(*unpacked(chunks), bank, bank.itemsize == 2, *_TABLES, params, longest, measure, sums, out)
