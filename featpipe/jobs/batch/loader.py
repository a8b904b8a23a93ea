"""Reads a batch: natively, many utterances in a call, or else by the slow path, one at a time."""

import itertools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend, Lanes
from featpipe.common.arrays import Array
from featpipe.engine.step import Signal
from featpipe.errors import DataError
from featpipe.io.corpora.source import Listing, Unlisted
from featpipe.io.rows import FLOAT, ArrayRows, Rows
from featpipe.jobs.batch.batching import Sizing
from featpipe.jobs.task import Task
from featpipe.ragged import offsets_of


class Packed(NamedTuple):
    """Consecutive utterances of a batch, from its row `first` on."""

    first: int
    signal: Signal
    data: Array  # On the device
    sizes: NDArray[np.int64]

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.sizes))

    def divided(self, backend: Backend) -> "list[Packed | Long]":
        """The same work in smaller parts."""
        first, signal, data, sizes = self
        if len(sizes) == 1:
            return [Long(first, signal, ArrayRows(backend.download(data)))]
        half = len(sizes) // 2
        cut = int(sizes[:half].sum())
        return [Packed(first, signal, data[:cut], sizes[:half]), Packed(first + half, signal, data[cut:], sizes[half:])]


class Long(NamedTuple):
    """An utterance that no batch holds."""

    first: int
    signal: Signal
    rows: Rows


class Unusable(NamedTuple):
    first: int
    reason: object
    is_unreadable: bool = False  # That ends a Kaldi tool, which skips an utterance for other reasons.


class Loader:
    """Each thread has its own. Each part that it yields is valid until the next is taken."""

    def __init__(self, task: Task, backend: Backend, lanes: Lanes, sizing: Sizing) -> None:
        self._task, self._backend, self._lanes, self._sizing = task, backend, lanes, sizing
        self._native: Any = None
        self._capacity = 0

    def parts(self, listing: Listing) -> Iterator[Packed | Long | Unusable]:
        """In order, and none of more bytes than the sizing's capacity."""
        if self._sizing.capacity != self._capacity:
            self._capacity, self._native = self._sizing.capacity, None
        places, start = listing.places, 0
        is_raw = self._task.audio and self._task.audio.raw
        if is_raw or self._task.kind not in ("audio", "matrix") or not (places.contents or any(places.files)):
            yield from self._slowly(listing, range(len(listing)))
            return
        while start < len(listing):
            start += yield from self._next_parts(listing, start)

    def _next_parts(self, listing: Listing, start: int) -> Generator[Packed | Long | Unusable, None, int]:
        """Those of one native call, and then their count of utterances.

        The device's memory is bounded by its lanes, so this keeps none of it while the thread may be out of its lane.
        """
        signal, data, sizes, declined = self._natively(listing.places[start:] if start else listing.places)
        if not declined.any():
            held, data = [Packed(start, signal, data, sizes)], None
            yield held.pop()
            return len(sizes)
        data, offsets = self._backend.download(data), offsets_of(sizes).tolist()
        edges = [0, *(np.flatnonzero(declined[1:] != declined[:-1]) + 1).tolist(), len(sizes)]
        for first, end in itertools.pairwise(edges):
            if declined[first]:
                yield from self._slowly(listing, range(start + first, start + end))
            else:
                self._lanes.take()
                rows = data[offsets[first] : offsets[end]]
                yield Packed(start + first, signal, self._backend.upload(rows), sizes[first:end])
        return len(sizes)

    def _natively(self, places: Any) -> tuple[Signal, Array, NDArray[np.int64], NDArray[np.bool_]]:
        task = self._task
        if self._native is None:
            self._native = self._native_loader()
        loaded = self._native.load(places)
        if task.kind == "matrix":
            return Signal(loaded.data.shape[1]), loaded.data, loaded.sizes, loaded.declined
        self._sizing.most = self._native.most_places
        return Signal(rate=loaded.rate), loaded.data, loaded.sizes, loaded.declined

    def _native_loader(self) -> Any:
        """A command imports only the one that it uses."""
        task = self._task
        if task.kind == "matrix":
            from featpipe.io.matrices.loader import MatrixLoader

            return MatrixLoader(self._backend, max_values=self._capacity // 4, lanes=self._lanes)
        from featpipe.io.audio.loader import AudioLoader

        assert task.audio
        return AudioLoader.for_job(
            self._backend, task.audio, max_samples=self._capacity // 2, min_seconds=task.min_duration, lanes=self._lanes
        )

    def _slowly(self, listing: Listing, span: range) -> Iterator[Packed | Long | Unusable]:
        """Neighbours with one signal and one type are read into one array, and go on together."""
        kind, room, used, sizes = (Signal(), FLOAT), np.empty(0), 0, list[int]()

        def flush(end: int) -> Iterator[Packed]:
            nonlocal used
            if sizes:
                self._lanes.take()
                yield Packed(end - len(sizes), kind[0], self._backend.upload(room[:used]), np.array(sizes, np.int64))
            used = 0
            sizes.clear()

        for row in span:
            self._lanes.leave()
            entry = listing.entry(row)
            try:
                with entry.open() as whole:
                    if isinstance(found := self._checked(entry.key, whole), str):
                        yield from flush(row)
                        yield Unusable(row, found)
                        continue
                    rows, size, signal, dtype = found
                    count = self._capacity // (dtype.itemsize * max(1, signal.dim))
                    if (signal, dtype) != kind or used + size > count:
                        yield from flush(row)
                    if size > count:
                        yield Long(row, signal, rows)
                        continue
                    if not sizes:
                        kind, room = (signal, dtype), np.empty((count, *signal.row_shape), dtype)
                    if size:
                        rows.read_into(room[used : used + size], 0)
                    used += size
                    sizes.append(size)
            except DataError as error:
                yield from flush(row)
                yield Unusable(row, error, is_unreadable=not isinstance(error, Unlisted))
            finally:
                entry.content = None  # It may hold an open file, or all that a pipe gave.
        yield from flush(span.stop)

    def _checked(self, key: str, rows: Rows) -> tuple[Rows, int, Signal, np.dtype[Any]] | str:
        """The rows to read with their count, signal and type, or why the utterance is skipped."""
        task, (size, columns) = self._task, rows.shape
        if not rows.rate:
            return (rows, size, Signal(columns), FLOAT) if size and columns else (rows, 0, Signal(), FLOAT)
        from featpipe.io.audio.channels import usable_samples

        if size / rows.rate < task.min_duration:
            return f"it lasts {size / rows.rate:g} s, and --min-duration is {task.min_duration:g}"
        assert task.audio
        if isinstance(samples := usable_samples(key, rows, task.audio), str):
            return samples
        rows = samples
        return rows, size, Signal(rate=rows.rate), rows.dtype if rows.dtype == np.int16 else FLOAT
