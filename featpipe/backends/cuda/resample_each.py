import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, input_of, launcher, sample_type
from featpipe.backends.panels import Panels, panels_of
from featpipe.backends.reference.resample_each import ResampleEach
from featpipe.common.arrays import Array

WARPS, PANEL, TILE_ROWS = 4, 32, 32  # As in resample.cu
COPY = Panels(PANEL, PANEL, np.zeros(1, np.int64), np.zeros((1, 0, PANEL), np.float32))


class Kernel:
    def __init__(self, spec: ResampleEach) -> None:
        filters = [panels_of(x, PANEL, span_multiple=32) if x else COPY for x in spec.filters]
        records, starts, weights = [], 0, 0  # A Filter of resample.cu for each
        for x in filters:
            records.append((x.inputs, x.outputs, *x.weights.shape[:2], starts, weights))
            starts, weights = starts + len(x.starts), weights + x.weights.size
        joined = np.concatenate([x.starts for x in filters]), np.concatenate([x.weights.ravel() for x in filters])
        self.tables = tuple(map(constant, (np.array(records, np.int32), *joined)))
        self.share = min(TILE_ROWS * x.outputs // len(x.starts) for x in filters)
        self.spare = 2 * max(len(x.starts) for x in filters) + 1

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if len(out):
            warps = len(out) // self.share + self.spare * len(chunks)
            items = chunks.table, len(chunks), self.share, self.spare, chunks.item_params
            launch = launcher("resample.cu", "resample", SAMPLE=sample_type(chunks))
            launch(blocks_for(warps, WARPS), 32 * WARPS, *items, *input_of(chunks), chunks.gain, *self.tables, out)
