from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import by_slot, unpacked
from featpipe.backends.reference.transform import Transform
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Transform) -> None:
        self.call, self.spec = native.load().transform, spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        matrix, first, width = self.spec
        has_offset = len(matrix) > width * chunks.data.shape[1]
        self.call(*unpacked(chunks), first, width, *by_slot(chunks, matrix), has_offset, out, out.shape[1])
