import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.reference.layer_norm import LayerNorm
from featpipe.common.arrays import Array


def normalise(spec: LayerNorm, x: Array, out: Array, moments: Array | None = None) -> None:
    _run(spec, x, None, moments, out)


def normalise_by(spec: LayerNorm, x: Array, out: Array, moments: Array) -> None:
    _run(spec, x, moments, None, out)


def _run(spec: LayerNorm, x: Array, given: Array | None, found: Array | None, out: Array) -> None:
    weight, bias, eps = spec
    if half := x.itemsize == 2:
        weight, bias = (None if values is None else values.astype(np.float32) for values in (weight, bias))
    native.load().layer_norm(x, half, *x.shape, weight, bias, eps, given, found, out)


class Kernel:
    def __init__(self, spec: LayerNorm) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        normalise(self.spec, chunks.data, out)
