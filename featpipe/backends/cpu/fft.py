"""The tables of fft.c, for a real transform of any size."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

POWER_GAIN = 4  # Of the spectrum that fft.c gives
RADICES = (5, 3, 4, 2)


class Fft(NamedTuple):
    """The arguments that `FFT` of fft.h declares. A complex number is two floats."""

    bins: int
    points: int  # Of the complex transform that does the work
    radices: NDArray[np.int32]  # Of its passes
    twiddles: NDArray[np.float32]  # For each pass: (stride, radix - 1)
    order: NDArray[np.int32]  # Where the passes leave frequencies 0 to `points`
    factors: NDArray[np.float32]  # By frequency: what turns the odd samples' transform, or the chirp's transform
    chirp: NDArray[np.float32] | None  # By sample. None if the size is twice a product of the radices.


def plan(size: int) -> Fft:
    bins, points = size // 2 + 1, size // 2
    if 2 * math.prod(_radices(points)) == size:
        odd_turns = -1j * _turns(np.arange(points // 2 + 1) / size)
        return Fft(bins, points, *_passes(points), _floats(odd_turns), None)
    points = min(odd << ((size + bins - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = _turns(np.arange(size) ** 2 % (2 * size) / (2 * size))
    lags, response = np.arange(1 - size, bins), np.zeros(points, complex)
    response[lags] = chirp[np.abs(lags)].conj() * (math.sqrt(POWER_GAIN) / points)
    return Fft(bins, points, *_passes(points), _floats(np.fft.fft(response)), _floats(chirp))


def _radices(points: int) -> list[int]:
    """Their product is `points`, unless that has a prime factor above 5."""
    radices = []
    for radix in RADICES:
        while points % radix == 0:
            radices.append(radix)
            points //= radix
    return [*radices[:-2], 8] if radices[-2:] == [4, 2] else radices


def _passes(points: int) -> tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.int32]]:
    radices, stride, angles = _radices(points), points, [np.zeros(0)]
    for radix in radices:
        angles.append(np.outer(np.arange(stride // radix), np.arange(1, radix)).ravel() / stride)
        stride //= radix
    order = np.append(np.arange(points).reshape(radices).T, 0)  # The digits of each frequency, reversed
    return np.array(radices, np.int32), _floats(_turns(np.concatenate(angles))), order.astype(np.int32)


def _turns(fractions: NDArray[Any]) -> NDArray[np.complex128]:
    return np.exp(-2j * np.pi * fractions)


def _floats(values: NDArray[Any]) -> NDArray[np.float32]:
    return values.astype(np.complex64).view(np.float32)
