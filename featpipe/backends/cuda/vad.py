import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import input_of, launcher
from featpipe.backends.reference.vad import Vad
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

THREADS = 256  # As in vad.cu


class Kernel:
    def __init__(self, spec: Vad) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        data, history, kept = input_of(chunks)
        loud_before = load_cupy().empty(len(data) + len(chunks) * (kept + 1), np.int64)
        launcher("vad.cu", "vad")(len(chunks), THREADS, chunks.table, data, history, kept, *self.spec, loud_before, out)
