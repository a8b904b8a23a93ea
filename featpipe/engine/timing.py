"""How many rows a step yields for the rows it has had. Every position in a pipeline follows from its input's length."""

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
    padded: int = 0  # At the end it has yielded at least this many.

    @classmethod
    def framed(cls, first: int, step: int = 1, *, first_at_end: int) -> "Timing":
        """One row after `first` input rows (`first_at_end`, if no more come), and then one for each `step`."""
        return cls(step=step, live_bias=step - first, final_bias=step - first_at_end)

    @property
    def needs_whole(self) -> bool:
        return self.hold == NEVER

    def rows(self, seen: Counts, ended: Any) -> Counts:
        step, scale, live_bias, final_bias, hold, least, padded = self
        rows = (seen * scale + (live_bias + ended * (final_bias - live_bias))) // step
        rows = rows * ((rows > 0) & (seen >= least) & ((seen >= hold) | ended))
        return rows + (padded - rows) * ((rows < padded) & ended)

    def needed(self, rows: int) -> int:
        """The fewest input rows that yield `rows` while the utterance goes on."""
        return max(self.hold, self.least, -((self.live_bias - rows * self.step) // self.scale))


def overall(timings: Iterable[Timing]) -> Timing:
    """A summary of steps in a row: their frame rate, whether they need the whole utterance, and as `final_bias` a
    bound on what its end can add. The bound has a row to spare at each step, since a row may yield several at once."""
    step, scale, hold, lag = 1, 1, 0, 1
    for timing in timings:
        step, scale, hold = step * timing.step, scale * timing.scale, NEVER if timing.needs_whole else hold
        held, late = timing.rows(max(timing.hold, timing.least), True), timing.final_bias - timing.live_bias
        lag = -(-lag * timing.scale // timing.step) + max(held, timing.padded, -(-late // timing.step)) + 1
    return Timing(step, scale, final_bias=lag * step, hold=hold)


def needed_by(timings: Sequence[Timing], rows: int) -> int:
    """`Timing.needed` of steps in a row."""
    for timing in reversed(timings):
        rows = timing.needed(rows)
    return rows


IMMEDIATE = Timing()  # Each row yields its own at once.
WHOLE = Timing(hold=NEVER)  # The same rows, but only when the utterance has ended.
