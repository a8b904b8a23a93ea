"""Drop rows by a mark that each carries."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.common.arrays import Array


class KeepMarked(NamedTuple):
    """Keep the rows whose last column is not zero, without that column. They fill the first rows of the output, and the
    host's items are changed to say where they lie."""


def set_output_sizes(chunks: Chunks, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each item's first output row."""
    starts = sizes.cumsum() - sizes
    chunks.items[:, Item._fields.index("out_start")], chunks.items[:, Item._fields.index("out_size")] = starts, sizes
    return starts


class Kernel:
    def __init__(self, spec: KeepMarked) -> None:
        pass

    def __call__(self, chunks: Chunks, out: Array) -> None:
        kept = np.flatnonzero(chunks.data[:, -1])
        out[: len(kept)] = chunks.data[kept, :-1]
        set_output_sizes(chunks, np.diff(kept.searchsorted(chunks.sizes.cumsum()), prepend=0))
