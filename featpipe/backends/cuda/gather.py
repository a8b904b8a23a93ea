from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import input_of
from featpipe.backends.cuda.strips import launch_strips
from featpipe.backends.reference.gather import Gather
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Gather) -> None:
        self.positions = spec.first, spec.step, spec.repeat

    def __call__(self, chunks: Chunks, out: Array) -> None:
        launch_strips("gather", chunks, *out.shape, *input_of(chunks), chunks.data.shape[1], *self.positions, out)
