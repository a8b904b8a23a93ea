"""Kaldi's CMVN statistics of each item, in which each row has a weight."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import NOT_FINITE, Chunks
from featpipe.backends.reference.history import input_of
from featpipe.common.arrays import Array


class WeightedStatistics(NamedTuple):
    """Like `Statistics`. `chunks.utterance_params` holds a float32 weight for each row of the packed input."""


class Kernel:
    def __init__(self, spec: WeightedStatistics) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        assert chunks.utterance_params is not None
        for index, item in enumerate(chunks):
            x, weights = input_of(item, chunks), chunks.utterance_params[item.start : item.start + item.size]
            if not (np.isfinite(x).all() and np.isfinite(weights).all()):
                chunks.flags[index] |= NOT_FINITE
                continue
            x, weights = x.astype(np.float64), weights.astype(np.float64)
            out[index, :, :-1] += weights @ x, weights @ np.square(x)
            out[index, 0, -1] += weights.sum()
