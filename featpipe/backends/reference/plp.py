"""From log band energies to the cepstrum of an all-pole model of their loudness."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.common.arrays import Array


class Plp(NamedTuple):
    compress_factor: float
    idft: NDArray[np.float32]  # (order + 1, bands): from loudness to autocorrelation
    gains: NDArray[np.float32]  # One for each coefficient, C0 first
    use_energy: bool  # The input has a column after the bands, which replaces C0.
    c0_last: bool


def predictor(autocorrelation: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Levinson's recursion on each row: the polynomial 1, a1, a2, ... and the energy that it leaves unexplained."""
    a, error = np.zeros_like(autocorrelation), autocorrelation[:, 0]
    a[:, 0] = 1
    for n in range(1, a.shape[1]):
        reflection = (a[:, :n] * autocorrelation[:, n:0:-1]).sum(1) / error
        a[:, : n + 1] -= reflection[:, None] * a[:, n::-1]
        error = error * np.maximum(1 - reflection**2, 1e-5)
    return a, error


class Kernel:
    def __init__(self, spec: Plp) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        spec, x = self.spec, chunks.data.astype(np.float64)
        with np.errstate(all="ignore"):  # The guard has flagged such input.
            a, error = predictor(np.exp(spec.compress_factor * x[:, : spec.idft.shape[1]]) @ spec.idft.T)
            c = np.empty(out.shape)
            c[:, 0] = np.maximum(np.log(error), 0)
            for n in range(1, len(spec.gains)):
                c[:, n] = -a[:, n] - (np.arange(1, n) * c[:, 1:n] * a[:, n - 1 : 0 : -1]).sum(1) / n
            c *= spec.gains
            if spec.use_energy:
                c[:, 0] = x[:, -1]
            out[...] = np.roll(c, -spec.c0_last, 1)
