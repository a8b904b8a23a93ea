import math

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import get_backend
from featpipe.backends.cuda.runtime import ELEMENTS_PER_THREAD, THREADS, blocks_for, launcher
from featpipe.common.arrays import Array


def padded(packed: Array, offsets: NDArray[np.int64], length: int, value: float) -> tuple[Array, Array]:
    backend = get_backend(f"cuda:{packed.device.id}")
    with backend.active():
        batch = backend.empty((len(offsets) - 1, length, *packed.shape[1:]), packed.dtype)
        sizes, offsets = backend.upload_all([offsets[1:] - offsets[:-1], offsets])
        bits = int.from_bytes(packed.dtype.type(value).tobytes(), "little", signed=True)
        _copy(offsets, batch, bits, backend.upload(packed), batch)
    return batch, sizes


def unpadded(batch: Array, offsets: NDArray[np.int64]) -> Array:
    backend = get_backend(f"cuda:{batch.device.id}")
    with backend.active():
        packed = backend.empty((int(offsets[-1]), *batch.shape[2:]), batch.dtype)
        _copy(backend.upload(offsets), batch, 0, backend.upload(batch), packed)
    return packed


def _copy(offsets: Array, batch: Array, padding: int, source: Array, target: Array) -> None:
    (count, length), width = batch.shape[:2], math.prod(batch.shape[2:])
    tiles = blocks_for(length * width, THREADS * ELEMENTS_PER_THREAD)
    launch = launcher("padding.cu", "copy_items", WORD=f"uint{8 * batch.itemsize}_t", TO_BATCH=target is batch)
    launch(count * tiles, THREADS, offsets, width, length * width, tiles, padding, source, target)
