import math

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import get_backend
from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, launcher
from featpipe.backends.reference.reverse import Reverse, offsets_in
from featpipe.common.arrays import Array

THREADS = 256
WORDS = 4  # For each thread


def reverse(data: Array, offsets: NDArray[np.int64], out: Array) -> None:
    row_bytes = data.shape[1] * data.itemsize
    word = math.gcd(16, row_bytes, data.data.ptr, out.data.ptr)
    total, kernel = data.nbytes // word, launcher("reverse.cu", "reverse", BYTES=word, WORDS=WORDS)
    blocks = blocks_for(total, THREADS * WORDS)
    table = get_backend(f"cuda:{out.device.id}").upload(offsets)
    kernel(blocks, THREADS, data, table, len(offsets) - 1, row_bytes // word, total, out)


class Kernel:
    def __init__(self, spec: Reverse) -> None:
        pass

    def __call__(self, chunks: Chunks, out: Array) -> None:
        reverse(chunks.data, offsets_in(chunks), out)
