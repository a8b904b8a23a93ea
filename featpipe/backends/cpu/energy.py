from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.energy import Energy
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Energy) -> None:
        self.call = native.load().energy

    def __call__(self, chunks: Chunks, sums: Array) -> None:
        self.call(*unpacked(chunks), sums)
