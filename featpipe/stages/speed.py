import functools
from fractions import Fraction

from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Timing, needed_by, overall
from featpipe.stages.base import Stage
from featpipe.stages.resampling import clean_resampling_steps

MAX_DENOMINATOR = 10_000  # A factor with four decimals is exact, and no filter has a large table.


class Speed(Stage):
    """Play the audio faster or slower, with its pitch, as `sox speed` does. It goes before the features."""

    name = "speed"
    gives_audio = True

    factor: float = option(1.0, "Above 1 is faster, shorter and higher.", low=0.1, high=10)

    @property
    def timing(self) -> Timing:
        return overall(_timings(self.factor))

    def input_needed(self, rows: int) -> int:
        return needed_by(_timings(self.factor), rows)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        factor = Fraction(self.factor).limit_denominator(MAX_DENOMINATOR)
        return clean_resampling_steps(factor.numerator, factor.denominator, signal)


@functools.lru_cache(64)
def _timings(factor: float) -> tuple[Timing, ...]:
    """Making the steps designs their filters, which can take many milliseconds."""
    return tuple(step.timing for step in Speed(factor=factor).steps(Signal(rate=1), None))
