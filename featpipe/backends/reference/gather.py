"""Join neighbouring rows, and drop or repeat some: splicing, stacking and subsampling."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import output_of, output_rows, rows_at
from featpipe.common.arrays import Array


class Gather(NamedTuple):
    """Output row `t` joins `width` input rows from `t // repeat * step + first`, each clamped to the utterance."""

    first: int
    width: int
    step: int = 1
    repeat: int = 1


class Kernel:
    def __init__(self, spec: Gather) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        first, width, step, repeat = self.spec
        for item in chunks:
            positions = output_rows(item)[:, None] // repeat * step + first + np.arange(width)
            rows = rows_at(chunks, item, positions.clip(0, item.seen + item.size - 1))
            output_of(item, out)[...] = rows.reshape(-1, out.shape[1])
