"""An affine map of each row, or of each row spliced with its neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import output_of, output_rows, rows_at
from featpipe.common.arrays import Array


class Transform(NamedTuple):
    """`x @ matrix[: len(x)]`, plus the row after those if it has one. An utterance's own matrix replaces `matrix`.

    For output row `t`, `x` joins `width` input rows from `t + first`, each clamped to the utterance.
    """

    matrix: NDArray[np.float32]  # (width * input dim or one more, output dim)
    first: int = 0
    width: int = 1


class Kernel:
    def __init__(self, spec: Transform) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        dim = self.spec.width * chunks.data.shape[1]
        for item in chunks:
            matrix = (
                self.spec.matrix if chunks.utterance_params is None else chunks.utterance_params[item.slot]
            ).astype(np.float64)
            positions = output_rows(item)[:, None] + self.spec.first + np.arange(self.spec.width)
            x = rows_at(chunks, item, positions.clip(0, item.seen + item.size - 1)).reshape(-1, dim)
            output_of(item, out)[...] = x @ matrix[:dim] + matrix[dim:].sum(0)
