"""The ballast of each frame of a whole utterance. What Kaldi's tracker would have heard is a matter of arithmetic."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.pitch_schedule import Schedule, need_correction

Samples: TypeAlias = Any  # Has a length, and its slices are float32 arrays on the host.
Indices = NDArray[np.int64]
PIECE = 1 << 16  # Samples that are widened to double precision at a time


class Ballasts:
    """Those of one utterance. Ask for its frames in order."""

    def __init__(self, schedule: Schedule, samples: Samples) -> None:
        self._schedule, self._samples = schedule, samples
        self._heard, self._sums = 0, np.zeros(2)
        early = min(schedule.recompute_frame, schedule.frames(len(samples)))
        self._early = np.empty((early, 2))
        if early:
            heard = self._heard_at(np.arange(early))
            variances = self._variances(
                np.append(heard, len(samples) if early < schedule.recompute_frame else heard[-1])
            )
            guesses, known = variances[:-1], variances[-1]
            self._early[:, 0] = guesses
            self._early[:, 1] = known if need_correction(guesses, known) else guesses

    def of(self, first: int, end: int) -> NDArray[np.float64]:
        """(frames, 2): each frame's ballast, and its correction."""
        variances = self._early[first:end]
        if len(variances) < end - first:
            later = self._variances(self._heard_at(np.arange(first + len(variances), end)))
            variances = np.concatenate([variances, later[:, None].repeat(2, 1)])
        return self._schedule.ballasts(variances)

    def _heard_at(self, frames: Indices) -> Indices:
        """The samples whose variance sets each frame's ballast."""
        schedule, length, span = self._schedule, len(self._samples), self._schedule.search.span
        needed = schedule.start(frames) + span
        if schedule.ballast_online:
            return np.minimum(needed, length)
        needed, heard = np.maximum(needed, span), length
        if schedule.chunk:
            heard = schedule.heard_after(((needed - 1) * schedule.period + schedule.reach) // schedule.chunk + 1)
        before_flush = schedule.heard_before_flush(length)
        return np.where(needed <= before_flush, np.minimum(heard, before_flush), length)

    def _variances(self, ends: Indices) -> NDArray[np.float64]:
        """Of the samples before each of `ends`, which never fall, from one call to the next either."""
        rises = np.append(True, ends[1:] > ends[:-1])  # Most frames hear just what the one before heard.
        ends = ends[rises]
        sums = self._sums + np.zeros((len(ends), 2))
        with np.errstate(invalid="ignore"):  # The guard has flagged such input.
            while self._heard < ends[-1]:
                x = self._samples[self._heard : min(self._heard + PIECE, ends[-1])].astype(np.float64)
                first, last = ends.searchsorted([self._heard + 1, self._heard + len(x)])
                edges = np.append(0, ends[first:last] - self._heard)
                running = np.cumsum([np.add.reduceat(x, edges), np.add.reduceat(x * x, edges)], 1).T
                sums[first:last] += running[:-1]
                sums[last:] += running[-1]
                self._heard += len(x)
            self._sums = sums[-1]
            return (sums[:, 1] / ends - np.square(sums[:, 0] / ends))[rises.cumsum() - 1]
