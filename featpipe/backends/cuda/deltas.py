from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import constant, input_of
from featpipe.backends.cuda.strips import launch_strips
from featpipe.backends.reference.deltas import Deltas
from featpipe.common.arrays import Array

MAX_HELD_CONTEXT = 12


class Kernel:
    def __init__(self, spec: Deltas) -> None:
        context = spec.taps.shape[1] // 2
        self.used, self.filters = spec.dim, (constant(spec.taps), len(spec.taps), context)
        self.held = context if context <= MAX_HELD_CONTEXT else 0

    def __call__(self, chunks: Chunks, out: Array) -> None:
        arguments = *input_of(chunks), chunks.data.shape[1], *self.filters, out
        launch_strips("deltas", chunks, len(out), self.used, *arguments, HELD_CONTEXT=self.held)
