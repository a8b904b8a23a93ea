"""One pass over a rank's steps: it keeps the workers ahead, and hands their results over as padded batches."""

import contextlib
import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import Origin
from featpipe.common.cupy_loader import load_cupy
from featpipe.errors import DataError
from featpipe.execution.program import Program
from featpipe.jobs.batch.batching import MAX_UTTERANCES, Sizing
from featpipe.ragged import offsets_of
from featpipe.training.fetching import Fetched, ReadAhead
from featpipe.training.sampler import Plan, Rows
from featpipe.training.workers import Computed, Setup, SizedRows, Worker, Workers

SECOND_BYTES = 32_000  # Of 16-bit audio at 16 kHz, and of 80-dimensional features too
MOST_CAPACITY = 256 << 20  # The engine takes a step of more bytes in several parts.
MOST_SPARES = 100  # How many utterances are tried for a batch of only bad ones


@dataclasses.dataclass(slots=True)
class Batch:
    """The arrays are the caller's to keep. All but `speeds` and `starts` are on the pipeline's device."""

    keys: list[str]
    features: Any  # (count, frames, dim) with zeros for padding; (count, samples) if the pipeline ends in audio
    lengths: Any
    fields: dict[str, list[Any]]
    speeds: Any  # The factor that `speed` drew, or 1
    starts: Any  # Where `crop` began, in seconds, or 0
    audio: Any = None  # With audio=True: (count, samples), with a full scale of 1
    audio_lengths: Any = None

    def __len__(self) -> int:
        return len(self.keys)


class RankSchedule(NamedTuple):
    """One rank's part of a plan."""

    rows: Rows  # One step's after another
    sizes: NDArray[np.int64]  # Of each step, as are the next two
    seconds: NDArray[np.float64]
    repeats: NDArray[np.bool_]
    spares: Rows  # The rows that may stand in for a batch of only bad utterances

    @classmethod
    def of(cls, plan: Plan, rank: int, seconds: NDArray[np.float64], spares: Rows) -> Self:
        rows, sizes = plan.of_rank(rank)
        return cls(rows, sizes, np.add.reduceat(seconds[rows], offsets_of(sizes)[:-1]), plan.repeats[rank], spares)

    @property
    def steps(self) -> int:
        return len(self.sizes)

    def after(self, steps: int) -> Self:
        rows = self.rows[self.sizes[:steps].sum() :]
        return type(self)(rows, self.sizes[steps:], self.seconds[steps:], self.repeats[steps:], self.spares)


class Delivery(NamedTuple):
    """One step's batch, and what the loader has to report of it."""

    batch: Batch
    problems: list[DataError]
    is_repeat: bool


def batches(
    setup: Setup, schedule: RankSchedule, fields: Mapping[str, str], origin: Origin
) -> Generator[Delivery, None, None]:
    """`fields` has the index's name for each. Closing the generator ends its threads and frees their memory."""
    if not schedule.steps:
        return
    backend, sizing = setup.executor.backend, _sizing(setup, schedule)
    with contextlib.ExitStack() as stack:
        stack.callback(backend.release_memory)
        handover = stack.enter_context(contextlib.closing(_BatchMaker(setup.executor.program, origin, fields)))
        blocks = stack.enter_context(contextlib.closing(ReadAhead(setup.fetcher, setup.index, schedule.rows)))
        workers = stack.enter_context(contextlib.closing(Workers(setup, sizing)))
        waiting: deque[Future[list[Computed]]] = deque()
        ready: deque[Computed] = deque()
        stack.callback(waiting.clear)
        stack.callback(ready.clear)
        tasks = (
            functools.partial(_computed, schedule.rows[span], blocks.take(span), sizes, schedule.spares)
            for span, sizes in _calls(schedule, sizing.target / SECOND_BYTES)
        )
        for is_repeat in schedule.repeats.tolist():
            if not ready:
                waiting.extend(map(workers.submit, itertools.islice(tasks, setup.threads + 2 - len(waiting))))
                ready.extend(waiting.popleft().result())
            yield handover.delivery(ready.popleft(), is_repeat)


def _sizing(setup: Setup, schedule: RankSchedule) -> Sizing:
    """With room for the steps of a call as floats, so that they are computed in one part."""
    sizing = Sizing(setup.threads, on_gpu=not setup.executor.backend.on_host, is_heavy=True)
    seconds = max(sizing.target / SECOND_BYTES + schedule.seconds.max() / 2, schedule.seconds.max())
    second_bytes = max(SECOND_BYTES, 2.5 * setup.task.sample_rate)  # The engine allows an array of twice the capacity.
    sizing.capacity = max(sizing.capacity, min(int(seconds * second_bytes), MOST_CAPACITY))
    if setup.executor.keeps_audio:  # It cannot be kept of an utterance that is taken in pieces.
        sizing.capacity = max(sizing.capacity, 4 * int(setup.index.sizes[schedule.rows].max()))
    return sizing


def _calls(schedule: RankSchedule, aim: float) -> Iterator[tuple[slice, list[int]]]:
    """The positions and the sizes of the steps that a worker computes together.

    Their seconds come as near to `aim` as they can. The first step comes alone, and so soon.
    """
    start, sizes, total = 0, list[int](), 0.0
    for step in range(schedule.steps):
        size, seconds = int(schedule.sizes[step]), float(schedule.seconds[step])
        if sizes and (step == 1 or total + seconds / 2 > aim or sum(sizes) + size > MAX_UTTERANCES):
            yield slice(start, start := start + sum(sizes)), sizes
            sizes, total = [], 0.0
        sizes.append(size)
        total += seconds
    yield slice(start, start + sum(sizes)), sizes


def _computed(
    rows: Rows, fetched: list[Fetched | None], sizes: list[int], spares: Rows, worker: Worker
) -> list[Computed]:
    steps, firsts = worker.compute(rows, fetched, sizes), rows[offsets_of(sizes)[:-1]].tolist()
    steps = [x if x.records else _filled(x, row, spares, worker) for x, row in zip(steps, firsts, strict=True)]
    # On the host, padding is a copy that the caller's thread should not have to make.
    return [step.padded() if isinstance(step.arrays[0].rows, np.ndarray) else step for step in steps]


def _filled(empty: Computed, row: int, spares: Rows, worker: Worker) -> Computed:
    """A rank that missed a step would hang the others. The spares are far apart, since bad files lie together."""
    tries = min(len(spares), MOST_SPARES)
    for number in range(1, tries + 1):
        spare = worker.compute_alone(int(spares[(row + number * len(spares) // tries) % len(spares)]))
        if spare.records:
            return spare._replace(problems=empty.problems, is_spare=True)
    raise DataError(f"none of {tries} utterances from all over the corpus can be used, such as {empty.problems[0]}")


class _BatchMaker:
    """Makes batches in the caller's thread, and so on the caller's stream and from the caller's allocator.

    No later work can then overwrite a batch. But the workers' arrays must stay until that stream has copied them.
    """

    def __init__(self, program: Program, origin: Origin, fields: Mapping[str, str]) -> None:
        self._program, self._origin, self._fields = program, origin, fields
        self._in_use: deque[tuple[Any, list[SizedRows]]] = deque()  # With the event after which they are free

    def delivery(self, computed: Computed, is_repeat: bool) -> Delivery:
        origin, records = self._origin, computed.records
        with origin.ordered():
            if origin.gpu is not None:
                packed, computed = computed.arrays, computed.padded()
                self._hold(packed)
            features, lengths, *audio = (origin.wrap(array) for pair in computed.arrays for array in pair)
        speeds, starts = map(origin._replace(gpu=None).wrap, (computed.speeds, computed.starts))
        fields = {name: [x.fields.get(stored) for x in records] for name, stored in self._fields.items()}
        batch = Batch([x.key for x in records], self._program.shaped(features), lengths, fields, speeds, starts, *audio)
        return Delivery(batch, computed.problems, is_repeat or computed.is_spare)

    def close(self) -> None:
        while self._in_use:
            self._in_use.popleft()[0].synchronize()

    def _hold(self, arrays: list[SizedRows]) -> None:
        cuda = load_cupy().cuda
        while self._in_use and self._in_use[0][0].done:
            self._in_use.popleft()
        self._in_use.append((cuda.get_current_stream().record(cuda.Event(disable_timing=True)), arrays))
