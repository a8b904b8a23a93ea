"""When Kaldi's pitch tracker computes each frame.

It is an online tracker that takes its audio in chunks, and what it has heard by then sets the frame's ballast. Samples
here are the resampled ones. A count is an int, or an int64 array of many.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.pitch import Pitch

TOLERANCE = 0.01  # Early frames are corrected only if the variance that one of them took was off by this much.


class Schedule(NamedTuple):
    search: Pitch
    snip_edges: bool
    ballast: float
    ballast_online: bool  # A frame hears up to its own end, and no further.
    recompute_frame: int  # Once this many frames exist, or at the end, they are searched again. 0 for never.
    # In ticks, which divide both an input sample and a resampled one:
    period: int  # A resampled sample
    reach: int  # How far the resampler's filter reads ahead
    chunk: int  # The input that arrives at a time; 0 for all at once

    def start(self, frame: Any) -> Any:
        """The first sample of a frame."""
        return frame * self.search.shift + (0 if self.snip_edges else self.search.shift // 2 - self.search.span // 2)

    @property
    def final_bias(self) -> int:
        return self.search.shift - self.search.window if self.snip_edges else self.search.shift // 2

    def frames(self, length: Any) -> Any:
        """The frames of a finished utterance."""
        return (length + self.final_bias) // self.search.shift * (length >= self.search.window)

    def frames_so_far(self, heard: Any) -> Any:
        span, shift = self.search.span, self.search.shift
        return (heard - self.start(0) - span + shift) // shift * (heard >= span)

    def heard_after(self, chunks: Any) -> Any:
        return -((self.reach - chunks * self.chunk) // self.period)

    def heard_before_flush(self, length: int) -> int:
        """The resampler holds its last samples back until the input has ended."""
        return length - self.reach // self.period

    def ballasts(self, variances: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.ballast * np.square(variances * self.search.window)


def need_correction(guesses: NDArray[np.float64], variance: float) -> bool:
    """Whether early frames are searched again, now that the variance that they guessed at is better known."""
    return bool((abs(guesses - variance) > TOLERANCE * (guesses + variance)).any())
