from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, input_of, launcher, sample_type
from featpipe.backends.panels import panels_of
from featpipe.backends.reference.resample import Resample
from featpipe.common.arrays import Array

WARPS, PANEL, TILE_ROWS = 4, 32, 32  # As in resample.cu


class Kernel:
    def __init__(self, spec: Resample) -> None:
        inputs, self.outputs, starts, weights = panels_of(spec, PANEL, span_multiple=32)
        self.panels = len(starts)
        self.filters = inputs, self.outputs, constant(starts), constant(weights), *weights.shape[:2]

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if len(out):
            tiles = len(out) // (TILE_ROWS * self.outputs) + 2 * len(chunks)
            arguments = chunks.table, len(chunks), tiles, *input_of(chunks), chunks.gain, *self.filters, out
            launch = launcher("resample.cu", "resample", SAMPLE=sample_type(chunks))
            launch(blocks_for(tiles * self.panels, WARPS), 32 * WARPS, *arguments)
