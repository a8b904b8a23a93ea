"""What the threads of a job share."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from featpipe.engine.speakers import Speakers
from featpipe.io.files.commands import kill_all
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.feed import Feed
from featpipe.jobs.routes import Routes
from featpipe.jobs.sizing import Sizing
from featpipe.jobs.task import Task
from featpipe.jobs.work import Group, Round, Stopped

MAX_WAITING_ROUNDS = 64


class Shop:
    """`writers` are by shard. Each of `recorders` is given every finished round, in input order."""

    def __init__(
        self,
        task: Task,
        routes: Routes,
        writers: Mapping[int, TableWriter],
        recorders: Sequence[Callable[[Round], None]],
        speakers: Speakers,
        threads: int,
    ) -> None:
        self.task, self.routes, self.writers = task, routes, writers
        self.permissive = task.lenient or parse_rspecifier(task.source).permissive  # Unreadable ones are only skipped.
        self.speakers, self.threads = speakers, threads
        self.sizing = Sizing(threads, on_gpu=not routes.backend.on_host)
        self.stopped = False
        self._recorders = recorders
        self._rounds: deque[Round] = deque()
        self._lock = threading.Lock()

    def groups(self, feed: Feed) -> Iterator[list[Group]]:
        for whole, groups in feed.rounds():
            for group in groups:
                group.turn = self.speakers.reserve(utterance.speaker for utterance in group.utterances)
                whole.turns.append(group.turn)
            self._rounds.append(whole)
            yield groups

    def stop(self) -> None:
        self.stopped = True
        if threading.current_thread() is threading.main_thread():  # Else the process may have other jobs' commands.
            kill_all()

    def check(self) -> None:
        if self.stopped:
            raise Stopped

    def finish(self) -> None:
        """Record the rounds that are complete. A thread that finds another at it goes on, unless many are waiting."""
        while self._is_complete() and self._lock.acquire(blocking=len(self._rounds) > MAX_WAITING_ROUNDS):
            try:
                while self._is_complete():
                    self.check()
                    whole = self._rounds.popleft()
                    for record in self._recorders:
                        record(whole)
            except BaseException:
                self.stopped = True  # A journal must have no gap.
                raise
            finally:
                self._lock.release()

    def _is_complete(self) -> bool:
        try:
            return not self._rounds[0].unfinished
        except IndexError:
            return False
