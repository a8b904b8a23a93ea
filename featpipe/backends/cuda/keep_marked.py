import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import THREADS, constant, download, launcher
from featpipe.backends.cuda.strips import launch_strips
from featpipe.backends.reference.keep_marked import KeepMarked, set_output_sizes
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy


class Kernel:
    def __init__(self, spec: KeepMarked) -> None:
        pass

    def __call__(self, chunks: Chunks, out: Array) -> None:
        data, count = chunks.data, len(chunks)
        ranks, sizes = load_cupy().empty(len(data), np.int64), load_cupy().empty(count, np.int64)
        launcher("keep_marked.cu", "rank_rows")(count, THREADS, chunks.table, data, data.shape[1], ranks, sizes)
        starts = constant(set_output_sizes(chunks, download(sizes)))
        launch_strips("keep_marked", chunks, *out.shape, data, ranks, starts, out)
