from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, launcher, multiprocessors, record
from featpipe.backends.reference.online_cmvn import VARIANCE_FLOOR, OnlineCmvn
from featpipe.common.arrays import Array

# On each multiprocessor. A tile first reads the window before it, so tiles are as long as still fills the GPU once.
RESIDENT_THREADS = 384
MAX_THREADS = 256


def block_threads(dim: int) -> int:
    """For a kernel with a thread for each column: whole rows, whose threads share cache lines."""
    return min(dim * max(1, 96 // dim), MAX_THREADS)


class Kernel:
    def __init__(self, spec: OnlineCmvn) -> None:
        self.window = spec.cmn_window
        self.tables = {"global_means": constant(spec.global_means), "skip": constant(spec.skip)}
        values = spec._asdict() | self.tables | {"dim": len(spec.skip), "variance_floor": VARIANCE_FLOOR}
        self.record = record("online_cmvn.cu", "OnlineCmvn", **values)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        (rows, dim), count, sums = out.shape, len(chunks), chunks.state.get("sums")
        tile_rows = self.window * max(1, blocks_for(rows * dim, self.window * RESIDENT_THREADS * multiprocessors()))
        tiles, inputs = rows // tile_rows + count, (self.record, chunks.data, chunks.history, sums)
        normalise = launcher("online_cmvn.cu", "normalise")
        threads = block_threads(dim)
        arguments = chunks.table, count, tiles, tile_rows, *inputs, chunks.utterance_params, out, chunks.flags
        normalise(blocks_for(tiles * dim, threads), threads, *arguments)
        if sums is not None:
            launcher("online_cmvn.cu", "advance").threads(count * dim, chunks.table, count, *inputs)
