"""Between packed rows and a padded batch, for arrays of any type, where they are. A GPU takes one launch."""

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import Array


def padded(packed: Array, offsets: NDArray[np.int64], length: int, value: float = 0.0) -> tuple[Array, Array]:
    """A batch of (items, length, ...) from contiguous rows, and the items' lengths on the same device."""
    if not isinstance(packed, np.ndarray):
        from featpipe.backends.cuda import padding

        return padding.padded(packed, offsets, length, value)
    batch, sizes = np.empty((len(offsets) - 1, length, *packed.shape[1:]), packed.dtype), np.diff(offsets)
    for item, start, size in zip(batch, offsets.tolist(), sizes.tolist(), strict=False):
        item[:size], item[size:] = packed[start : start + size], value
    return batch, sizes


def unpadded(batch: Array, offsets: NDArray[np.int64]) -> Array:
    """The first rows of each item, packed."""
    if offsets[-1] == batch.shape[0] * batch.shape[1]:
        return batch.reshape(offsets[-1], *batch.shape[2:])
    if not isinstance(batch, np.ndarray):
        from featpipe.backends.cuda import padding

        return padding.unpadded(batch, offsets)
    return np.concatenate([item[:size] for item, size in zip(batch, np.diff(offsets).tolist(), strict=True)])
