"""Filters that change the sample rate: Kaldi's short one, and a clean one. Both are sinc filters under a window."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.resample import Resample
from featpipe.errors import DataError

MAX_TAPS = 1 << 24
MAX_UPSAMPLING = 64
MAX_DOWNSAMPLING = 1000
# The clean filter is flat over this share of the band that both rates can hold, and rejects all beyond that band.
PASSBAND = 0.913
REJECTION = 125  # dB
MAX_CLEAN_RATE = 1_000_000
MAX_ONE_STEP_TAPS = 1 << 18

Window = Callable[[NDArray[np.float64]], NDArray[np.float64]]  # From -1 to 1


def kaldi_filter(rate_in: float, rate_out: float, *, cutoff: float, zeros: int, widening: float = 1) -> Resample:
    """It passes up to `cutoff` Hz, and reaches over `zeros` zero crossings on each side.

    `widening` raises the cutoff and shortens the window by that factor, but keeps the table's size, and so the size of
    a stream's state.
    """
    source, target, reach = int(rate_in), int(rate_out), zeros / (2 * cutoff)
    _check_ratio(source, target)
    if _table_size(source, target, reach) > MAX_TAPS:
        raise _out_of_reach(rate_in, rate_out)

    def window(x: NDArray[np.float64]) -> NDArray[np.float64]:
        return 0.5 + 0.5 * np.cos(np.pi * np.minimum(np.abs(x) * widening, 1))

    return _sinc_filter(source, target, cutoff * widening, reach, window)


def clean_filters(rate_in: float, rate_out: float) -> list[Resample]:
    """None, one or two in a row, with linear phase and no delay. Only the ratio of the rates matters, and it is exact
    for any two whole numbers of Hz up to MAX_CLEAN_RATE."""
    _check_ratio(rate_in, rate_out)
    ratio = Fraction(min(rate_in, rate_out) / max(rate_in, rate_out)).limit_denominator(MAX_CLEAN_RATE)
    if ratio == 1:
        return []
    source, target = (ratio if rate_in < rate_out else 1 / ratio).as_integer_ratio()
    band = min(source, target) / 2
    if source < 4 * target and _table_size(source, target, _kaiser_reach(PASSBAND * band, band)) <= MAX_ONE_STEP_TAPS:
        return [_kaiser_filter(source, target, PASSBAND * band, band)]
    # The steep filter is long, so it does only a factor of two, which takes one or two phases. A short filter does the
    # rest: what that lets through, between one and three times the band, the steep one removes or has removed.
    middle = 2 * min(source, target)
    steep, short = (PASSBAND * band, band), (band, 3 * band)
    first, second = (steep, short) if source < target else (short, steep)
    return [_kaiser_filter(source, middle, *first), _kaiser_filter(middle, target, *second)]


def _kaiser_reach(passed: float, stopped: float) -> float:
    """Seconds on each side, by Kaiser's formula, for a filter that is flat to `passed` Hz and shut from `stopped`."""
    return (REJECTION - 7.95) / (2.285 * 2 * math.pi * (stopped - passed)) / 2


def _kaiser_filter(source: int, target: int, passed: float, stopped: float) -> Resample:
    beta = 0.1102 * (REJECTION - 8.7)

    def window(x: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.i0(beta * np.sqrt(np.maximum(1 - x**2, 0))) / np.i0(beta)

    return _sinc_filter(source, target, (passed + stopped) / 2, _kaiser_reach(passed, stopped), window)


def _table_size(source: int, target: int, reach: float) -> float:
    return target // math.gcd(source, target) * (2 * reach * source + 1)


def _sinc_filter(source: int, target: int, cutoff: float, reach: float, window: Window) -> Resample:
    """`cutoff` is in Hz, and `reach` in seconds on each side."""
    common = math.gcd(source, target)
    centres = np.arange(target // common) / target
    first = np.ceil((centres - reach) * source).astype(np.int64)
    width = int((np.floor((centres + reach) * source) - first).max()) + 1
    taps = np.empty((len(first), width), np.float32)
    for at in range(0, len(taps), block := 1 + (1 << 16) // width):  # In blocks, which keeps a large table's work small
        delay = (first[at : at + block, None] + np.arange(width)) / source - centres[at : at + block, None]
        weights = np.where(np.abs(delay) < reach, window(delay / reach), 0)
        taps[at : at + block] = weights * np.sinc(2 * cutoff * delay) * (2 * cutoff / source)
    return Resample(source // common, first, taps)


def _check_ratio(rate_in: float, rate_out: float) -> None:
    """The kernels' memory grows with the ratio, which a file's header decides."""
    if rate_out > MAX_UPSAMPLING * rate_in or rate_in > MAX_DOWNSAMPLING * rate_out:
        raise _out_of_reach(rate_in, rate_out)


def _out_of_reach(rate_in: float, rate_out: float) -> DataError:
    return DataError(f"cannot resample from {rate_in:g} Hz to {rate_out:g} Hz; convert the audio first")
