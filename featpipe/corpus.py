"""Whole corpora from Python: `fp.run` and `pipe.read`."""

import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.common.arrays import namespace
from featpipe.errors import DataError, FeatpipeError, OptionError, OutputError
from featpipe.execution.program import HasProgram, Program, program_of
from featpipe.jobs.batch.scheduler import WAKING_SECONDS, Stopped
from featpipe.jobs.job import CONSUMER_GONE, Job
from featpipe.jobs.outcomes import FRAME_SECONDS
from featpipe.jobs.run_settings import Corpus, RunOptions, reader_settings, with_pipeline_settings
from featpipe.jobs.runner import compute
from featpipe.jobs.sink import Features, Sink
from featpipe.ragged import Ragged, offsets_of

T = TypeVar("T")


class Report(NamedTuple):
    """What `run` did: a count of the utterances that are written, and why each of the others was skipped."""

    done: int
    skipped: dict[str, str]


def run(source: Corpus, sink: str, pipeline: HasProgram, **flags: Any) -> Report:
    """Do what `featpipe run` does, with its flags as keywords. The pipeline gives the stages, the seed and the device.

    Where the command would exit with status 1 for skipped utterances, this raises DataError, having written the rest.
    """
    if not hasattr(pipeline, "fingerprint"):
        raise OptionError("run takes a Pipeline; make one of stages with fp.Pipeline([...])")
    program, skipped = program_of(pipeline), dict[str, str]()
    options = RunOptions(**with_pipeline_settings(program, flags))
    with Job(options) as job:
        job.on_skip = skipped.__setitem__
        options.run(job, program, source, sink)
    _check(job)
    return Report(job.num_done, skipped)


def read(
    program: Program, source: Corpus, batch_seconds: float, shard: tuple[int, int], flags: dict[str, Any]
) -> Iterator[tuple[list[str], Ragged]]:
    """See `Pipeline.read`. The arguments are checked now, and the work starts when a batch is first asked for."""
    if not (batch_seconds > 0 and np.shape(shard) == (2,) and 0 <= shard[0] < shard[1]):
        raise OptionError("batch_seconds must be above 0, and shard a rank from 0 and the number of ranks")
    options, backend = reader_settings(program, flags)
    task, sink = options.task(program, source)._replace(shards=shard[1], only_shard=shard[0]), _Handover()

    def produce() -> None:
        with Job(options) as job:
            job.on_skip, job.may_be_idle = lambda *_: None, True
            compute(job, task, sink)
        _check(job)

    parts = (part._replace(rows=program.shaped(part.rows)) for part in sink.taken_from(produce))
    return _in_one_process(_regrouped(parts, backend, batch_seconds))


def _in_one_process(batches: Iterator[T]) -> Iterator[T]:
    """A fork leaves the job's threads behind, so the child would wait for ever."""
    process = os.getpid()
    for batch in batches:
        yield batch
        if os.getpid() != process:
            raise OptionError("this pipe.read began before the process forked; call pipe.read in the child instead")


class _Handover(Sink):
    """Passes features, still on their device, from the threads of a job to the thread that reads them."""

    def __init__(self) -> None:
        self._closed = False
        self._queue: queue.Queue[Features | BaseException | None] = queue.Queue(2)

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> Features:
        if kept := features.problems and np.flatnonzero(features.kept()).tolist():
            rows = features.rows[backend.upload(features.kept().repeat(features.sizes))]
            features = Features(
                [features.keys[row] for row in kept], rows, features.sizes[kept], features.seconds[kept], {}
            )
        backend.wait()
        return features

    def write(self, shard: int, encoded: Features) -> int:
        if not encoded.problems:
            self._put(encoded)
        return 0

    def write_long(
        self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[NDArray[np.float32]]
    ) -> int:
        rows = backend.upload(np.concatenate([piece.copy() for piece in pieces] or [np.empty((0, 0), "f4")]))
        backend.wait()
        return self.write(shard, Features([key], rows, np.array([len(rows)]), np.array([seconds]), {}))

    def taken_from(self, produce: Callable[[], None]) -> Iterator[Features]:
        def serve() -> None:
            try:
                try:
                    produce()
                except Exception as error:
                    self._put(error)
                self._put(None)
            except Stopped:
                pass

        threading.Thread(target=serve, name="featpipe", daemon=True).start()
        try:
            while (item := self._queue.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self._closed = True

    def _put(self, item: Features | BaseException | None) -> None:
        while not self._closed:
            try:
                return self._queue.put(item, timeout=WAKING_SECONDS)
            except queue.Full:
                continue
        raise Stopped


def _regrouped(parts: Iterator[Features], backend: Backend, limit: float) -> Iterator[tuple[list[str], Ragged]]:
    """A job's batches depend on its threads' timing. These depend only on the utterances' lengths."""
    waiting: list[Features] = []
    held = 0.0  # Seconds of the batch that is not yet full
    try:
        for part in parts:
            seconds = (part.seconds if part.seconds.any() else part.sizes * FRAME_SECONDS).tolist()
            if waiting and held + seconds[0] > limit:
                yield from _batches(waiting, [], backend)
                waiting, held = [], 0.0
            before, starts = sum(len(x.keys) for x in waiting), []
            for row, length in enumerate(seconds):
                if row and held + length > limit:
                    starts.append(row)
                    held = 0.0
                held += length
            if starts:
                waiting.append(_between(part, 0, starts[-1]))
                yield from _batches(waiting, [before + start for start in starts[:-1]], backend)
                waiting, part = [], _between(part, starts[-1], len(seconds))
            waiting.append(part)
    except FeatpipeError:
        if waiting:  # The reader gets all that came before the error.
            yield from _batches(waiting, [], backend)
        raise
    if waiting:
        yield from _batches(waiting, [], backend)


def _between(part: Features, first: int, end: int) -> Features:
    offsets, span = offsets_of(part.sizes), slice(first, end)
    return Features(part.keys[span], part.rows[offsets[first] : offsets[end]], part.sizes[span], part.seconds[span], {})


def _batches(parts: list[Features], cuts: list[int], backend: Backend) -> Iterator[tuple[list[str], Ragged]]:
    """The parts, cut before these utterances. They are copied once, as every call to a GPU must win the GIL back."""
    keys = [key for part in parts for key in part.keys]
    offsets = offsets_of(np.concatenate([part.sizes for part in parts]))
    filled = [part.rows for part in parts if len(part.rows)] or [parts[0].rows]
    if len({rows.shape[1:] for rows in filled}) > 1:
        last = keys[cuts[0] - 1 if cuts else -1]
        raise DataError(f"the utterances from {keys[0]} to {last} differ in dimension, and cannot share a batch")
    with backend.active():
        data = namespace(filled[0]).concatenate(filled)
        backend.wait()  # The parts go back to the memory of other streams.
    for first, end in itertools.pairwise([0, *cuts, len(keys)]):
        yield keys[first:end], Ragged(data[offsets[first] : offsets[end]], offsets[first : end + 1] - offsets[first])


def _check(job: Job) -> None:
    if job.status == CONSUMER_GONE:
        raise OutputError("the reader of the output has gone, so the job was not finished")
    if job.complaint:
        raise DataError(job.complaint)
