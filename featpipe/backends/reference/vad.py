"""Voice activity, by a vote among neighbouring frames on their energy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import input_of, output_of, output_rows, rows_at
from featpipe.common.arrays import Array


class Vad(NamedTuple):
    """Takes one column: of whole utterances, unless `mean_scale` is 0. Ties are settled in float32, as in Kaldi."""

    threshold: float
    mean_scale: float
    context: int
    proportion: float

    def least(self, total: float, length: int) -> np.float32:
        """The energy that a loud frame exceeds, given the sum of an utterance's."""
        return np.float32(self.threshold + self.mean_scale * (total / max(length, 1)))

    def decided(self, loud: NDArray[np.int64], t: NDArray[np.int64], length: int) -> NDArray[np.bool_]:
        """Whether the frames `t` are voiced, given how many of each one's voters are loud."""
        voters = np.minimum(t + self.context + 1, length) - np.maximum(t - self.context, 0)
        return loud.astype(np.float32) >= voters.astype(np.float32) * np.float32(self.proportion)


class Kernel:
    def __init__(self, spec: Vad) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        spec = self.spec
        with np.errstate(invalid="ignore", over="ignore"):  # The guard has flagged such input.
            for item in chunks:
                least = spec.least(input_of(item, chunks).sum(dtype=np.float64), item.size)
                first, length, t = max(item.done - spec.context, 0), item.seen + item.size, output_rows(item)
                loud_before = np.append(0, np.cumsum(rows_at(chunks, item, np.arange(first, length)) > least))
                start, end = np.maximum(t - spec.context, 0) - first, np.minimum(t + spec.context + 1, length) - first
                output_of(item, out)[:, 0] = spec.decided(loud_before[end] - loud_before[start], t, length)
