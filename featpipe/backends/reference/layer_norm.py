"""Each row to zero mean and unit variance."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.common.arrays import Array


class LayerNorm(NamedTuple):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, for rows of float32 or float16. `out` may be `x`."""

    weight: Array | None  # (dim,), float32 or the rows' own type
    bias: Array | None  # Of the same type
    eps: float


def normalise(spec: LayerNorm, x: Array, out: Array, moments: Array | None = None) -> None:
    """By each row's own mean and variance, which go to `moments`, float64 (rows, 2), if that is given."""
    with np.errstate(all="ignore"):
        own = np.stack([x.mean(1, np.float64), x.var(1, np.float64)], 1)
    normalise_by(spec, x, out, own)
    if moments is not None:
        moments[...] = own


def normalise_by(spec: LayerNorm, x: Array, out: Array, moments: Array) -> None:
    with np.errstate(all="ignore"):
        unit = (x - moments[:, :1]) / np.sqrt(moments[:, 1:] + spec.eps)
        out[...] = unit * (1 if spec.weight is None else spec.weight) + (0 if spec.bias is None else spec.bias)


class Kernel:
    def __init__(self, spec: LayerNorm) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        normalise(self.spec, chunks.data, out)
