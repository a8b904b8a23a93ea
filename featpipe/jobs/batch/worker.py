"""One thread's part in a job: it loads, computes, encodes and writes whole batches."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import TOO_LOUD, Backend, Lanes
from featpipe.common import messages
from featpipe.common.arrays import Array
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.errors import DataError, OptionError
from featpipe.io.rows import FLOAT, spooled
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.jobs.batch.batching import Batch, Sizing
from featpipe.jobs.batch.loader import Loader, Long, Packed, Unusable
from featpipe.jobs.batch.scheduler import Scheduler
from featpipe.jobs.sink import Features, Sink
from featpipe.jobs.task import Task

if TYPE_CHECKING:
    from featpipe.execution.executor import Executor

NO_FRAMES = "it yields no frames"


class Unreadable(DataError):
    """The fault is in reading a long utterance, not in computing it."""


class Shared(NamedTuple):
    """What all the threads of a job use."""

    task: Task
    backend: Backend
    executor: "Executor | None"  # None if matrices are only copied
    sink: Sink
    sizing: Sizing
    scheduler: Scheduler
    lanes: Lanes


def work(shared: Shared, batches: Iterable[Batch]) -> None:
    backend = shared.backend
    with backend.active(), backend.own_stream():
        loader = Loader(shared.task, backend, shared.lanes, shared.sizing)
        for batch in batches:
            try:
                with shared.lanes.batch(batch.number):
                    BatchWork(shared, batch).run(loader)
            except BaseException:
                shared.scheduler.stopped = True  # Before any thread that waits for this batch goes on
                raise
            finally:
                if batch.speaker_turn:
                    batch.speaker_turn.close()
                batch.written.set()


class BatchWork:
    """A batch usually loads as one part. Up to a buffer's worth of results waits until it may write."""

    def __init__(self, shared: Shared, batch: Batch) -> None:
        self._task, self._backend, self._executor, self._sink, self._sizing, self._scheduler, self._lanes = shared
        self._batch, self._outcomes = batch, batch.round.outcomes
        self._waiting: list[tuple[slice, Any]] = []
        self._waiting_bytes = 0
        self._is_due = False  # Whether what waits must be written before the next part

    def run(self, loader: Loader) -> None:
        batch = self._batch
        for part in loader.parts(batch.listing):
            self._do(part)
            del part  # Its memory is the lane's.
            if self._is_due:
                self._write()
        if batch.speaker_turn:
            batch.speaker_turn.close()
        self._write()
        if self._task.resume:
            batch.round.ends[batch.shard] = self._sink.flush(batch.shard)
            batch.round.states += [batch.speaker_turn.saved()] if batch.speaker_turn else []

    def _do(self, part: Packed | Long | Unusable) -> None:
        self._scheduler.check()
        try:
            if isinstance(part, Unusable):
                self._unusable(*part)
            elif isinstance(part, Long):
                self._long(part)
            elif not self._try_packed(part):
                for half in part.divided(self._backend):
                    self._do(half)
                    if self._is_due:
                        self._write(keeps_lane=True)  # The whole is still on the device.
        except OptionError as error:
            raise OptionError(self._located(part.first, error)) from None

    def _try_packed(self, part: Packed) -> bool:
        """False if it has to be divided: it is too large, or one of its utterances raises an error."""
        self._lanes.take()
        rows, is_last = self._batch.rows[part.span], part.span.stop == len(self._batch.rows)
        if (nbytes := max(part.data.nbytes, len(part.data) * self._row_bytes(part))) > 2 * self._sizing.capacity:
            return False
        seconds = self._outcomes.seconds[rows] = part.sizes / (part.signal.rate or np.inf)
        writes_now = is_last or self._may_write() or self._waiting_bytes > self._sizing.capacity
        with self._attempt(nbytes) as failures:
            features = Features(self._batch.listing.keys[part.span], part.data, part.sizes, seconds, {})
            features = self._computed(part, features, is_last)
            self._note_frames_and_stats(features, rows)
            self._waiting.append((part.span, self._sink.encode(self._backend, features, must_copy=not writes_now)))
        if failures:
            if len(rows) > 1 or isinstance(failures[0], MemoryError):
                return False
            self._fail(part.first, failures[0])
            return True
        self._sizing.observe(nbytes, len(rows))
        self._waiting_bytes += features.rows.nbytes
        for row, reason in features.problems.items():
            self._fail(part.first + row, reason)
        self._is_due = writes_now and not is_last
        return True

    def _computed(self, part: Packed, features: Features, is_last: bool) -> Features:
        if self._executor is None or not any(part.signal):
            return features
        batch, span = self._batch, part.span
        speakers, params = batch.listing.speakers and batch.listing.speakers[span], self._params(span)
        facts = {"keys": features.keys, "speakers": speakers, "params": params, "turn": batch.speaker_turn}
        result = self._executor.run(part.data, part.sizes, part.signal, ends_turn=is_last, **facts)
        for row in np.flatnonzero(result.failed).tolist():
            features.problems[row] = result.reason(row)
        for row in np.flatnonzero(result.flags == TOO_LOUD).tolist():
            text = f"the float samples of {features.keys[row]} go far past the range from -1 to 1"
            messages.warn(text, topic="float samples out of range")
        return features._replace(rows=result.data, sizes=result.sizes)

    def _note_frames_and_stats(self, features: Features, rows: NDArray[np.int64]) -> None:
        self._outcomes.frames[rows] = features.sizes
        if self._task.skip_empty:
            features.fail(features.sizes == 0, NO_FRAMES)
        if self._task.stats and len(features.rows):
            from featpipe.engine.statistics import measure

            stats, failed = measure(self._backend, features.rows, features.sizes)
            self._outcomes.stats.update(zip(rows.tolist(), stats, strict=True))
            features.fail(failed, NOT_FINITE_REASON)

    def _long(self, part: Long) -> None:
        batch, row = self._batch, int(self._batch.rows[part.first])
        self._lanes.leave()  # Its pieces are small, and take the thread's own stream.
        self._sizing.observe(self._sizing.capacity, 1)
        seconds = self._outcomes.seconds[row] = part.rows.shape[0] / (part.signal.rate or np.inf)
        while True:
            with self._attempt(2 * self._sizing.piece) as failures:
                pieces = self._output_pieces(part, row)
                if not self._may_write():  # Threads compute side by side even though they write in turn.
                    pieces = spooled(pieces).pieces()
                    if batch.speaker_turn and part.first == len(batch.rows) - 1:
                        batch.speaker_turn.release()
                self._write()
                key = batch.listing.keys[part.first]
                self._outcomes.offsets[row] = self._sink.write_long(self._backend, batch.shard, key, seconds, pieces)
            if not failures:
                return None
            if isinstance(error := failures[0], DataError):
                return self._unusable(part.first, error, is_unreadable=isinstance(error, Unreadable))

    def _output_pieces(self, part: Long, row: int) -> Iterator[Array]:
        """On the host. No piece is empty, and each is valid until the next is taken."""
        from featpipe.engine.statistics import Measurement

        backend, batch, listing, at = self._backend, self._batch, self._batch.listing, part.first
        pieces: Iterable[Array] = self._input_pieces(part)
        if self._executor:
            speaker, params = listing.speakers[at] if listing.speakers else None, self._params(slice(at, at + 1))
            facts = {"key": listing.keys[at], "speaker": speaker, "params": params, "turn": batch.speaker_turn}
            pieces = self._executor.run_long(map(backend.upload, pieces), part.signal, **facts)
        measurement, frames = Measurement(backend) if self._task.stats else None, 0
        for piece in filter(len, pieces):
            frames += len(piece)
            if measurement:
                measurement.add(backend.upload(piece))
            yield backend.download(piece)
        self._outcomes.frames[row] = frames
        if measurement and (stats := measurement.result()) is not None:
            self._outcomes.stats[row] = stats
        if not frames and self._task.skip_empty:
            raise DataError(NO_FRAMES)

    def _input_pieces(self, part: Long) -> Iterator[Array]:
        size, dtype = part.rows.shape[0], part.rows.dtype if part.rows.dtype == np.int16 else FLOAT
        row_bytes = max(self._row_bytes(part), dtype.itemsize * max(1, part.signal.dim))
        buffer = np.empty((int(self._sizing.piece / row_bytes) + 1, *part.signal.row_shape), dtype)
        for start in range(0, size, len(buffer)):
            self._scheduler.check()
            try:
                part.rows.read_into(piece := buffer[: size - start], start)
            except DataError as error:
                raise Unreadable(error) from None
            yield piece

    def _params(self, span: slice) -> Any:
        return None if self._batch.params is None else self._batch.params[span]

    def _row_bytes(self, part: Packed | Long) -> float:
        """Of the widest array on the way, for each row of input."""
        params = self._params(slice(part.first, part.first + 1))
        return self._executor.row_bytes(part.signal, params) if self._executor and any(part.signal) else 0

    @contextlib.contextmanager
    def _attempt(self, nbytes: float) -> Iterator[list[Exception]]:
        """Catches bad data and a lack of memory into the list, and leaves things so that the work can be redone."""
        failures: list[Exception] = []
        if self._batch.speaker_turn:
            self._batch.speaker_turn.begin_call()
        try:
            yield failures
        except (DataError, MemoryError) as error:
            failures.append(error.with_traceback(None))  # The traceback holds the arrays.
            if self._batch.speaker_turn:
                self._batch.speaker_turn.undo()
        if failures and isinstance(failures[0], MemoryError):
            self._backend.release_memory()
            self._sizing.shrink(nbytes)

    def _unusable(self, row: int, reason: object, is_unreadable: bool) -> None:
        self._scheduler.check()  # A command that failed may have been ended by this job.
        if is_unreadable and not (self._task.skip_unreadable or parse_rspecifier(self._task.source).permissive):
            self._write()  # So the first such utterance is the one reported, and a pipe gets all before it.
            raise DataError(self._located(row, reason))
        self._fail(row, reason)

    def _fail(self, row: int, reason: object) -> None:
        self._outcomes.problems[int(self._batch.rows[row])] = self._located(row, reason)

    def _located(self, row: int, reason: object) -> str:
        """The reason, after the place in the input and the key, as a reader's own errors have them."""
        entry = self._batch.listing.entry(row)
        place = entry.where.rpartition(" line ")[0] or entry.where
        return str(reason) if str(reason).startswith(place) else f"{entry.where}, {entry.key}: {reason}"

    def _may_write(self) -> bool:
        return self._batch.write_after is None or self._batch.write_after.is_set()

    def _write(self, *, keeps_lane: bool = False) -> None:
        batch, self._is_due = self._batch, False
        if keeps_lane:
            self._backend.wait()
        else:
            self._lanes.leave()
        if batch.write_after:
            batch.write_after.wait()
        self._scheduler.check()
        for span, encoded in self._waiting:
            self._outcomes.offsets[batch.rows[span]] = self._sink.write(batch.shard, encoded)
        self._waiting, self._waiting_bytes = [], 0
