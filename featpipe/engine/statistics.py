"""Kaldi's CMVN statistics, float64 of (2, dim + 1): of each utterance, and their sums.

Their bits do not depend on batches or pieces. Call these within `backend.active()`.
"""

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import get_backend
from featpipe.backends.base import Backend, whole_chunks
from featpipe.backends.reference.statistics import Statistics
from featpipe.backends.reference.weighted_statistics import WeightedStatistics
from featpipe.common.arrays import Array, namespace
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.errors import DataError

Stats = NDArray[np.float64]


def measure(
    backend: Backend, rows: Array, sizes: NDArray[np.int64], weights: Array | None = None, start: Stats | None = None
) -> tuple[Stats, NDArray[np.bool_]]:
    """The statistics of each packed utterance, added to `start`, and which were not finite. Both are on the host.

    With `weights`, float32 for each row, a frame counts that many times.
    """
    if weights is not None and not backend.on_host:  # Weights come from a file, so they are on the host anyway.
        backend, rows = get_backend("cpu"), backend.download(rows)
    shape = len(sizes), 2, rows.shape[1] + 1
    stats = backend.zeros(shape, np.float64) if start is None else backend.upload(start.copy())
    chunks = whole_chunks(backend, backend.upload(rows), sizes)
    chunks.utterance_params = None if weights is None else backend.upload(weights)
    if rows.size:
        backend.kernel(Statistics() if weights is None else WeightedStatistics())(chunks, stats)
    return backend.download(stats), backend.download(chunks.flags) != 0


class Measurement:
    """`measure` for one utterance that comes in pieces of any size. A NaN is a DataError."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._stats: Stats | None = None
        self._rest: Array | None = None  # The kernel sums blocks of rows, so an unfinished block waits here.

    def add(self, rows: Array, weights: Array | None = None) -> None:
        if weights is None:
            rows = rows if self._rest is None else namespace(rows).concatenate([self._rest, rows])
            whole = len(rows) - len(rows) % Statistics().block
            rows, self._rest = rows[:whole], rows[whole:].copy()
        self._add(rows, weights)

    def result(self) -> Stats | None:
        """None if there were no frames."""
        if self._rest is not None:
            self._add(self._rest, None)
            self._rest = None
        return None if self._stats is None else self._stats[0]

    def _add(self, rows: Array, weights: Array | None) -> None:
        if len(rows):
            self._stats, failed = measure(self._backend, rows, np.array([len(rows)]), weights, self._stats)
            if failed[0]:
                raise DataError(NOT_FINITE_REASON)


class Totals:
    """The statistics of a speaker or a corpus. Utterances are added one by one in the order given."""

    def __init__(self) -> None:
        self.total: Stats | None = None

    def add(self, stats: Stats) -> None:
        """`stats` has a matrix for each utterance. Another dimension than before is a DataError."""
        if not len(stats):
            return
        if self.total is not None and self.total.shape != stats.shape[1:]:
            dim, before = stats.shape[2] - 1, self.total.shape[1] - 1
            raise DataError(f"it has dimension {dim}, but the utterances before it have {before}")
        if self.total is not None and len(stats) == 1:
            self.total = self.total + stats[0]
        else:  # NumPy sums pairwise only along the last axis; along the first it adds row after row.
            self.total = np.add.reduce(np.concatenate([stats] if self.total is None else [self.total[None], stats]))
