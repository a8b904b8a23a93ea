"""SpecAugment: warp the time axis, and then mask bands of columns and runs of rows."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.reference.energy import Measuring
from featpipe.backends.reference.history import output_of, output_rows, rows_at
from featpipe.common.arrays import Array


class Mask(NamedTuple):
    """An item's parameters are pairs: (length, 0), (source, target), and then the (first, end) of each mask.

    The warp moves row `source` to row `target`, keeps the first and the last of `length` rows where they are, and
    interpolates linearly. Masked values become zero, or with `use_mean` the mean of all the input's values.
    """

    column_masks: int  # These come first.
    row_masks: int
    use_mean: bool


class Kernel(Measuring):
    def __init__(self, spec: Mask) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # The guard has flagged such input.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        totals = self.sums_of(chunks)[:, 0].sum(1) if self.spec.use_mean else np.zeros(len(chunks))
        for item, pairs, total in zip(chunks, chunks.item_params.astype(int), totals, strict=True):
            (length, _), (source, target), *masks = pairs
            t, y = output_rows(item), output_of(item, out)
            if source == target:
                y[...] = rows_at(chunks, item, t)
            else:
                below, share = np.divmod(np.interp(t, [0, target, length - 1], [0, source, length - 1]), 1)
                low, high = (rows_at(chunks, item, np.minimum(below + n, length - 1).astype(int)) for n in (0, 1))
                y[...] = low + share[:, None] * (high - low)
            fill = total / max(1, length * y.shape[1])
            for first, end in masks[: self.spec.column_masks]:
                y[:, first:end] = fill
            for first, end in masks[self.spec.column_masks :]:
                y[(t >= first) & (t < end)] = fill

    def measure(self, chunks: Chunks, sums: Array) -> None:
        """The sum of the input's values."""
        for item, parts in zip(chunks, sums, strict=True):
            parts[0, 0] += rows_at(chunks, item, output_rows(item)).sum()
