"""One thread's part in a job: it loads, computes, encodes and writes whole batches.

Nothing else takes a GPU's lanes, or undoes and closes the turns of speakers.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from featpipe.backends.base import Backend, Lanes
from featpipe.common.arrays import Array
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.errors import DataError, OptionError
from featpipe.io.corpora.source import Unlisted
from featpipe.io.rows import FLOAT, spooled
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.jobs.batch.batching import Sizing
from featpipe.jobs.batch.loader import Long, Packed, Part, PartLoader, Staged, Unread
from featpipe.jobs.batch.rounds import BatchResult, JobBatch
from featpipe.jobs.batch.scheduler import Stop
from featpipe.jobs.outcomes import LeftOut
from featpipe.jobs.sink import Features, Sink
from featpipe.jobs.task import Task

if TYPE_CHECKING:
    from featpipe.execution.executor import Executor

NO_FRAMES = "it yields no frames"


class Shared(NamedTuple):
    """What all the threads of a job use."""

    task: Task
    backend: Backend
    executor: "Executor | None"  # None if matrices are only copied
    sink: Sink
    sizing: Sizing
    lanes: Lanes
    stop: Stop


@contextlib.contextmanager
def worker(shared: Shared) -> Iterator[Callable[[JobBatch], BatchResult]]:
    """Prepares this thread, and gives the function that does a batch in it."""
    loader_for = functools.lru_cache(1)(functools.partial(PartLoader, shared.task, shared.backend))

    def work(batch: JobBatch) -> BatchResult:
        try:
            with shared.lanes.batch(batch.number):
                return BatchWork(shared, batch, loader_for).run()
        except BaseException:
            shared.stop.set()  # Before any thread that waits for this batch goes on
            raise
        finally:
            if batch.speaker_turn:
                batch.speaker_turn.close()
            batch.written.set()

    with shared.backend.active(), shared.backend.own_stream():
        yield work


class BatchWork:
    """A batch usually loads as one part. Up to a buffer's worth of results waits until it may write."""

    def __init__(self, shared: Shared, batch: JobBatch, loader_for: Callable[[int], PartLoader]) -> None:
        """`loader_for` gives this thread's loader for a capacity, which falls when the device is short of memory."""
        self._task, self._backend, self._executor, self._sink, self._sizing, self._lanes, self._stop = shared
        self._batch, self._loader_for, self._turn, self._count = batch, loader_for, batch.speaker_turn, len(batch.rows)
        self._result = BatchResult(
            number=batch.number,
            rows=batch.rows,
            shard=batch.shard,
            problems={},
            seconds=np.zeros(self._count),
            frames=np.zeros(self._count, np.int64),
            offsets=np.zeros(self._count, np.int64),
            stats={},
        )
        self._write_after = batch.write_after if self._sink.writes_in_order else None
        self._next_row = 0  # The first that is neither computed nor skipped
        self._waiting: list[tuple[slice, Any]] = []
        self._waiting_bytes = 0
        self._is_due = False  # Whether what waits must be written before the next part

    def run(self) -> BatchResult:
        while self._next_row < self._count:
            self._loader = self._loader_for(self._sizing.capacity)
            for part in self._loader.next_parts(self._batch.listing, self._next_row):
                self._do(part)
        if self._turn:
            self._turn.close()
        self._write()
        if not self._task.resume:
            return self._result
        states = self._turn.saved() if self._turn else b""
        return self._result._replace(archive_size=self._sink.flush(self._batch.shard), speaker_states=states)

    def _do(self, part: Part) -> None:
        self._stop.check()
        remaining: Iterable[Part] = ()
        try:
            if isinstance(part, Unread):
                self._unread(part.first, part.error)
            elif isinstance(part, Long):
                self._long(part)
            else:
                self._lanes.take()
                remaining = self._on_device(part)
                self._lanes.leave()
        except OptionError as error:
            raise OptionError(self._located(part.first, error)) from None
        if self._is_due:
            self._write()
        for smaller in remaining:
            self._do(smaller)

    def _on_device(self, part: Staged | Packed) -> Iterable[Part]:
        """Computes and encodes the part, or else returns smaller ones, which lie on the host.

        No array on the device outlives this call, so the next batch in the lane can use the same memory.
        """
        found = None
        with contextlib.suppress(MemoryError):
            found = part.upload() if isinstance(part, Staged) else part._replace(data=self._backend.upload(part.data))
        if found is None:  # What was staged is read again, by a loader of the smaller capacity.
            self._shrink(self._loader.capacity)
            return () if isinstance(part, Staged) else part.divided(self._backend)
        if not isinstance(found, Packed):
            return found
        if not self._try_packed(found):
            return found.divided(self._backend)
        self._next_row = found.span.stop
        return ()

    def _try_packed(self, part: Packed) -> bool:
        """False if it has to be divided: it is too large, or one of its utterances raises an error."""
        span, is_last = part.span, part.span.stop == self._count
        nbytes = part.data.nbytes * self._loader.weight
        if self._executor and any(part.signal):
            nbytes = max(nbytes, self._executor.batch_bytes(part.sizes, part.signal, self._params(span)))
        if nbytes > 2 * self._sizing.capacity:
            return False
        writes_now = is_last or self._may_write() or self._waiting_bytes > self._sizing.capacity
        with self._attempt(nbytes) as failures:
            features = self._computed(part, is_last)
            self._note(features, span)
            self._waiting.append((span, self._sink.encode(self._backend, features, must_copy=not writes_now)))
        if failures:
            if len(part.sizes) > 1 or isinstance(failures[0], MemoryError):
                return False
            self._skip(part.first, failures[0])
            return True
        self._sizing.observe(nbytes, len(part.sizes), self._loader.most_utterances)
        self._waiting_bytes += features.rows.nbytes
        for row, reason in features.problems.items():
            self._skip(part.first + row, reason)
        self._is_due = writes_now and not is_last
        return True

    def _computed(self, part: Packed, is_last: bool) -> Features:
        listing, span = self._batch.listing, part.span
        keys, seconds = listing.keys[span], part.sizes / (part.signal.rate or np.inf)
        if self._executor is None or not any(part.signal):
            return Features(keys, part.data, part.sizes, seconds, {}, input_seconds=seconds)
        seeds = self._executor.seeds(keys)
        result = self._executor.run(
            part.data,
            part.sizes,
            part.signal,
            keys=keys,
            speakers=listing.speakers and listing.speakers[span],
            params=self._params(span),
            turn=self._turn,
            ends_turn=is_last,
            seeds=seeds,
        )
        if self._turn and is_last:
            self._turn.release()
        problems = {row: result.reason(row) for row in np.flatnonzero(result.failed).tolist()}
        after = self._executor.seconds(part.sizes, part.signal, seeds) if self._sink.needs_seconds else seconds
        return Features(keys, result.data, result.sizes, after, problems, input_seconds=seconds, audio=result.audio)

    def _note(self, features: Features, span: slice) -> None:
        self._result.seconds[span], self._result.frames[span] = features.seconds, features.sizes
        if self._task.skip_empty:
            features.fail(features.sizes == 0, NO_FRAMES)
        if self._task.stats and len(features.rows):
            from featpipe.engine.statistics import measure

            stats, failed = measure(self._backend, features.rows, features.sizes)
            self._result.stats.update(enumerate(stats, span.start))
            features.fail(failed, NOT_FINITE_REASON)

    def _long(self, part: Long) -> None:
        """It needs no lane: its pieces are small, and use the thread's own stream."""
        batch, row, key = self._batch, part.first, self._batch.listing.keys[part.first]
        self._next_row = row + 1
        self._sizing.observe(self._sizing.capacity, 1)
        while True:
            with self._attempt(2 * self._sizing.piece) as failures:
                seconds = self._result.seconds[row] = self._long_seconds(part)
                pieces = self._output_pieces(part)
                if not self._may_write():  # Threads compute side by side even though they write in turn.
                    pieces = spooled(pieces).pieces()
                    if self._turn and row == self._count - 1:
                        self._turn.release()
                self._write()
                self._result.offsets[row] = self._sink.write_long(self._backend, batch.shard, key, seconds, pieces)
            if not failures:
                return None
            if isinstance(error := failures[0], _ReadFailed):
                return self._unread(row, error.original)
            if isinstance(error, DataError):
                return self._skip(row, error)

    def _long_seconds(self, part: Long) -> float:
        sizes, keys = np.array([part.rows.shape[0]]), [self._batch.listing.keys[part.first]]
        if self._executor is None:
            return sizes[0] / (part.signal.rate or np.inf)
        return self._executor.seconds(sizes, part.signal, self._executor.seeds(keys))[0]

    def _output_pieces(self, part: Long) -> Iterator[Array]:
        """On the host. No piece is empty, and each is valid until the next is taken."""
        from featpipe.engine.statistics import Measurement

        backend, listing, row = self._backend, self._batch.listing, part.first
        pieces: Iterable[Array] = self._input_pieces(part)
        if self._executor:
            pieces = self._executor.run_long(
                map(backend.upload, pieces),
                part.signal,
                key=listing.keys[row],
                speaker=listing.speakers[row] if listing.speakers else None,
                params=self._params(slice(row, row + 1)),
                turn=self._turn,
            )
        measurement, frames = Measurement(backend) if self._task.stats else None, 0
        for piece in filter(len, pieces):
            frames += len(piece)
            if measurement:
                measurement.add(backend.upload(piece))
            yield backend.download(piece)
        self._result.frames[row] = frames
        if measurement and (stats := measurement.result()) is not None:
            self._result.stats[row] = stats
        if not frames and self._task.skip_empty:
            raise DataError(NO_FRAMES)

    def _input_pieces(self, part: Long) -> Iterator[Array]:
        size, dtype = part.rows.shape[0], part.rows.dtype if part.rows.dtype == np.int16 else FLOAT
        row_bytes = max(self._row_bytes(part), dtype.itemsize * max(1, part.signal.dim))
        buffer = np.empty((int(self._sizing.piece / row_bytes) + 1, *part.signal.row_shape), dtype)
        for start in range(0, size, len(buffer)):
            self._stop.check()
            try:
                part.rows.read_into(piece := buffer[: size - start], start)
            except DataError as error:
                raise _ReadFailed(error) from None
            yield piece

    def _params(self, span: slice) -> Any:
        return None if self._batch.params is None else self._batch.params[span]

    def _row_bytes(self, part: Long) -> float:
        """Of the widest array on the way, for each row of input."""
        params = self._params(slice(part.first, part.first + 1))
        return self._executor.row_bytes(part.signal, params) if self._executor and any(part.signal) else 0

    @contextlib.contextmanager
    def _attempt(self, nbytes: float) -> Iterator[list[Exception]]:
        """Catches bad data and a lack of memory into the list, and leaves things so that the work can be redone."""
        failures: list[Exception] = []
        if self._turn:
            self._turn.begin_call()
        try:
            yield failures
        except (DataError, MemoryError) as error:
            failures.append(error.with_traceback(None))  # The traceback holds the arrays.
            if self._turn and not _is_unvoiced(error):
                self._turn.undo()
        if failures and isinstance(failures[0], MemoryError):
            self._shrink(nbytes)

    def _shrink(self, failed_bytes: float) -> None:
        self._backend.release_memory()
        self._sizing.shrink(failed_bytes)

    def _unread(self, row: int, error: DataError) -> None:
        self._stop.check()  # A command that failed may have been ended by this job.
        self._next_row = row + 1
        if not (self._task.skip_unreadable or _is_readable(error) or parse_rspecifier(self._task.source).permissive):
            if self._batch.write_after:  # So the first such utterance is the one reported.
                self._batch.write_after.wait()
            self._write()  # A pipe gets all that came before it.
            raise self._located(row, error)
        self._skip(row, error)

    def _skip(self, row: int, reason: object) -> None:
        self._result.problems[row] = self._located(row, reason)

    def _located(self, row: int, reason: object) -> DataError:
        return self._batch.listing.entry(row).located(reason if isinstance(reason, DataError) else DataError(reason))

    def _may_write(self) -> bool:
        return self._write_after is None or self._write_after.is_set()

    def _write(self) -> None:
        batch, self._is_due = self._batch, False
        if self._write_after:
            self._write_after.wait()
        self._stop.check()
        batch.listing.check_unchanged()
        for span, encoded in self._waiting:
            self._result.offsets[span] = self._sink.write(batch.shard, encoded)
        self._waiting, self._waiting_bytes = [], 0


class _ReadFailed(DataError):
    """The fault is in reading a long utterance, not in computing it."""

    def __init__(self, original: DataError) -> None:
        super().__init__(original.cause)
        self.original = original


def _is_unvoiced(error: Exception) -> bool:
    """A long utterance with no voiced frame still counts for its speaker, as one within a batch does."""
    from featpipe.execution.executor import NothingVoiced

    return isinstance(error, NothingVoiced)


def _is_readable(error: DataError) -> bool:
    """Whether even a Kaldi tool goes on after it."""
    from featpipe.io.audio.recording import UnusableAudio

    return isinstance(error, (LeftOut, Unlisted, UnusableAudio))
