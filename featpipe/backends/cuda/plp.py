from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, launcher
from featpipe.backends.reference.plp import Plp
from featpipe.common.arrays import Array

THREADS = 128


class Kernel:
    def __init__(self, spec: Plp) -> None:
        lags, bands = spec.idft.shape
        sizes = {"BANDS": bands, "ORDER": lags - 1, "CEPS": len(spec.gains)}
        self._launch = launcher("plp.cu", "plp", **sizes, USE_ENERGY=spec.use_energy, C0_LAST=spec.c0_last)
        self._tables = spec.compress_factor, constant(spec.idft), constant(spec.gains)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self._launch(blocks_for(len(out), THREADS), THREADS, chunks.data, out, len(out), *self._tables)
