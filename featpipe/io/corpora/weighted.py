"""Features with a weight for each frame, from a table of vectors, as one more column."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.io.corpora.source import Estimate, Listing, Source, Unlisted
from featpipe.io.places import Places
from featpipe.io.rows import FLOAT, Rows
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry

Vector = NDArray[Any]


class Weighted(Source):
    """`fit` takes an utterance's weights and its count of frames. It returns one for each, or raises `Unlisted`."""

    def __init__(self, features: Source, table: RandomAccess, fit: Callable[[Vector, int], Vector]) -> None:
        super().__init__(features.name, features.reading)
        self._features, self._table, self._fit = self.resources.enter_context(features), table, fit

    def take(self, count: int, nbytes: int) -> Listing | None:
        if not (listing := self._features.take(count, nbytes)):
            return None
        entries = [self._entry(listing.entry(row)) for row in range(len(listing))]
        return Listing(listing.keys, Places.of([""] * len(entries)), entries)

    def estimate(self) -> Estimate:
        return self._features.estimate()

    def _entry(self, entry: Entry) -> Entry:
        if (weights := self._table.get(entry.key)) is None:
            return Entry(entry.key, entry.where, Unlisted(f"{self._table.name} has no entry for {entry.key}"))
        return Entry(entry.key, entry.where, functools.partial(self._open, entry, weights))

    def _open(self, entry: Entry, weights: Vector) -> Rows:
        rows = entry.open()
        return _WithColumn(rows, self._fit(weights, rows.shape[0])) if rows.shape[0] else rows


class _WithColumn(Rows):
    def __init__(self, rows: Rows, column: Vector) -> None:
        self._rows, self._column = rows, column
        self.shape, self.dtype = (rows.shape[0], rows.shape[1] + 1), FLOAT

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self._rows.read_into(others := np.empty((len(out), self._rows.shape[1]), FLOAT), start)
        with np.errstate(all="ignore"):
            out[:, :-1], out[:, -1] = others, self._column[start : start + len(out)]

    def close(self) -> None:
        self._rows.close()
