"""Steps that change the sample rate, by the filters of backends/filters.py."""

import numpy as np

from featpipe.backends.filters import clean_filters, kaldi_filter
from featpipe.backends.reference.resample import Resample
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Timing


def resampling_step(rate_in: float, rate_out: float, *, cutoff: float, zeros: int, widening: float = 1) -> Step:
    """By Kaldi's filter, which rounds the length up."""
    spec = kaldi_filter(rate_in, rate_out, cutoff=cutoff, zeros=zeros, widening=widening)
    return _step(spec, Signal(rate=rate_out), final_bias=spec.period - 1)


def clean_resampling_steps(rate_in: float, rate_out: float, output: Signal) -> list[Step]:
    """By the clean filters, each of which rounds the length to the nearest sample."""
    steps: list[Step] = []
    for spec in reversed(clean_filters(rate_in, rate_out)):
        steps.insert(0, _step(spec, output, final_bias=spec.period // 2))
        output = Signal(rate=output.rate * spec.period / len(spec.taps))
    return steps


def _step(spec: Resample, output: Signal, final_bias: int) -> Step:
    period, first, (phases, width) = spec.period, spec.first, spec.taps.shape
    # In ticks, of which an input sample takes `phases` and an output sample `period`: how far the filter reads ahead.
    ahead = int(((first + width - 1) * phases - np.arange(phases) * period).max())
    timing = Timing(step=period, scale=phases, live_bias=period - 1 - ahead, final_bias=final_bias)
    return Step(spec, output, timing=timing, history=width + 2)
