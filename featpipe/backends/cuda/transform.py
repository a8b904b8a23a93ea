from featpipe.arrays import Array
from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, input_of, launcher
from featpipe.backends.reference.transform import Transform

THREADS = 128
LANES_ACROSS = 8
MAX_COLUMNS = 5  # Of one thread
ROWS, FEW_ROWS = 8, 3  # Of one thread. With the latter, a tile is about a live stream's chunk of 100 ms.
MIN_BLOCKS = 4


class Kernel:
    def __init__(self, spec: Transform) -> None:
        self.matrix, self.splice = constant(spec.matrix), (spec.first, spec.width)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if not len(out):
            return
        by_slot, count, dim, out_dim = (
            chunks.utterance_params is not None,
            len(chunks),
            chunks.data.shape[1],
            out.shape[1],
        )
        matrices = self.matrix if chunks.utterance_params is None else chunks.utterance_params
        lanes_down = 32 // LANES_ACROSS
        rows = FEW_ROWS if len(out) <= count * lanes_down * FEW_ROWS else ROWS
        panels = blocks_for(out_dim, LANES_ACROSS * MAX_COLUMNS)
        sizes = {"ROWS": rows, "COLUMNS": blocks_for(out_dim, LANES_ACROSS * panels), "LANES_ACROSS": LANES_ACROSS}
        vector = 4 if dim % 4 == 0 and chunks.data.data.ptr % 16 == 0 else 1
        tiles = len(out) // (lanes_down * rows) + count
        arguments = *input_of(chunks), dim, *self.splice, matrices, matrices.shape[-2], out_dim, by_slot, out
        launch = launcher("transform.cu", "transform", **sizes, VECTOR=vector, MIN_BLOCKS=MIN_BLOCKS)
        launch(blocks_for(tiles * panels * 32, THREADS), THREADS, chunks.table, count, tiles, *arguments)
