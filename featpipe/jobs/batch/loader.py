"""Reads a batch: natively, many utterances in a call, or else by the slow path, one at a time.

Reading happens on the host. Only `Staged.upload` and `Packed.divided` use the device, and the worker calls those.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.common.arrays import Array
from featpipe.engine.step import Signal
from featpipe.errors import DataError
from featpipe.io.listing import Listing
from featpipe.io.rows import FLOAT, ArrayRows, Rows
from featpipe.jobs.outcomes import LeftOut
from featpipe.jobs.task import Task
from featpipe.ragged import offsets_of


class Packed(NamedTuple):
    """Consecutive utterances of a batch, from its row `first` on."""

    first: int
    signal: Signal
    data: Array
    sizes: NDArray[np.int64]

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.sizes))

    def divided(self, backend: Backend) -> "list[Part]":
        """The same work in smaller parts, on the host."""
        first, signal, data, sizes = self._replace(data=backend.download(self.data))
        if len(sizes) == 1:
            return [Long(first, signal, ArrayRows(data))]
        half = len(sizes) // 2
        cut = int(sizes[:half].sum())
        return [Packed(first, signal, data[:cut], sizes[:half]), Packed(first + half, signal, data[cut:], sizes[half:])]


class Staged(NamedTuple):
    """Utterances whose bytes native code has read. On a GPU they may be still to decode.

    `upload` gives them all on the device or, if native code has declined any, the parts to take one by one.
    """

    first: int
    upload: "Callable[[], Packed | Iterator[Part]]"


class Long(NamedTuple):
    """An utterance that no batch holds."""

    first: int
    signal: Signal
    rows: Rows


class Unread(NamedTuple):
    """An utterance that cannot be read, or that is not wanted."""

    first: int
    error: DataError


Part: TypeAlias = Staged | Packed | Long | Unread


class PartLoader:
    """Each thread has its own. A part has about `capacity` bytes at most, and is valid until the next is taken."""

    def __init__(self, task: Task, backend: Backend, capacity: int) -> None:
        self._task, self._backend, self.capacity = task, backend, capacity
        self.most_utterances: int | None = None  # How many a batch should have, if decoding them takes long
        self.weight = 1.0  # What a byte of the latest part counts for, in sizing batches

    def next_parts(self, listing: Listing, start: int) -> Iterator[Part]:
        """The parts of one or more utterances from the row `start` on, in order."""
        task, rest = self._task, listing[start:] if start else listing
        has_commands = task.kind == "audio" and _has_commands(rest)
        is_raw = task.audio and task.audio.raw
        if is_raw or task.kind not in ("audio", "matrix") or not (rest.contents or any(rest.files) or has_commands):
            yield from self._slowly(listing, range(start, len(listing)))
            return
        upload = (self._commands if has_commands else self._native).read(rest)
        if task.kind == "audio":
            self.most_utterances, self.weight = self._native.most_utterances, self._native.weight
        yield Staged(start, lambda: self._uploaded(listing, start, upload()))

    @functools.cached_property
    def _commands(self) -> Any:
        from featpipe.io.recipes.loader import CommandLoader

        assert self._task.audio
        return CommandLoader(self._native, self._backend, self._task.audio, self._task.min_duration)

    @functools.cached_property
    def _native(self) -> Any:
        """A command imports only the one that it uses."""
        task = self._task
        if task.kind == "matrix":
            from featpipe.io.matrices.loader import MatrixLoader

            return MatrixLoader(self._backend, max_values=self.capacity // 4)
        from featpipe.io.audio.loader import AudioLoader

        return AudioLoader(
            self._backend, max_samples=self.capacity // 2, min_seconds=task.min_duration, options=task.audio
        )

    def _uploaded(self, listing: Listing, start: int, loaded: Any) -> Packed | Iterator[Part]:
        signal = Signal(loaded.data.shape[1]) if self._task.kind == "matrix" else Signal(rate=loaded.rate)
        whole = Packed(start, signal, loaded.data, loaded.sizes)
        if not loaded.declined.any():
            return whole
        return self._around_declined(listing, whole._replace(data=self._backend.download(whole.data)), loaded.declined)

    def _around_declined(self, listing: Listing, whole: Packed, declined: NDArray[np.bool_]) -> Iterator[Part]:
        start, offsets = whole.first, offsets_of(whole.sizes).tolist()
        edges = [0, *(np.flatnonzero(declined[1:] != declined[:-1]) + 1).tolist(), len(declined)]
        for first, end in itertools.pairwise(edges):
            if declined[first]:
                yield from self._slowly(listing, range(start + first, start + end))
            else:
                data = whole.data[offsets[first] : offsets[end]]
                yield Packed(start + first, whole.signal, data, whole.sizes[first:end])

    def _slowly(self, listing: Listing, span: range) -> Iterator[Part]:
        """Neighbours with one signal and one type are read into one array, and go on together."""
        kind, room, used, sizes = (Signal(), FLOAT), np.empty(0), 0, list[int]()

        def flush(end: int) -> Iterator[Packed]:
            nonlocal used
            if sizes:
                yield Packed(end - len(sizes), kind[0], room[:used], np.array(sizes, np.int64))
            used = 0
            sizes.clear()

        for row in span:
            entry = listing.entry(row)
            try:
                with entry.open() as whole:
                    rows, size, signal, dtype = self._checked(entry.key, whole)
                    count = self.capacity // (dtype.itemsize * max(1, signal.dim))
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
                yield Unread(row, error)
            finally:
                entry.content = None  # It may hold an open file, or all that a pipe gave.
        yield from flush(span.stop)

    def _checked(self, key: str, rows: Rows) -> tuple[Rows, int, Signal, np.dtype[Any]]:
        """The rows to read, with their count, signal and type."""
        task, (size, columns) = self._task, rows.shape
        if not rows.rate:
            return (rows, size, Signal(columns), FLOAT) if size and columns else (rows, 0, Signal(), FLOAT)
        from featpipe.io.audio.checks import checked_mono

        assert task.audio
        rows = checked_mono(rows, key, task.audio, as_kaldi=task.as_kaldi)  # First, since a cut-off file is short too.
        if (seconds := size / rows.rate) < task.min_duration:
            raise LeftOut(f"it lasts {seconds:g} s, and --min-duration is {task.min_duration:g}")
        return rows, size, Signal(rate=rows.rate), rows.dtype if rows.dtype == np.int16 else FLOAT


def _has_commands(listing: Listing) -> bool:
    return (
        listing.allows_commands and not all(listing.files) and any(x and x[-1] == "|" for x in listing.locations or ())
    )
