import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.reference.select import Select
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Select) -> None:
        self.call = native.load().select_columns
        runs = np.split(spec.columns, np.flatnonzero(np.diff(spec.columns) != 1) + 1)
        self.runs = np.array([(run[0], len(run)) for run in runs], np.int64)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(chunks.data, *chunks.data.shape, self.runs, len(self.runs), out)
