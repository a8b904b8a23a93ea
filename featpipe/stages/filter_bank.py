"""Kaldi's mel filter bank, with vocal tract length normalisation (VTLN)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.spectral import Bank
from featpipe.common.options import option
from featpipe.errors import DataError, OptionError
from featpipe.ragged import offsets_of
from featpipe.stages.base import UtteranceParams
from featpipe.stages.framing import FramedStage
from featpipe.stages.sources import number_table


def mel_scale(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def hertz_scale(mel: Any) -> Any:
    return 700 * np.expm1(mel / 1127)


def triangles(corners: NDArray[np.float64], bins: NDArray[np.float64], heights: Any = 1.0) -> Bank:
    """Filter `i` rises from `corners[i]` to `corners[i + 1]` and falls to `corners[i + 2]`, on the scale of `bins`."""
    first = np.searchsorted(bins, corners[:-2], "right")
    widths = np.maximum(np.searchsorted(bins, corners[2:]) - first, 0)
    offsets = offsets_of(widths)
    owner = np.repeat(np.arange(len(first)), widths)
    at = bins[first[owner] + np.arange(offsets[-1]) - offsets[owner]]
    left, centre, right = corners[owner], corners[owner + 1], corners[owner + 2]
    weights = np.minimum((at - left) / (centre - left), (right - at) / (right - centre))
    weights *= np.broadcast_to(heights, len(first))[owner]
    return Bank(first.astype(np.int32), offsets.astype(np.int32), weights.astype(np.float32))


class MelStage(FramedStage):
    """Its variant is the utterance's warp, if `vtln_map` gives one."""

    num_mel_bins: int = option(23, "Number of triangular filters.", low=3, high=4096)
    low_freq: float = option(20.0, "Lower edge of the first filter, in Hz.", low=0)
    high_freq: float = option(0.0, "Upper edge of the last filter, in Hz; if 0 or less, counted from Nyquist.")
    vtln_warp: float = option(1.0, "VTLN warp factor.", low=0.1, high=10)
    vtln_low: float = option(100.0, "Lower knee of the VTLN warp, in Hz.")
    vtln_high: float = option(-500.0, "Upper knee of the VTLN warp, in Hz; if negative, counted from Nyquist.")
    vtln_map: Any = option(None, "Rspecifier of warp factors, by speaker or else by utterance.", read=number_table)
    htk_compat: bool = option(False, "Put the energy or C0 last, as HTK does.")
    debug_mel: bool = option(False, "Accepted for Kaldi's sake; prints nothing.", cosmetic=True)

    def check(self) -> None:
        super().check()
        nyquist = self.sample_frequency / 2
        if not self.low_freq < self.top_freq <= nyquist:
            raise OptionError(
                f"--low-freq={self.low_freq:g} and --high-freq={self.high_freq:g} "
                f"must leave a band between 0 and the Nyquist frequency, {nyquist:g} Hz"
            )
        self.mel_corners(None)

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        if self.vtln_map is None:
            return UtteranceParams()
        warp = self.vtln_map.find(key, speaker)
        if not 0.1 <= warp <= 10:
            raise DataError(f"its warp in {self.vtln_map.name} is {warp:g}; expected 0.1 to 10")
        return UtteranceParams(variant=warp)

    def mel_corners(self, warp: float | None) -> NDArray[np.float64]:
        """The edges and centres of the filters, in mel."""
        low, high, warp = self.low_freq, self.top_freq, warp or self.vtln_warp
        corners = np.linspace(mel_scale(low), mel_scale(high), self.num_mel_bins + 2)
        if warp == 1:
            return corners
        # Between two knees frequencies are divided by the warp; outside them straight lines keep the band's ends.
        upper = self.vtln_high + (self.sample_frequency / 2 if self.vtln_high < 0 else 0)
        knees = self.vtln_low * max(1, warp), upper * min(1, warp)
        if not (low < self.vtln_low and knees[0] < knees[1] and upper < high):
            raise OptionError(
                f"--vtln-low={self.vtln_low:g} and --vtln-high={self.vtln_high:g} must lie in order "
                f"inside the band from {low:g} to {high:g} Hz, also at a warp of {warp:g}"
            )
        warped = np.interp(hertz_scale(corners), [low, *knees, high], [low, knees[0] / warp, knees[1] / warp, high])
        return mel_scale(warped)

    def mel_bank(self, warp: float | None, heights: Any = 1.0) -> Bank:
        bins = mel_scale(np.arange(self.fft_size // 2) * (self.sample_frequency / self.fft_size))
        return triangles(self.mel_corners(warp), bins, heights)
