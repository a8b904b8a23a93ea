import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import launcher
from featpipe.backends.reference.statistics import Statistics
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy


class Kernel:
    def __init__(self, spec: Statistics) -> None:
        self.block = spec.block

    def __call__(self, chunks: Chunks, out: Array) -> None:
        data, count, dim = chunks.data, len(chunks), chunks.data.shape[1]
        tiles = len(data) // self.block + count
        partial = load_cupy().empty((tiles, 2, dim), np.float64)
        sum_blocks, fold_blocks = launcher("statistics.cu", "sum_blocks"), launcher("statistics.cu", "fold_blocks")
        sum_blocks.threads(tiles * dim, chunks.table, count, tiles, data, dim, self.block, partial)
        fold_blocks.threads(count * dim, chunks.table, count, partial, dim, self.block, out, chunks.flags)
