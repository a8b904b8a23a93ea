from typing import Any

from featpipe.backends.base import Chunks
from featpipe.backends.cuda import driver
from featpipe.backends.cuda.runtime import launcher
from featpipe.backends.reference.energy import Measuring
from featpipe.backends.reference.mask import Mask
from featpipe.common.arrays import Array

SUMMED_ROWS = 32  # As in mask.h


class Kernel(Measuring):
    zeros = staticmethod(driver.zeros)

    def __init__(self, spec: Mask) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        column_masks, row_masks, use_mean = self.spec
        sums = self.sums_of(chunks) if use_mean else None
        _launch("mask", chunks, chunks.item_params, column_masks, row_masks, sums, out)

    def measure(self, chunks: Chunks, sums: Array) -> None:
        _launch("sum_values", chunks, sums)


def _launch(name: str, chunks: Chunks, *arguments: Any) -> None:
    if rows := chunks.out_rows:
        warps, data = rows // SUMMED_ROWS + len(chunks), chunks.data
        launcher("mask.cu", name).threads(32 * warps, chunks.table, len(chunks), data, data.shape[1], *arguments)
