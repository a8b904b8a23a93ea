"""The threads that compute a rank's batches ahead of the caller, each as a worker of the job engine."""

import contextlib
import dataclasses
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.backends.padding import padded
from featpipe.common.arrays import Array, namespace
from featpipe.errors import DataError, DeviceError
from featpipe.execution.executor import Executor
from featpipe.execution.program import Drawn, Program
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.formats.segments import SPAN_SAMPLES
from featpipe.io.listing import Listing
from featpipe.jobs.batch.batching import Sizing
from featpipe.jobs.batch.rounds import BatchResult, JobBatch
from featpipe.jobs.batch.scheduler import SHUTDOWN_SECONDS, Stop
from featpipe.jobs.batch.worker import Shared, worker
from featpipe.jobs.sink import Features, Sink
from featpipe.jobs.task import Task
from featpipe.ragged import offsets_of
from featpipe.training.fetching import Fetched, Fetcher, claim
from featpipe.training.index import Index, Record
from featpipe.training.sampler import Rows

LEAST_SPARED_SECONDS = 0.25  # A span that is nearly as long as its file is taken for the whole file.


@dataclasses.dataclass(frozen=True)
class Setup:
    """What the workers of one pass over an epoch share."""

    task: Task
    executor: Executor
    index: Index
    fetcher: Fetcher
    speaker_of: Mapping[str, str] | None
    threads: int


class SizedRows(NamedTuple):
    rows: Array  # On the device
    sizes: NDArray[np.int64]


class Computed(NamedTuple):
    """One step's utterances, less those that have problems."""

    records: list[Record]
    arrays: list[SizedRows]  # The features, and perhaps the audio; none if no utterance is left
    speeds: NDArray[np.float64]
    starts: NDArray[np.float64]
    problems: list[DataError]
    is_spare: bool = False  # Whether its one utterance stands in for those with problems

    def padded(self) -> "Computed":
        """With a padded batch and its lengths in place of each packed array."""
        arrays = [SizedRows(*padded(rows, offsets_of(sizes), int(sizes.max()))) for rows, sizes in self.arrays]
        return self._replace(arrays=arrays)


class Worker:
    """Each thread has one. It computes several steps in one call, since a call has a fixed cost in Python."""

    def __init__(self, setup: Setup, run: Callable[[Listing], BatchResult], sink: "_Keeping") -> None:
        self._setup, self._run, self._sink = setup, run, sink
        self._program, self._backend = setup.executor.program, setup.executor.backend
        self._crops = any(stage.name == "crop" for stage in self._program.audio_stages)

    def compute(self, rows: Rows, fetched: Sequence[Fetched | None], sizes: Sequence[int]) -> list[Computed]:
        """`sizes` divides the rows into steps."""
        index, fetcher = self._setup.index, self._setup.fetcher
        records = index.records(rows)
        utterances = [claim(own) if own else fetcher.utterance(x) for x, own in zip(records, fetched, strict=True)]
        return self._computed(rows, records, utterances, sizes)

    def compute_alone(self, row: int) -> Computed:
        """For an utterance that was not planned, and whose block is therefore read now."""
        index, fetcher, rows = self._setup.index, self._setup.fetcher, np.array([row], np.uint32)
        records = index.records(rows)
        utterances = fetcher.block(records) if index.nbytes[row] else [fetcher.utterance(records[0])]
        return self._computed(rows, records, utterances, [1])[0]

    def _computed(
        self, rows: Rows, records: list[Record], utterances: list[Utterance], sizes: Sequence[int]
    ) -> list[Computed]:
        spared = self._cut_to_crops(rows, records, utterances)
        problems = self._run_all(rows, records, utterances)
        parts, self._sink.parts = self._sink.parts, []
        found = {key: (number, row) for number, part in enumerate(parts) for row, key in enumerate(part.keys)}
        _, speeds, starts = self._drawn(rows, self._sizes_read(rows, records, parts) if self._crops else None)
        steps = []
        for start, end in itertools.pairwise(offsets_of(sizes).tolist()):
            good = [at for at in range(start, end) if records[at].key not in problems]
            own = [records[at] for at in good]
            bad = [problems[record.key] for record in records[start:end] if record.key in problems]
            arrays = _gathered(parts, [found[record.key] for record in own], own) if own else []
            steps.append(Computed(own, arrays, speeds[good], (starts + spared)[good], bad))
        self._backend.wait()  # Gathering may have copied.
        return steps

    def _drawn(self, rows: Rows, sizes: NDArray[np.int64] | None = None) -> Drawn:
        return drawn(self._program, self._setup.index, rows, self._setup.executor.epoch, sizes)

    def _sizes_read(self, rows: Rows, records: list[Record], parts: list[Features]) -> NDArray[np.int64]:
        """The sizes that were really decoded. A crop's start follows them, and the index may have only an estimate."""
        index, seconds = self._setup.index, dict[str, float]()
        for part in parts:
            seconds.update(() if part.input_seconds is None else zip(part.keys, part.input_seconds, strict=True))
        sizes = np.rint([seconds.get(record.key, -1) for record in records] * index.rates[rows])
        return np.where(sizes >= 0, sizes.astype(np.int64), index.sizes[rows])

    def _cut_to_crops(self, rows: Rows, records: list[Record], utterances: list[Utterance]) -> NDArray[np.float64]:
        """If the first stage crops, read only what it would keep. Returns the seconds that are passed over."""
        index, stages, spared = self._setup.index, self._program.stages, np.zeros(len(rows))
        if not stages or stages[0].name != "crop":
            return spared
        crop: Any = stages[0]
        sizes, rates = index.sizes[rows], index.rates[rows].tolist()
        starts = self._drawn(rows).starts.tolist()
        for at, (record, size, rate) in enumerate(zip(records, sizes.tolist(), rates, strict=True)):
            if record.first >= 0 and size > crop.size(rate) + LEAST_SPARED_SECONDS * rate:
                first, channel = record.first + round(starts[at] * rate), int(record.span[2]) if record.span else -1
                utterances[at].span, spared[at] = (first, first + crop.size(rate), channel, SPAN_SAMPLES), starts[at]
        return spared

    def _run_all(self, rows: Rows, records: list[Record], utterances: list[Utterance]) -> dict[str, DataError]:
        """Takes them to the sink, and returns the problems by key."""
        setup, problems = self._setup, dict[str, DataError]()
        has_speakers = setup.speaker_of is not None or bool(setup.task.reading.speaker_field)
        speakers = {x.key: x.speaker if setup.speaker_of is None else setup.speaker_of.get(x.key) for x in records}
        # Native code reads one rate in a call, and either files or memory.
        alike: dict[tuple[int, bool], list[Utterance]] = {}
        for utterance, rate in zip(utterances, setup.index.rates[rows].tolist(), strict=True):
            if has_speakers and speakers[utterance.key] is None:
                problems[utterance.key] = DataError("it has no speaker", where=utterance.where, key=utterance.key)
            else:
                alike.setdefault((rate, utterance.contents is None), []).append(utterance)
        for members in alike.values():
            listing = setup.fetcher.listing(members)
            listing.speakers = [speakers[key] for key in listing.keys] if has_speakers else None
            problems |= {listing.keys[row]: error for row, error in self._run(listing).problems.items()}
        return problems


def drawn(program: Program, index: Index, rows: Rows, epoch: int, sizes: NDArray[np.int64] | None = None) -> Drawn:
    """What the audio stages make of these rows. Those at a rate that the stages refuse keep their lengths."""
    rates, sizes = index.rates[rows], index.sizes[rows] if sizes is None else sizes
    result = Drawn(sizes / rates, np.ones(len(rows)), np.zeros(len(rows)))
    distinct = np.unique(rates).tolist() if program.audio_stages else []
    for rate in distinct:
        own = rates == rate if distinct[1:] else slice(None)
        seeds = program.seeds_of_hashes(index.hashes[rows[own]], epoch)
        with contextlib.suppress(DataError):
            for column, values in zip(result, program.drawn(seeds, sizes[own], rate), strict=True):
                column[own] = values
    return result


def _gathered(parts: list[Features], found_at: list[tuple[int, int]], records: list[Record]) -> list[SizedRows]:
    """The arrays of the utterances that are at these rows of these parts. Neighbours in one part need no copy."""
    runs: list[list[int]] = []  # The part, the first row and the end
    for number, row in found_at:
        if runs and runs[-1][::2] == [number, row]:
            runs[-1][2] += 1
        else:
            runs.append([number, row, row + 1])
    pieces = [[_between(*packed, first, end) for packed in _arrays_of(parts[number])] for number, first, end in runs]
    if len(pieces) == 1:
        return pieces[0]
    if len({features.rows.shape[1:] for features, *_ in pieces}) > 1:
        raise DataError(f"{records[0].key} and others of its batch differ in dimension, and cannot be padded together")
    concatenate = namespace(pieces[0][0].rows).concatenate
    return [
        SizedRows(concatenate([x.rows for x in column]), np.concatenate([x.sizes for x in column]))
        for column in zip(*pieces, strict=True)
    ]


def _arrays_of(part: Features) -> list[tuple[Array, NDArray[np.int64]]]:
    return [(part.rows, part.sizes), *([part.audio] if part.audio else [])]


def _between(rows: Array, sizes: NDArray[np.int64], first: int, end: int) -> SizedRows:
    start = int(sizes[:first].sum())
    return SizedRows(rows[start : start + int(sizes[first:end].sum())], sizes[first:end])


class _Keeping(Sink):
    """Keeps features where they were computed."""

    needs_seconds = False

    def __init__(self, executor: Executor) -> None:
        self.parts: list[Features] = []
        self._needs_audio = executor.keeps_audio

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> None:
        self.parts.append(features)

    def write_long(
        self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[NDArray[np.float32]]
    ) -> int:
        if self._needs_audio:
            raise DeviceError(f"there is no memory for the audio of {key}; leave such out with max_seconds, or crop")
        rows = backend.upload(np.concatenate([piece.copy() for piece in pieces]))
        backend.wait()
        self.parts.append(Features([key], rows, np.array([len(rows)]), np.array([seconds]), {}))
        return 0


class Workers:
    """Threads that each have a `Worker`. A thread pool cannot keep a context open in each of its threads."""

    def __init__(self, setup: Setup, sizing: Sizing) -> None:
        self._setup, self._sizing, self._stop, self._numbers = setup, sizing, Stop(), itertools.count()
        self._lanes, self._looking_up = setup.executor.backend.lanes(sizing.capacity), threading.Lock()
        self._tasks: queue.SimpleQueue[tuple[Callable[[Worker], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name="featpipe", daemon=True) for _ in range(setup.threads)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Callable[[Worker], Any]) -> Future[Any]:
        self._tasks.put((task, future := Future[Any]()))
        return future

    def close(self) -> None:
        self._stop.set()
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():  # The garbage collector may close it in any thread.
                thread.join(SHUTDOWN_SECONDS)

    def _serve(self) -> None:
        setup, sink = self._setup, _Keeping(self._setup.executor)
        # One failure must not stop earlier steps, which the caller is still to get, so each thread has its own `Stop`.
        shared = Shared(setup.task, setup.executor.backend, setup.executor, sink, self._sizing, self._lanes, Stop())
        with contextlib.ExitStack() as stack:
            own: Worker | None = None
            while item := self._tasks.get():
                task, future = item
                try:
                    self._stop.check()
                    own = own or Worker(setup, functools.partial(self._run, stack.enter_context(worker(shared))), sink)
                    future.set_result(task(own))
                except BaseException as error:
                    future.set_exception(error)
                del item, task, future  # A result must not outlive its use while this thread waits.

    def _run(self, work: Callable[[JobBatch], BatchResult], listing: Listing) -> BatchResult:
        with self._looking_up:
            params = self._setup.executor.program.look_up(listing.keys, listing.speakers)
        batch = JobBatch(
            number=next(self._numbers),
            rows=np.arange(len(listing)),
            listing=listing,
            shard=0,
            params=params,
            speaker_turn=None,
            write_after=None,
            written=threading.Event(),
        )
        return work(batch)
