from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.reference.plp import Plp
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Plp) -> None:
        self.call, (lags, bands) = native.load().plp, spec.idft.shape
        model = spec.compress_factor, spec.idft, lags - 1, bands
        self.arguments = *model, spec.gains, len(spec.gains), spec.use_energy, spec.c0_last

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(chunks.data, len(out), *self.arguments, out)
