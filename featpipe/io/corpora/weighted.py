"""Features with a weight for each frame, from a table of vectors: as one more column, or kept beside them."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.io.corpora.source import Estimate, Listing, Source, Unlisted
from featpipe.io.files.spool import Spool, SpoolSpan
from featpipe.io.places import Places
from featpipe.io.rows import FLOAT, Rows, StoredRows
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry


class _Weighted(Source):
    """Looks weights up as their utterances are listed, since a table may only be good for asking in order."""

    def __init__(self, features: Source, table: RandomAccess) -> None:
        super().__init__(features.name, features.reading)
        self._features, self._table = self.resources.enter_context(features), table

    def estimate(self) -> Estimate:
        return self._features.estimate()

    def _looked_up(self, keys: list[str]) -> list[Rows | None]:
        """They wait in a spool, as each may hold a file open or all that a pipe gave."""
        spool = Spool()

        def spooled(found: Rows) -> Rows:
            with found:
                return StoredRows(SpoolSpan.appended(spool, found.pieces(FLOAT)), found.shape, FLOAT)

        return [found and spooled(found) for found in map(self._table.open, keys)]

    def _unlisted(self, entry: Entry) -> Entry:
        return Entry(entry.key, entry.where, Unlisted(f"{self._table.name} has no entry for {entry.key}"))


class WeightsBeside(_Weighted):
    """For a sink, which asks for the weights by key. The features stay as they are, and so are read natively."""

    def __init__(self, features: Source, table: RandomAccess) -> None:
        super().__init__(features, table)
        self._held: dict[str, list[Rows]] = {}  # Once for each time that the key is listed
        self._lock = threading.Lock()

    def take(self, count: int, nbytes: int) -> Listing | None:
        if not (listing := self._features.take(count, nbytes)):
            return None
        found = self._looked_up(listing.keys)
        with self._lock:
            for key, weights in zip(listing.keys, found, strict=True):
                if weights:
                    self._held.setdefault(key, []).append(weights)
        if all(found):
            return listing
        entries = map(listing.entry, range(len(listing)))
        return _slow([x if weights else self._unlisted(x) for x, weights in zip(entries, found, strict=True)])

    def of(self, key: str) -> Rows:
        with self._lock:
            return self._held[key][-1]

    def release(self, keys: Iterable[str]) -> None:
        with self._lock:
            for key in filter(self._held.__contains__, keys):
                self._held[key].pop(0)
                if not self._held[key]:
                    del self._held[key]


class WeightsAsColumn(_Weighted):
    """For a stage. `check` takes an utterance's weights and its count of frames, and may raise `Unlisted`."""

    def __init__(self, features: Source, table: RandomAccess, check: Callable[[Rows, int], None]) -> None:
        super().__init__(features, table)
        self._check = check

    def take(self, count: int, nbytes: int) -> Listing | None:
        if not (listing := self._features.take(count, nbytes)):
            return None
        entries = map(listing.entry, range(len(listing)))
        return _slow(list(map(self._entry, entries, self._looked_up(listing.keys))))

    def _entry(self, entry: Entry, weights: Rows | None) -> Entry:
        if weights is None:
            return self._unlisted(entry)
        return Entry(entry.key, entry.where, functools.partial(self._open, entry, weights))

    def _open(self, entry: Entry, weights: Rows) -> Rows:
        rows = entry.open()
        if not rows.shape[0]:
            return rows
        self._check(weights, rows.shape[0])
        return _WithColumn(rows, weights)


def _slow(entries: list[Entry]) -> Listing:
    """A listing that native code leaves alone."""
    return Listing([entry.key for entry in entries], Places.of([""] * len(entries)), entries)


class _WithColumn(Rows):
    """A column that is too short goes on with zeros."""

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
