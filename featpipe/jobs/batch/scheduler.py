"""Hands batches to threads, and records the finished rounds in input order."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from featpipe.io.files.commands import kill_all
from featpipe.jobs.batch.rounds import BatchResult, FinishedRound, JobBatch, Round

MAX_WAITING_ROUNDS = 64
SHUTDOWN_SECONDS = 2.0  # How long a failed job waits for its threads, which may be stuck on a pipe
WAKING_SECONDS = 0.05  # A signal that the system gives to another thread does not wake the main one.


class Stopped(BaseException):
    """The job has failed in another thread."""


class Stop:
    """Tells the threads of a job that one of them has failed."""

    is_set = False

    def set(self) -> None:
        self.is_set = True

    def check(self) -> None:
        if self.is_set:
            raise Stopped


class _OpenRound(NamedTuple):
    round: Round
    batches: int
    results: list[BatchResult]


class Scheduler:
    """Each thread enters `worker()`, and calls what that gives on its share of the batches."""

    def __init__(
        self,
        rounds: Iterator[tuple[Round, list[JobBatch]]],
        worker: Callable[[], contextlib.AbstractContextManager[Callable[[JobBatch], BatchResult]]],
        record: Callable[[FinishedRound], None],
        stop: Stop,
    ) -> None:
        self._rounds, self._worker, self._record, self._stop = rounds, worker, record, stop
        self._unrecorded: deque[_OpenRound] = deque()
        self._unstarted: deque[tuple[JobBatch, _OpenRound]] = deque()
        self._cutting, self._recording = threading.Lock(), threading.Lock()
        self._endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()  # One from each thread
        self._busy: set[int] = set()  # The threads that have a batch in hand
        self._started = self._most = 1
        self._input_error: Exception | None = None

    def run(self, threads: int) -> None:
        """Return when all is done, or raise the first error."""
        self._most = threads
        if threads == 1:
            self._work()
        else:
            self._supervise()
        if self._input_error:  # It comes after any error in the utterances before it.
            raise self._input_error

    def _supervise(self) -> None:
        """The caller's thread only waits, so that an error or a signal ends the job even if the others are blocked."""
        try:
            self._start_thread()
            ended = 0
            while ended < self._started:
                with contextlib.suppress(queue.Empty):
                    if error := self._endings.get(timeout=WAKING_SECONDS):
                        raise error
                    ended += 1
        except BaseException:
            self._stop.set()
            deadline = time.monotonic() + SHUTDOWN_SECONDS
            while self._busy and time.monotonic() < deadline:
                if threading.current_thread() is threading.main_thread():  # Else other jobs may have commands too.
                    kill_all()
                time.sleep(WAKING_SECONDS / 10)
            raise

    def _start_thread(self) -> None:
        threading.Thread(target=self._serve, name="featpipe", daemon=True).start()

    def _serve(self) -> None:
        ending = None
        try:
            self._work()
        except Stopped:
            pass
        except BaseException as error:
            self._stop.set()
            ending = error
        self._busy.discard(threading.get_ident())
        self._endings.put(ending)

    def _work(self) -> None:
        with self._worker() as work:
            while taken := self._next_batch():
                self._busy.add(threading.get_ident())
                batch, open_round = taken
                open_round.results.append(work(batch))
                self._record_finished()
                self._busy.discard(threading.get_ident())

    def _next_batch(self) -> tuple[JobBatch, _OpenRound] | None:
        while not self._stop.is_set:
            with contextlib.suppress(IndexError):  # Without the lock: once threads queue for one, they keep queueing.
                return self._unstarted.popleft()
            with self._cutting:
                if not self._unstarted and not self._cut_round():
                    break
            self._record_finished()  # A round whose utterances are all skipped has no batch.
        return None

    def _cut_round(self) -> bool:
        try:
            round_, batches = next(self._rounds)
        except StopIteration:
            return False
        except Exception as error:
            self._input_error = error
            return False
        self._unrecorded.append(open_round := _OpenRound(round_, len(batches), []))
        self._unstarted.extend((batch, open_round) for batch in batches)
        for _ in range(min(len(batches), self._most - self._started)):  # A small job starts few threads.
            self._started += 1
            self._start_thread()
        return True

    def _record_finished(self) -> None:
        """A thread that finds another at this goes on with its work, unless many rounds are waiting."""
        while self._has_finished() and self._recording.acquire(blocking=len(self._unrecorded) > MAX_WAITING_ROUNDS):
            try:
                while self._has_finished():
                    self._stop.check()
                    oldest = self._unrecorded.popleft()
                    self._record(oldest.round.finished(oldest.results))
            except BaseException:
                self._stop.set()  # At once, since a journal must have no gap.
                raise
            finally:
                self._recording.release()

    def _has_finished(self) -> bool:
        try:
            oldest = self._unrecorded[0]
        except IndexError:
            return False
        return len(oldest.results) == oldest.batches
