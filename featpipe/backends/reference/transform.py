"""An affine map of each row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array
from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import input_of, output_of


class Transform(NamedTuple):
    """`x @ matrix[:dim]`, plus the row after those if it has one. An utterance's own matrix replaces `matrix`."""

    matrix: NDArray[np.float32]  # (input dim or one more, output dim)


class Kernel:
    def __init__(self, spec: Transform) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        dim = chunks.data.shape[1]
        for item in chunks:
            matrix = (
                self.spec.matrix if chunks.utterance_params is None else chunks.utterance_params[item.slot]
            ).astype(np.float64)
            output_of(item, out)[...] = input_of(item, chunks) @ matrix[:dim] + matrix[dim:].sum(0)
