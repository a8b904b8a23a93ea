from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.history import History
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: History) -> None:
        self.call = native.load().history

    def __call__(self, chunks: Chunks, rings: Array) -> None:
        self.call(*unpacked(chunks), rings)
