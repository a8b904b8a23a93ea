"""Normalise each frame by a window around or before it, with no prior."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import NOT_FINITE, Chunks
from featpipe.backends.reference.history import input_of, output_of, rows_at
from featpipe.common.arrays import Array

VARIANCE_FLOOR = 1e-10


class SlidingCmvn(NamedTuple):
    """Frame `t` has the window from `max(t - before, 0)` to `max(t + after, least)`, moved left to fit the utterance.

    The sums start afresh at each frame that is a multiple of `restart`, also if an earlier chunk held that frame. So
    there is no state but the history, and any chunking gives the same bits. A window of one frame gives zero.
    Items that are not finite are flagged.
    """

    before: int
    after: int  # Exclusive
    least: int
    restart: int
    norm_vars: bool

    def window(self, t: NDArray[np.int64], length: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        end = np.maximum(t + self.after, self.least)
        return np.maximum(t - self.before - np.maximum(end - length, 0), 0), np.minimum(end, length)


class Kernel:
    def __init__(self, spec: SlidingCmvn) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        spec = self.spec
        with np.errstate(invalid="ignore"):  # Such input is flagged.
            for index, item in enumerate(chunks):
                chunks.flags[index] |= NOT_FINITE * (not np.isfinite(input_of(item, chunks)).all())
                stop = item.done + item.out_size
                for at in range(item.done, stop, spec.restart):
                    t = np.arange(at, min(at + spec.restart, stop))
                    start, end = spec.window(t, item.seen + item.size)
                    x = rows_at(chunks, item, np.arange(start[0], end[-1]))
                    sums = np.cumsum(np.pad(np.stack([x, x**2]), [(0, 0), (1, 0), (0, 0)]), 1)
                    count = (end - start)[:, None]
                    mean, mean_square = (sums[:, end - start[0]] - sums[:, start - start[0]]) / count
                    spread = np.sqrt(np.maximum(mean_square - mean**2, VARIANCE_FLOOR)) if spec.norm_vars else 1
                    output_of(item, out)[t - item.done] = np.where(count > 1, (x[t - start[0]] - mean) / spread, 0)
