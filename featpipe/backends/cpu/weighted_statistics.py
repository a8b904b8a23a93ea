from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.weighted_statistics import WeightedStatistics
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: WeightedStatistics) -> None:
        self.call = native.load().weighted_statistics

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), chunks.utterance_params, chunks.flags, out)
