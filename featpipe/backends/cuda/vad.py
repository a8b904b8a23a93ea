import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import launcher
from featpipe.backends.reference.vad import Vad
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

THREADS = 256  # As in vad.cu


class Kernel:
    def __init__(self, spec: Vad) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        loud_before = load_cupy().empty(len(out) + len(chunks), np.int64)
        launcher("vad.cu", "vad")(len(chunks), THREADS, chunks.table, chunks.data, *self.spec, loud_before, out)
