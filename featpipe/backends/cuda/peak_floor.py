import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.driver import zeros
from featpipe.backends.cuda.runtime import THREADS, blocks_for, launcher
from featpipe.backends.reference.peak_floor import PeakFloor
from featpipe.common.arrays import Array

TILE_VALUES = 16384  # Enough to repay a block's search for its item


class Kernel:
    def __init__(self, spec: PeakFloor) -> None:
        self.depth = spec.depth

    def __call__(self, chunks: Chunks, out: Array) -> None:
        (rows, width), peaks, ranks = out.shape, chunks.utterance_params, None
        if not rows:
            return
        tile_rows = blocks_for(TILE_VALUES, width)
        tiles = rows // tile_rows + len(chunks), THREADS, chunks.table, len(chunks), width, tile_rows, chunks.data
        if peaks is None:
            ranks = zeros(len(chunks), np.uint32)
            launcher("peak_floor.cu", "find_peaks")(*tiles, ranks)
        launcher("peak_floor.cu", "peak_floor")(*tiles, ranks, peaks, self.depth, out)
