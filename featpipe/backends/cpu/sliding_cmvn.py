from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.sliding_cmvn import VARIANCE_FLOOR, SlidingCmvn
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: SlidingCmvn) -> None:
        self.call, self.spec = native.load().sliding_cmvn, spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.spec, VARIANCE_FLOOR, out, chunks.flags)
