"""Raise what lies too far below an utterance's largest value."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import input_of, output_of
from featpipe.common.arrays import Array


class PeakFloor(NamedTuple):
    """`max(x, peak - depth)`. A piece of a long utterance brings the peak of the whole as its parameter."""

    depth: float


class Kernel:
    def __init__(self, spec: PeakFloor) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        for item in chunks:
            x, given = input_of(item, chunks), chunks.utterance_params
            peak = x.max(initial=-np.inf) if given is None else given[item.slot]
            np.maximum(x, peak - np.float32(self.spec.depth), out=output_of(item, out))
