"""Find the items whose input cannot be used."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import NOT_FINITE, TOO_LOUD, Chunks
from featpipe.backends.reference.history import input_of
from featpipe.common.arrays import Array


class Guard(NamedTuple):
    """Flag float input by its largest magnitude, times the gain. The output is `chunks.flags`."""

    finite: float  # Above this, or NaN: NOT_FINITE
    loud: float  # Above this: TOO_LOUD


class Kernel:
    def __init__(self, spec: Guard) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, flags: Array) -> None:
        for index, item in enumerate(chunks):
            peak = float(np.abs(input_of(item, chunks)).max(initial=0)) * chunks.gain
            flags[index] |= NOT_FINITE * (not peak <= self.spec.finite) | TOO_LOUD * (peak > self.spec.loud)
