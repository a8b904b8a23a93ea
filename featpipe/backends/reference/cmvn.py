"""Normalise each whole utterance by its own statistics."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.base import Kernel as AnyKernel
from featpipe.backends.reference import scale_shift, statistics
from featpipe.backends.reference.online_cmvn import VARIANCE_FLOOR
from featpipe.common.arrays import Array, namespace


class Cmvn(NamedTuple):
    """Flags items that are not finite. A piece of a long utterance brings its scale and shift as its own values."""

    norm_vars: bool
    reverse: bool
    skip: NDArray[np.bool_]  # (dim,): columns that pass unchanged
    unbiased: bool = False  # The variance of n frames is multiplied by n / (n - 1), if n is above 1.
    variance_epsilon: float = 0.0
    deviation_epsilon: float = 0.0

    @np.errstate(invalid="ignore")  # Such items are flagged.
    def scale_and_shift(self, stats: NDArray[np.float64]) -> NDArray[np.float64]:
        """From statistics (..., 2, dim + 1) to (..., 2, dim)."""
        count = stats[..., 0, -1:]
        means = stats[..., :-1] / np.where(count > 0, count, 1)[..., None]
        mean, spread = means[..., 0, :], np.ones_like(means[..., 0, :])
        if self.norm_vars:
            variance = means[..., 1, :] - mean**2
            if self.unbiased:
                variance *= np.where(count > 1, count, 1) / np.where(count > 1, count - 1, 1)
            spread = np.sqrt(np.maximum(variance, VARIANCE_FLOOR) + self.variance_epsilon) + self.deviation_epsilon
        values = np.stack([spread, mean] if self.reverse else [1 / spread, -mean / spread], -2)
        return np.where(self.skip, [[1.0], [0.0]], values)

    @property
    def unchanged(self) -> scale_shift.ScaleShift:
        """The operation for utterances that bring their own values."""
        return scale_shift.ScaleShift(np.array([[1.0], [0.0]]).repeat(len(self.skip), 1))


class Kernel:
    def __init__(self, spec: Cmvn) -> None:
        self.spec = spec
        self.measure: AnyKernel = statistics.Kernel(statistics.Statistics())
        self.apply: AnyKernel = scale_shift.Kernel(spec.unchanged)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if chunks.utterance_params is None:
            stats = namespace(out).zeros((len(chunks), 2, out.shape[1] + 1), np.float64)
            self.measure(chunks, stats)
            chunks.utterance_params = self.scale_and_shift(stats)
        self.apply(chunks, out)

    def scale_and_shift(self, stats: Array) -> Array:
        return self.spec.scale_and_shift(stats)
