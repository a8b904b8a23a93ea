from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.guard import Guard
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Guard) -> None:
        self.call, self.spec = native.load().guard, spec

    def __call__(self, chunks: Chunks, flags: Array) -> None:
        self.call(*unpacked(chunks), *self.spec, flags)
