import functools
import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from featpipe.backends.reference.resample_each import ResampleEach
from featpipe.common.options import option
from featpipe.engine.draws import DrawingStep, Floats, Sizes, uniform
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Counts, Timing, needed_by, overall
from featpipe.errors import OptionError
from featpipe.stages.base import Stage
from featpipe.stages.resampling import clean_resampling_steps

MAX_DENOMINATOR = 10_000  # A factor with four decimals is exact, and no filter has a large table.
MAX_FACTORS = 100


class Speed(Stage):
    """Play the audio faster or slower, with its pitch, as `sox speed` does. It goes before the features."""

    name = "speed"
    gives_audio = True

    factor: float | Sequence[float] | str = option(
        1.0,
        "From 0.1 to 10; above 1 is faster, shorter and higher. Of a list, such as 0.9,1,1.1, one is drawn.",
        lists=True,
    )

    if not TYPE_CHECKING:  # Type checkers keep the keywords that the options give.

        def __init__(self, **values: Any) -> None:
            super().__init__(**values)
            if len(self.factors) == 1:  # Fingerprints hold a single factor as a number.
                vars(self)["factor"] = self.factors[0]

    def check(self) -> None:
        if not 1 <= len(self.factors) <= MAX_FACTORS:
            raise OptionError(f"--factor has {len(self.factors)} numbers; give 1 to {MAX_FACTORS}")
        for factor in self.factors:
            if not 0.1 <= factor <= 10:
                raise OptionError(f"--factor={factor:g} is too {'small' if factor < 1 else 'large'}: give 0.1 to 10")

    @property
    def factors(self) -> list[float]:
        return np.ravel(self.factor).tolist()

    @property
    def draws(self) -> bool:  # type: ignore[override]
        return len(self.factors) > 1

    @property
    def timing(self) -> Timing:
        """Of the slowest factor, which yields the most."""
        return overall(_timings(min(self.factors)))

    def input_needed(self, rows: int) -> int:
        return max(needed_by(_timings(factor), rows) for factor in self.factors)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        chains = [_steps(factor, signal) for factor in self.factors]
        if not self.draws:
            return chains[0]
        # A factor takes up to two steps. One that takes fewer than another is copied in the rest.
        copy = Step(None, signal)
        rows = list(itertools.zip_longest(*chains, fillvalue=copy)) or [(copy,) * len(chains)]
        return [SpeedStep(choices, signal) for choices in rows]


class SpeedStep(DrawingStep):
    """Does one of several resampling steps for each utterance."""

    has_own_timings = True

    def __init__(self, steps: Sequence[Step], signal: Signal) -> None:
        slowest = max((step.timing for step in steps), key=lambda timing: timing.scale / timing.step)
        spec, history = ResampleEach(tuple(step.spec for step in steps)), max(step.history for step in steps)
        super().__init__(spec, signal, timing=slowest, history=history)
        self._timings = np.array([step.timing for step in steps], np.int64)

    def params(self, numbers: Floats, sizes: Sizes) -> Floats:
        return np.floor(numbers * len(self._timings))

    def choices(self, seeds: Counts) -> Sizes:
        return (uniform(seeds, self.counters)[:, 0] * len(self._timings)).astype(np.int64)

    def own_timings(self, seeds: Counts) -> Sizes:
        return self._timings.take(self.choices(seeds), 0)


def _steps(factor: float, signal: Signal) -> list[Step]:
    ratio = Fraction(factor).limit_denominator(MAX_DENOMINATOR)
    return clean_resampling_steps(ratio.numerator, ratio.denominator, signal)


@functools.lru_cache(MAX_FACTORS)
def _timings(factor: float) -> tuple[Timing, ...]:
    """Making the steps designs their filters, which can take many milliseconds."""
    return tuple(step.timing for step in _steps(factor, Signal(rate=1)))
