"""Scale and shift each column."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import input_of, output_of
from featpipe.common.arrays import Array


class ScaleShift(NamedTuple):
    """`x * scale + shift`, in float64. Utterance parameters, where there are any, replace `values`."""

    values: NDArray[np.float64]  # (2, dim): scale, shift


class Kernel:
    def __init__(self, spec: ScaleShift) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        for item in chunks:
            scale, shift = self.spec.values if chunks.utterance_params is None else chunks.utterance_params[item.slot]
            output_of(item, out)[...] = input_of(item, chunks) * scale + shift
