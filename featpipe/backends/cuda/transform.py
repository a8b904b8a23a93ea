from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, input_of, launcher
from featpipe.backends.reference.transform import Transform
from featpipe.common.arrays import Array

THREADS, LANES_ACROSS, LANES_DOWN = 128, 8, 4  # As in transform.cu
MAX_COLUMNS = 5  # Of one thread
ROWS, FEW_ROWS = 8, 3  # Of one thread. With the latter, a tile is about a live stream's chunk of 100 ms.


class Kernel:
    def __init__(self, spec: Transform) -> None:
        self.matrix, self.splice = constant(spec.matrix), (spec.first, spec.width)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if not len(out):
            return
        count, dim, out_dim, params = len(chunks), chunks.data.shape[1], out.shape[1], chunks.utterance_params
        rows = FEW_ROWS if len(out) <= count * LANES_DOWN * FEW_ROWS else ROWS
        tiles, panels = len(out) // (LANES_DOWN * rows) + count, blocks_for(out_dim, LANES_ACROSS * MAX_COLUMNS)
        columns = blocks_for(out_dim, LANES_ACROSS * panels)
        vector = 4 if dim % 4 == 0 and chunks.data.data.ptr % 16 == 0 else 1
        matrices = self.matrix if params is None else params
        arguments = *input_of(chunks), dim, *self.splice, matrices, matrices.shape[-2], params is not None, out
        launch = launcher("transform.cu", "transform", ROWS=rows, COLUMNS=columns, OUT_DIM=out_dim, VECTOR=vector)
        launch(blocks_for(tiles * panels * 32, THREADS), THREADS, chunks.table, count, tiles, *arguments)
