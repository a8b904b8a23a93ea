"""Kaldi's CMVN statistics of each item: sums and the count in row 0, sums of squares in row 1."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import NOT_FINITE, Chunks
from featpipe.backends.reference.history import input_of
from featpipe.common.arrays import Array


class Statistics(NamedTuple):
    """Adds to an output of float64 (items, 2, dim + 1), and flags items that are not finite.

    Each run of `block` rows is summed in order from zero, and the runs are added in order. That is how online CMVN
    keeps its total, so a batch and a stream give a speaker the same bits.
    """

    block: int = 512


class Kernel:
    def __init__(self, spec: Statistics) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        for index, item in enumerate(chunks):
            rows = input_of(item, chunks)
            if not np.isfinite(rows).all():
                chunks.flags[index] |= NOT_FINITE
                continue
            for at in range(0, item.size, self.spec.block):
                x = rows[at : at + self.spec.block].astype(np.float64)
                out[index, :, :-1] += x.sum(0), np.square(x).sum(0)
            out[index, 0, -1] += item.size
