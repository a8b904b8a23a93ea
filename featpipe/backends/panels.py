"""A polyphase filter as a banded matrix, so that the compiled resamplers compute neighbouring outputs together."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.resample import Resample

MAX_JOINED_OUTPUTS = 1024


class Panels(NamedTuple):
    """The output is cut into rows of `outputs` samples, which are whole cycles of the filter, and rows into panels.

    Sample `j` of panel `p` in row `r` weighs the input from `r * inputs + starts[p]` by `weights[p, :, j]`. The zeros
    around each sample's own taps change no bit of a sum that is taken in order.
    """

    inputs: int
    outputs: int
    starts: NDArray[np.int64]  # (panels,)
    weights: NDArray[np.float32]  # (panels, span, size)


def panels_of(spec: Resample, size: int, span_multiple: int = 1) -> Panels:
    """Panels of `size` outputs. A row has as many cycles as fill its last panel, unless that would make it long."""
    phases, width = spec.taps.shape
    outputs = math.lcm(phases, size)
    outputs = outputs if outputs <= MAX_JOINED_OUTPUTS else phases
    cycle, phase = np.divmod(np.arange(outputs), phases)
    panel, column = np.divmod(np.arange(outputs), size)
    first = cycle * spec.period + spec.first[phase]
    starts = first[::size].copy()
    offsets = first - starts[panel]
    span = -(-(int(offsets.max()) + width) // span_multiple) * span_multiple
    weights = np.zeros((len(starts), span, size), np.float32)
    weights[panel[:, None], offsets[:, None] + np.arange(width), column[:, None]] = spec.taps[phase]
    return Panels(outputs // phases * spec.period, outputs, starts, weights)
