from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.vad import Vad
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Vad) -> None:
        self.call, self.spec = native.load().vad, spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.spec, out)
