"""Read a group's utterances straight into one buffer, as batches."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.engine.step import Signal
from featpipe.errors import DataError, FeatpipeError, OptionError
from featpipe.io.rows import ArrayRows, PartRows, Rows
from featpipe.io.wav_batch import read_plain_wavs
from featpipe.jobs.channels import channel_problem
from featpipe.jobs.routes import BatchKind, Route, Routes
from featpipe.jobs.sizing import Sizing
from featpipe.jobs.task import Task
from featpipe.jobs.work import Utterance


class Packed(NamedTuple):
    route: Route
    utterances: list[Utterance]
    sizes: NDArray[np.int64]
    data: NDArray[Any]
    is_last: bool  # Of its group

    def divided(self) -> "list[Packed | Long]":
        """The same work in smaller parts."""
        route, utterances, sizes, data, is_last = self
        if len(utterances) == 1:
            return [Long(route, utterances[0], ArrayRows(data), is_last)]
        half = len(utterances) // 2
        rows = sizes[:half].sum()
        return [
            Packed(route, utterances[:half], sizes[:half], data[:rows], False),
            Packed(route, utterances[half:], sizes[half:], data[rows:], is_last),
        ]


class Long(NamedTuple):
    """An utterance that no batch holds."""

    route: Route
    utterance: Utterance
    rows: Rows
    is_last: bool


def view(buffer: NDArray[np.uint8], rows: int, signal: Signal, dtype: Any) -> NDArray[Any]:
    return np.ndarray((rows, *signal.row_shape), dtype, buffer)


class Packer:
    """One thread's reader. `unreadable` is told of each utterance that cannot be read, and may raise."""

    def __init__(self, task: Task, routes: Routes, sizing: Sizing, buffer: NDArray[np.uint8]) -> None:
        self._task, self._routes, self._sizing, self._buffer = task, routes, sizing, buffer
        self._rate = routes.pipeline.sample_rate if routes.pipeline else 0
        self._route: Route | None = None
        self._room: NDArray[Any] = self._buffer  # The buffer as rows of the route's kind
        self._taken: list[Utterance] = []
        self._sizes: list[int] = []
        self._rows = 0

    def batches(
        self, utterances: list[Utterance], unreadable: Callable[[Utterance, DataError], None]
    ) -> Iterator[Packed | Long]:
        """Each is valid until the next is taken."""
        wanted = [utterance for utterance in utterances if utterance.problem is None]
        if self._route:
            self._choose(self._route.kind)  # The capacity may have shrunk.
        for utterance in wanted[self._take_plain_wavs(wanted) :]:
            try:
                with utterance.entry.open() as rows:
                    yield from self._take(utterance, rows, utterance is wanted[-1])
            except DataError as error:
                yield from self._flush(is_last=False)
                unreadable(utterance, error)
            utterance.entry = None
        yield from self._flush(is_last=True)

    def _take_plain_wavs(self, utterances: list[Utterance]) -> int:
        """A short cut for the first few, in one call without the GIL. Return how many it took."""
        if not self._rate or self._task.channel > 0 or self._task.min_duration or not utterances:
            return 0
        names = [utterance.location for utterance in utterances]
        if not names[0] or utterances[0].own:
            return 0
        try:
            self._choose(BatchKind(Signal(rate=self._rate), np.int16, ()))
        except FeatpipeError:
            return 0
        self._sizes = read_plain_wavs(names, self._rate, self._room)
        self._taken, self._rows = utterances[: len(self._sizes)], sum(self._sizes)
        for utterance, size in zip(self._taken, self._sizes, strict=True):
            utterance.seconds = size / self._rate
        return len(self._taken)

    def _take(self, utterance: Utterance, rows: Rows, is_last: bool) -> Iterator[Packed | Long]:
        size, columns = rows.shape
        variants = tuple(params.variant for params in utterance.own)
        if self._rate:
            utterance.seconds = size / rows.rate
            if problem := self._audio_problem(utterance, columns):
                return utterance.fail(problem)
            if columns > 1:
                channel = max(0, self._task.channel)
                rows = PartRows(rows, 0, size, slice(channel, channel + 1))
            dim, dtype = 0, np.int16 if rows.dtype == np.int16 else np.float32
        else:
            size, dim, dtype = (size, columns, np.float32) if size and columns else (0, 0, np.float32)
        fields = (dim, rows.rate), dtype, variants  # Of a BatchKind, which takes longer to make than to compare
        if self._route is None or fields != self._route.kind or self._rows + size > len(self._room):
            yield from self._flush(is_last=False)
            try:
                self._choose(BatchKind(Signal(dim, rows.rate), dtype, variants))
            except DataError as error:
                return utterance.fail(error)
            except OptionError as error:
                raise OptionError(utterance.located(error)) from None
        assert self._route
        if size > len(self._room):
            self._sizing.observe(self._sizing.capacity, 1)
            yield Long(self._route, utterance, rows, is_last)
            return
        rows.read_into(self._room[self._rows : self._rows + size], 0)
        self._taken.append(utterance)
        self._sizes.append(size)
        self._rows += size

    def _audio_problem(self, utterance: Utterance, channels: int) -> str | None:
        task = self._task
        if utterance.seconds < task.min_duration:
            return f"it lasts {utterance.seconds:g} s, and --min-duration is {task.min_duration:g}"
        return channel_problem(utterance.key, channels, task.channel)

    def _choose(self, kind: BatchKind) -> None:
        if self._route is None or kind != self._route.kind:
            self._route = self._routes.find(kind)
        rows = math.floor(self._sizing.capacity / self._route.row_bytes)
        self._room = view(self._buffer, rows, kind.signal, kind.dtype)

    def _flush(self, *, is_last: bool) -> Iterator[Packed]:
        taken, sizes, rows = self._taken, self._sizes, self._rows
        self._taken, self._sizes, self._rows = [], [], 0
        if taken:
            assert self._route
            self._sizing.observe(int(rows * self._route.row_bytes), len(taken))
            yield Packed(self._route, taken, np.array(sizes, np.int64), self._room[:rows], is_last)
