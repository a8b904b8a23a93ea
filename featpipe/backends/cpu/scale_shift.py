import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import by_slot, unpacked
from featpipe.backends.reference.scale_shift import ScaleShift
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: ScaleShift) -> None:
        self.call, self.values = native.load().scale_shift, np.ascontiguousarray(spec.values)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *by_slot(chunks, self.values), out)
