import math

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, launcher
from featpipe.backends.reference.guard import Guard
from featpipe.common.arrays import Array

VALUES_PER_THREAD = 16  # As in guard.cu


class Kernel:
    def __init__(self, spec: Guard) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, flags: Array) -> None:
        data = chunks.data
        arguments = chunks.table, len(chunks), data.size, math.prod(data.shape[1:]), data, chunks.gain, *self.spec
        launcher("guard.cu", "guard").threads(blocks_for(data.size, VALUES_PER_THREAD), *arguments, flags)
