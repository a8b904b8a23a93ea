"""Comparing two tables by key, in bounded memory."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from featpipe.io.formats.objects import open_object
from featpipe.io.rows import DOUBLE, Rows
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import is_rspecifier


class Difference(NamedTuple):
    past: int = 0  # How many values are past the tolerance
    size: float = 0.0  # The largest; infinite where only one value is a NaN
    position: tuple[int, ...] = ()
    values: tuple[float, ...] = ()

    def __str__(self) -> str:
        at = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), self.position, strict=False))
        return f"{self.size:.3g} ({self.values[0]:.7g} against {self.values[1]:.7g}) at {at}"


def compare(first: Rows, second: Rows, tolerance: float, relative: float) -> Difference:
    """Of two of one shape. A NaN agrees with a NaN, and an infinity with the same infinity."""
    worst, past, start = Difference(), 0, 0
    for a, b in zip(first.pieces(DOUBLE), second.pieces(DOUBLE), strict=True):
        with np.errstate(all="ignore"):
            gaps = np.abs(a - b)
            if (odd := ~np.isfinite(gaps)).any():
                gaps[odd] = np.where((a[odd] == b[odd]) | (np.isnan(a[odd]) & np.isnan(b[odd])), 0, np.inf)
            past += int(np.count_nonzero((gaps > tolerance + relative * np.abs(b)) | (gaps == np.inf)))
        row, *column = at = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        if gaps[at] > worst.size:
            worst = Difference(0, float(gaps[at]), (start + row, *column), (float(a[at]), float(b[at])))
        start += len(a)
    return worst._replace(past=past)


def pairs(
    first: str, second: str, kind: str, *, allow_commands: bool = True
) -> Iterator[tuple[str, Rows | None, Rows | None]]:
    """Each key of either table with its value in both, open until the next. Two plain files make one pair."""
    if not is_rspecifier(first) and not is_rspecifier(second):
        with (
            open_object(first, kind, allow_commands=allow_commands) as a,
            open_object(second, kind, allow_commands=allow_commands) as b,
        ):
            yield first, a, b
        return
    with (
        TableReader(first, kind, allow_commands=allow_commands) as reader,
        RandomAccess(second, kind, allow_commands=allow_commands, keep_all=True) as table,
    ):
        seen = set()
        for entry, rows in reader.values(Entry.open):
            seen.add(entry.key)
            with rows, table.open(entry.key) or contextlib.nullcontext() as other:
                yield entry.key, rows, other
        for key in table.keys():  # noqa: SIM118
            if key not in seen:
                yield key, None, _PRESENT


_PRESENT = Rows()  # A value that only the second table has is not read.
