from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import constant, launcher
from featpipe.backends.reference.select import Select
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Select) -> None:
        self.columns = constant(spec.columns), len(spec.columns)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        launcher("select.cu", "select_columns").threads(out.size, chunks.data, *chunks.data.shape, *self.columns, out)
