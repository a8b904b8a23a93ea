"""How many rows a step yields for the rows it has had. Every position in a pipeline follows from its input's length."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

Counts: TypeAlias = Any  # An int for one item, or an int64 array for many. The same arithmetic serves both.
NEVER = 1 << 62


class Timing(NamedTuple):
    """`seen` input rows determine `(seen * scale + bias) // step` output rows."""

    step: int = 1
    scale: int = 1
    live_bias: int = 0
    final_bias: int = 0  # Once the utterance has ended
    hold: int = 0  # Until it ends, fewer input rows than this yield nothing.
    least: int = 0  # Fewer input rows than this yield nothing, even at the end.

    @classmethod
    def framed(cls, first: int, step: int = 1, *, first_at_end: int) -> "Timing":
        """One row after `first` input rows (`first_at_end`, if no more come), and then one for each `step`."""
        return cls(step=step, live_bias=step - first, final_bias=step - first_at_end)

    @property
    def needs_whole(self) -> bool:
        return self.hold == NEVER

    @property
    def lag(self) -> int:
        """The most rows that the end of the utterance can add to those that have come out."""
        return max(-((self.live_bias - self.final_bias) // self.step), self.rows(max(self.hold, self.least), True))

    def rows(self, seen: Counts, ended: Any) -> Counts:
        if self is IMMEDIATE:
            return seen
        step, scale, live_bias, final_bias, hold, least = self
        rows = (seen * scale + (live_bias + ended * (final_bias - live_bias))) // step
        return rows * ((rows > 0) & (seen >= least) & ((seen >= hold) | ended) if hold or least else rows > 0)

    def needed(self, rows: int) -> int:
        """The fewest input rows that yield `rows` while the utterance goes on."""
        return max(self.hold, self.least, -((self.live_bias - rows * self.step) // self.scale))


def fewest(counts: Iterable[Counts]) -> Counts:
    """The minimum for each item. Unlike NumPy's, it is quick on plain numbers, and leaves them plain."""
    return functools.reduce(lambda a, b: a + (b - a) * (b < a), counts)


def overall(timings: Sequence[Timing]) -> Timing:
    """The frame rate of steps in a row, and whether they need the whole utterance. It does not give exact rows."""
    hold = NEVER if any(timing.needs_whole for timing in timings) else 0
    return Timing(math.prod(t.step for t in timings), math.prod(t.scale for t in timings), hold=hold)


IMMEDIATE = Timing()  # Each row yields its own at once.
WHOLE = Timing(hold=NEVER)  # The same rows, but only when the utterance has ended.
