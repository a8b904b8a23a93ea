"""Hands batches to threads, and records the finished rounds in input order."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from featpipe.io.files.commands import kill_all
from featpipe.jobs.batch.batching import Batch, Round

MAX_WAITING_ROUNDS = 64
SHUTDOWN_SECONDS = 2.0  # How long a failed job waits for its threads, which may be stuck on a pipe
WAKING_SECONDS = 0.05  # A signal that the system gives to another thread does not wake the main one.


class Stopped(BaseException):
    """The job has failed in another thread."""


class Scheduler:
    """Each thread calls `work` on its share of the batches, and has done a batch when it asks for the next."""

    def __init__(self, rounds: Iterator[tuple[Round, list[Batch]]], recorders: list[Callable[[Round], None]]) -> None:
        self.stopped = False
        self._rounds, self._recorders = rounds, recorders
        self._unrecorded: deque[Round] = deque()
        self._unstarted: deque[Batch] = deque()
        self._cutting, self._recording = threading.Lock(), threading.Lock()
        self._endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()  # One from each thread
        self._busy: set[int] = set()  # The threads that have a batch in hand
        self._started = self._most = 1
        self._input_error: Exception | None = None

    def run(self, work: Callable[[Iterator[Batch]], None], threads: int) -> None:
        """Return when all is done, or raise the first error."""
        self._work, self._most = work, threads
        if threads == 1:
            work(self._batches_for_this_thread())
        else:
            self._supervise()
        if self._input_error:  # It comes after any error in the utterances before it.
            raise self._input_error

    def check(self) -> None:
        if self.stopped:
            raise Stopped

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
            self.stopped, deadline = True, time.monotonic() + SHUTDOWN_SECONDS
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
            self._work(self._batches_for_this_thread())
        except Stopped:
            pass
        except BaseException as error:
            self.stopped, ending = True, error
        self._busy.discard(threading.get_ident())
        self._endings.put(ending)

    def _batches_for_this_thread(self) -> Iterator[Batch]:
        while batch := self._next_batch():
            self._busy.add(threading.get_ident())
            yield batch
            batch.round.unfinished.remove(batch)
            self._record_finished()
            self._busy.discard(threading.get_ident())

    def _next_batch(self) -> Batch | None:
        while not self.stopped:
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
        self._unrecorded.append(round_)
        self._unstarted.extend(batches)
        for _ in range(min(len(batches), self._most - self._started)):  # A small job starts few threads.
            self._started += 1
            self._start_thread()
        return True

    def _record_finished(self) -> None:
        """A thread that finds another at this goes on with its work, unless many rounds are waiting."""
        while self._has_finished() and self._recording.acquire(blocking=len(self._unrecorded) > MAX_WAITING_ROUNDS):
            try:
                while self._has_finished():
                    self.check()
                    round_ = self._unrecorded.popleft()
                    for record in self._recorders:
                        record(round_)
            except BaseException:
                self.stopped = True  # At once, since a journal must have no gap.
                raise
            finally:
                self._recording.release()

    def _has_finished(self) -> bool:
        try:
            return not self._unrecorded[0].unfinished
        except IndexError:
            return False
