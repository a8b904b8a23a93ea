"""Each frame's complex spectrum, packed into as many real numbers as the FFT has points."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference import spectral
from featpipe.common.arrays import Array


class RawFft(NamedTuple):
    frames: spectral.Spectral  # Used as far as the FFT


def pack_spectrum(frames: NDArray[np.float64], out: Array) -> None:
    parts = np.fft.rfft(frames, out.shape[1]).view(np.float64)
    out[...] = parts[:, :-2]
    out[:, 1] = parts[:, -2]  # Bin 0 has no imaginary part, so Nyquist's real part takes that place.


class Kernel(spectral.Kernel):
    def __init__(self, spec: RawFft) -> None:
        super().__init__(spec.frames)

    def features(self, x: NDArray[np.float64], out: Array) -> None:
        pack_spectrum(self.windowed(x)[1], out)
