"""Change the sample rate with a polyphase filter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import output_of, output_rows, samples_at
from featpipe.common.arrays import Array


class Resample(NamedTuple):
    """Output sample `cycle * phases + phase` weighs the input from `cycle * period + first[phase]` by `taps[phase]`.

    Samples that have not come, or lie outside the utterance, count as zero. The output is at Kaldi's scale.
    """

    period: int
    first: NDArray[np.int64]  # (phases,)
    taps: NDArray[np.float32]  # (phases, width)


class Kernel:
    def __init__(self, spec: Resample) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        period, first, taps = self.spec
        for item in chunks:
            cycle, phase = np.divmod(output_rows(item), len(first))
            starts, y = cycle * period + first[phase], np.zeros(item.out_size)
            x = samples_at(chunks, item, np.arange(starts[0], starts[-1] + taps.shape[1]) if len(y) else starts)
            for tap in range(taps.shape[1]):
                y += taps[phase, tap] * x[starts - starts[:1] + tap]
            output_of(item, out)[...] = y
