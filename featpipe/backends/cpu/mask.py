from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.energy import Measuring
from featpipe.backends.reference.mask import Mask
from featpipe.common.arrays import Array


class Kernel(Measuring):
    def __init__(self, spec: Mask) -> None:
        self.native, self.spec = native.load(), spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        column_masks, row_masks, use_mean = self.spec
        sums = self.sums_of(chunks) if use_mean else None
        self.native.mask(*unpacked(chunks), chunks.item_params, column_masks, row_masks, sums, out)

    def measure(self, chunks: Chunks, sums: Array) -> None:
        self.native.sum_values(*unpacked(chunks), sums)
