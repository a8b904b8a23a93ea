"""Noises or room responses, one after another in one array, so that a kernel can give each item another."""

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import Array


class SoundBank:
    """`samples` are int16, or float32 at Kaldi's scale. They are on the host, or on the device that will use them."""

    def __init__(self, samples: Array, sizes: NDArray[np.int64]) -> None:
        self.samples, self.sizes, self.starts = samples, sizes, sizes.cumsum() - sizes
        self.longest = int(sizes.max(initial=0))
        self.copies: dict[int, Array] = {}  # By GPU: all the kernels on one share a copy.
