from featpipe.backends.base import Chunks
from featpipe.backends.cuda.online_cmvn import block_threads
from featpipe.backends.cuda.runtime import blocks_for, input_of, launcher
from featpipe.backends.reference.sliding_cmvn import VARIANCE_FLOOR, SlidingCmvn
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: SlidingCmvn) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        spec, dim = self.spec, out.shape[1]
        tiles = len(out) // spec.restart + 2 * len(chunks)
        threads = block_threads(dim)
        window = spec.before, spec.after, spec.least, spec.restart
        arguments = chunks.table, len(chunks), tiles, *input_of(chunks), dim, *window, VARIANCE_FLOOR, out, chunks.flags
        launch = launcher("sliding_cmvn.cu", "sliding_cmvn", NORM_VARS=spec.norm_vars)
        launch(blocks_for(tiles * dim, threads), threads, *arguments)
