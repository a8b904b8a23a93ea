"""Convolve each item with its own response."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.backends.reference.energy import Measuring
from featpipe.backends.reference.history import output_of, output_rows, samples_at
from featpipe.backends.sound_bank import SoundBank
from featpipe.common.arrays import Array


class Convolve(NamedTuple):
    """Output sample `t` is the sum, for `j` below `taps`, of `bank[start + j] / 32768 * x[t + shift - j]`.

    An item's parameters are (start, taps, shift); with no taps it is copied. `keep_power` scales the output as Kaldi
    does: so that the whole convolution, with its tail, has the mean square of the input.
    """

    bank: SoundBank
    keep_power: bool = False


class Kernel(Measuring):
    def __init__(self, spec: Convolve) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        sums = self.sums_of(chunks).sum(2) if self.spec.keep_power else np.zeros((len(chunks), 3))
        for item, params, (before, after, length) in zip(chunks, chunks.item_params.astype(int), sums, strict=True):
            start, taps, shift = params
            if taps:
                y = self.convolved(chunks, item, start, taps, item.done + shift, item.out_size)
                output_of(item, out)[...] = y * np.sqrt(before / length * (length + taps - 1) / after if after else 1)
            else:
                output_of(item, out)[...] = samples_at(chunks, item, output_rows(item))

    def measure(self, chunks: Chunks, sums: Array) -> None:
        """The energies of the input and of the whole convolution, and the length of the input."""
        for item, (start, taps, _), parts in zip(chunks, chunks.item_params.astype(int), sums, strict=True):
            if taps and item.size:
                y = self.convolved(chunks, item, start, taps, item.done, item.out_size + item.last * (taps - 1))
                parts[:, 0] += np.square(samples_at(chunks, item, output_rows(item))).sum(), y @ y, item.out_size

    def convolved(
        self, chunks: Chunks, item: Item, start: int, taps: int, first: int, count: int
    ) -> NDArray[np.float64]:
        x = samples_at(chunks, item, np.arange(first - taps + 1, first + count))
        response, size = self.spec.bank.samples[start : start + taps] / np.float64(32768), 1 << len(x).bit_length()
        return np.fft.irfft(np.fft.rfft(x, size) * np.fft.rfft(response, size))[taps - 1 : len(x)]
