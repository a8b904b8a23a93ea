"""Take a stretch of the audio, perhaps in a loop, and scale it: what cropping, padding and a change of volume share."""

from typing import NamedTuple

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import output_of, output_rows, samples_at
from featpipe.common.arrays import Array

ROUNDINGS = ("none", "clip", "nearest", "truncate")  # The compiled kernels take the index.


class Excerpt(NamedTuple):
    """Output sample `t` is input sample `offset + t % period` times both gains, or zero outside the utterance.

    An item's parameters are (gain, offset, period), or else (1, 0, 0). A period of 0 means no loop. Each rounding but
    "none" multiplies in float64 and clips to 16 bits, and its output may be int16. "nearest" rounds halves up.
    """

    gain: float = 1.0
    rounding: str = "none"


class Kernel:
    def __init__(self, spec: Excerpt) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        for index, item in enumerate(chunks):
            gain, offset, period = (1, 0, 0) if chunks.item_params is None else chunks.item_params[index]
            t = output_rows(item)
            y = samples_at(chunks, item, int(offset) + (t % int(period) if period else t)) * (gain * self.spec.gain)
            if self.spec.rounding == "nearest":
                y = np.floor(y + 0.5)
            elif self.spec.rounding == "truncate":
                y = np.trunc(y)
            output_of(item, out).flat = y if self.spec.rounding == "none" else y.clip(-32768, 32767)
