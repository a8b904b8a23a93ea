from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.add_sounds import AddSounds
from featpipe.backends.reference.energy import Measuring
from featpipe.common.arrays import Array


class Kernel(Measuring):
    def __init__(self, spec: AddSounds) -> None:
        self.native, self.relative = native.load(), spec.relative
        self.bank = spec.bank.samples, spec.bank.samples.itemsize == 2

    def __call__(self, chunks: Chunks, out: Array) -> None:
        params, sums = chunks.item_params, self.sums_of(chunks) if self.relative else None
        self.native.add_sounds(*unpacked(chunks), *self.bank, params, params.shape[1], sums, out)

    def measure(self, chunks: Chunks, sums: Array) -> None:
        self.native.measure_sounds(*unpacked(chunks), *self.bank, chunks.item_params, sums)
