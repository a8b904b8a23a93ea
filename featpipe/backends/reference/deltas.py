"""Filters along time, side by side."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import output_of, output_rows, rows_at
from featpipe.common.arrays import Array


class Deltas(NamedTuple):
    """Each filter is centred on the row, over rows clamped to the utterance. Taps of zero read nothing."""

    taps: NDArray[np.float32]  # (filters, 2 * context + 1)
    dim: int  # The leading columns of the input that are used


class Kernel:
    def __init__(self, spec: Deltas) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        taps, dim = self.spec
        context = taps.shape[1] // 2
        for item in chunks:
            t, last = output_rows(item), item.seen + item.size - 1
            y = np.zeros((len(t), len(taps), dim))
            for order, tap in zip(*taps.nonzero(), strict=True):
                y[:, order] += taps[order, tap] * rows_at(chunks, item, (t + tap - context).clip(0, last))[:, :dim]
            output_of(item, out)[...] = y.reshape(-1, out.shape[1])
