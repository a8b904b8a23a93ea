"""From the NCCF and the pitch in Hz to the features that a recogniser takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import NOT_FINITE, Chunks
from featpipe.backends.reference.history import input_of, output_of, output_rows, rows_at
from featpipe.backends.reference.noise import gaussian
from featpipe.common.arrays import Array


class ProcessPitch(NamedTuple):
    """Row `r` describes frame `max(r - delay, 0)`. Flags items that are not finite, or whose pitch is not positive."""

    columns: NDArray[np.int32]  # Which of: voicing, normalised log pitch, its slope, log pitch
    delay: int
    left: int  # Frames before and after, whose mean log pitch is subtracted
    right: int
    delta_window: int
    pov_scale: float
    pov_offset: float
    pitch_scale: float
    delta_scale: float
    noise: float  # Standard deviation of what is added to the slope, before it is scaled

    @property
    def behind(self) -> int:
        return max(self.left, self.delta_window)

    @property
    def ahead(self) -> int:
        return max(self.right, self.delta_window)


def voicing_probability(nccf: NDArray[np.float64]) -> NDArray[np.float64]:
    n = np.minimum(np.abs(nccf), 1)
    log_odds = -5.2 + 5.4 * np.exp(7.5 * (n - 1)) + 4.8 * n - 2 * np.exp(-10 * n) + 4.2 * np.exp(20 * (n - 1))
    return 1 / (1 + np.exp(-log_odds))


def features_of(spec: ProcessPitch, raw: Array, first: int, rows: NDArray[np.int64], seed: int) -> NDArray[np.float64]:
    """Some output rows, from the `raw` pitch of all frames from `first` on."""
    frames, (nccf, pitch) = np.maximum(rows - spec.delay, 0), raw.T.astype(np.float64)
    t, log_pitch, weight = frames - first, np.log(pitch), voicing_probability(nccf)
    voicing = spec.pov_scale * ((1.0001 - nccf[t].clip(-1, 1)) ** 0.15 - 1) + spec.pov_offset

    sums = np.pad([weight * log_pitch, weight], [(0, 0), (1, 0)]).cumsum(1)
    total, mass = sums[:, np.minimum(t + spec.right + 1, len(pitch))] - sums[:, np.maximum(t - spec.left, 0)]
    normalised = spec.pitch_scale * (log_pitch[t] - total / mass)

    steps = np.arange(-spec.delta_window, spec.delta_window + 1)
    slope = log_pitch.take(t[:, None] + steps, mode="clip") @ steps / (steps @ steps)
    slope += spec.noise * gaussian(seed, frames, 1)[:, 0]
    return np.stack([voicing, normalised, spec.delta_scale * slope, log_pitch[t]], 1)[:, spec.columns]


class Kernel:
    def __init__(self, spec: ProcessPitch) -> None:
        self.spec = spec

    @np.errstate(all="ignore")
    def __call__(self, chunks: Chunks, out: Array) -> None:
        for index, item in enumerate(chunks):
            x = input_of(item, chunks)
            if not (np.isfinite(x).all() and (x[:, 1] > 0).all()):
                chunks.flags[index] |= NOT_FINITE
            if item.out_size:
                first = max(item.done - self.spec.delay - self.spec.behind, 0)
                raw = rows_at(chunks, item, np.arange(first, item.seen + item.size))
                output_of(item, out)[...] = features_of(self.spec, raw, first, output_rows(item), item.seed)
