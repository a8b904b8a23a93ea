import functools

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda import driver
from featpipe.backends.cuda.runtime import blocks_for, constant, launcher, sample_type
from featpipe.backends.cuda.samples import launch_runs, samples_of
from featpipe.backends.reference.convolve import Convolve
from featpipe.backends.reference.energy import SUMS_SHAPE, Measuring
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

THREADS, POINTS, BLOCK = 256, 16, 4096  # As in convolve.cu


class Kernel(Measuring):
    def __init__(self, spec: Convolve) -> None:
        (self.bank, self.bank_type), self.keep_power = samples_of(spec.bank), spec.keep_power
        self.roots, self.tail = _roots(load_cupy().cuda.runtime.getDevice()), blocks_for(spec.bank.longest, BLOCK)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        sums = chunks.state.get("sums")
        if self.keep_power and sums is None:  # One pass both measures and writes.
            self._convolve(chunks, sums := driver.zeros((len(chunks), *SUMS_SHAPE), np.float64), out)
        else:
            self._convolve(chunks, None, out)
        if self.keep_power:
            launch_runs("convolve.cu", "keep_power", chunks, chunks.item_params, sums, out, BANK=self.bank_type)

    def measure(self, chunks: Chunks, sums: Array) -> None:
        self._convolve(chunks, sums, None)

    def _convolve(self, chunks: Chunks, sums: Array, out: Array) -> None:
        spare = 2 if sums is None else 2 + self.tail
        launch = launcher("convolve.cu", "convolve", SAMPLE=sample_type(chunks), BANK=self.bank_type)
        arguments = chunks.data, chunks.gain, self.bank, self.roots, chunks.item_params, sums, out
        launch(chunks.out_rows // BLOCK + spare * len(chunks), THREADS, chunks.table, len(chunks), spare, *arguments)


@functools.cache
def _roots(gpu: int) -> Array:
    """As `Transform` of convolve.cu reads them."""
    rows = np.arange(POINTS)
    turns = np.append(np.outer(rows + 0.25, np.arange(THREADS)) / BLOCK, np.outer(rows, rows) / THREADS)
    return constant(np.exp(-2j * np.pi * turns).astype(np.complex64))
