"""Features with a weight for each frame, from a table of vectors, as one more column."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.io.corpora.source import Estimate, Listing, Source, Unlisted
from featpipe.io.files.spool import Spool, SpoolSpan
from featpipe.io.places import Places
from featpipe.io.rows import FLOAT, Rows, StoredRows
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry


class Weighted(Source):
    """`check` takes an utterance's weights and its count of frames, and may raise `Unlisted`. A missing weight is 0."""

    def __init__(self, features: Source, table: RandomAccess, check: Callable[[Rows, int], None]) -> None:
        super().__init__(features.name, features.reading)
        self._features, self._table, self._check = self.resources.enter_context(features), table, check

    def take(self, count: int, nbytes: int) -> Listing | None:
        if not (listing := self._features.take(count, nbytes)):
            return None
        spool = Spool()  # The weights wait here, as each may hold a file open or all that a pipe gave.
        entries = [self._entry(listing.entry(row), spool) for row in range(len(listing))]
        return Listing(listing.keys, Places.of([""] * len(entries)), entries)

    def estimate(self) -> Estimate:
        return self._features.estimate()

    def _entry(self, entry: Entry, spool: Spool) -> Entry:
        if (found := self._table.open(entry.key)) is None:
            return Entry(entry.key, entry.where, Unlisted(f"{self._table.name} has no entry for {entry.key}"))
        with found:
            weights = StoredRows(SpoolSpan.appended(spool, found.pieces(FLOAT)), found.shape, FLOAT)
        return Entry(entry.key, entry.where, functools.partial(self._open, entry, weights))

    def _open(self, entry: Entry, weights: Rows) -> Rows:
        rows = entry.open()
        if not rows.shape[0]:
            return rows
        self._check(weights, rows.shape[0])
        return _WithColumn(rows, weights)


class _WithColumn(Rows):
    def __init__(self, rows: Rows, column: Rows) -> None:
        self._rows, self._column = rows, column
        self.shape, self.dtype = (rows.shape[0], rows.shape[1] + 1), FLOAT

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self._rows.read_into(others := np.empty((len(out), self._rows.shape[1]), FLOAT), start)
        column = np.zeros(len(out), FLOAT)
        if (given := self._column.shape[0] - start) > 0:
            self._column.read_into(column[:given], start)
        out[:, :-1], out[:, -1] = others, column

    def close(self) -> None:
        self._rows.close()
