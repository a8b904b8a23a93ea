from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.peak_floor import PeakFloor
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: PeakFloor) -> None:
        self.call, self.depth = native.load().peak_floor, spec.depth

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), self.depth, chunks.utterance_params, out)
