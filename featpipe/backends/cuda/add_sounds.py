from featpipe.backends.base import Chunks
from featpipe.backends.cuda import driver
from featpipe.backends.cuda.samples import launch_runs, samples_of
from featpipe.backends.reference.add_sounds import AddSounds
from featpipe.backends.reference.energy import Measuring
from featpipe.common.arrays import Array


class Kernel(Measuring):
    zeros = staticmethod(driver.zeros)

    def __init__(self, spec: AddSounds) -> None:
        (self.bank, self.bank_type), self.relative = samples_of(spec.bank), spec.relative

    def __call__(self, chunks: Chunks, out: Array) -> None:
        params, sums = chunks.item_params, self.sums_of(chunks) if self.relative else None
        arguments = self.bank, params, params.shape[1], sums, out
        launch_runs("add_sounds.cu", "add_sounds", chunks, *arguments, BANK=self.bank_type)

    def measure(self, chunks: Chunks, sums: Array) -> None:
        launch_runs("add_sounds.cu", "measure_sounds", chunks, self.bank, chunks.item_params, sums, BANK=self.bank_type)
