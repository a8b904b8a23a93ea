"""A few streams that a job's many threads take turns on."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from featpipe.backends.base import Lanes
from featpipe.backends.cuda import driver


class CudaLanes(Lanes):
    """CuPy keeps memory by stream, so the lanes bound it, however many threads read and write.

    A free lane goes to the oldest batch that waits. A batch may wait for an older one while it has a lane, so the last
    lane is kept for the oldest unfinished batch, which waits for none.
    """

    def __init__(self, streams: Sequence[Any], prepare: Callable[[], None]) -> None:
        """`prepare` is called in each lane, when it is first taken."""
        self._prepare, self._prepared = prepare, set[int]()
        *self._free, self._reserved = streams
        self._oldest, self._finished = 0, set[int]()
        self._waiting: dict[int, threading.Lock] = {}  # By batch. The lock is released when it has been given a lane.
        self._given: dict[int, Any] = {}
        self._lock, self._thread = threading.Lock(), threading.local()

    @contextlib.contextmanager
    def batch(self, number: int) -> Iterator[None]:
        self._thread.number = number
        try:
            yield
        finally:
            try:
                self.leave()
            finally:
                with self._lock:
                    self._finished.add(number)
                    while self._oldest in self._finished:
                        self._finished.remove(self._oldest)
                        self._oldest += 1
                    self._share_out()

    def take(self) -> None:
        if (number := self._thread.number) not in self._given:
            (ready := threading.Lock()).acquire()
            with self._lock:
                self._waiting[number] = ready
                self._share_out()
            ready.acquire()
            (stream := self._given[number]).__enter__()
            if stream.ptr not in self._prepared:
                self._prepared.add(stream.ptr)
                self._prepare()

    def leave(self) -> None:
        if (stream := self._given.get(self._thread.number)) is None:
            return
        try:
            stream.__exit__(None, None, None)
            driver.wait(stream)  # The batch may go on in another lane.
        finally:
            with self._lock:
                del self._given[self._thread.number]
                if stream is not self._reserved:
                    self._free.append(stream)
                self._share_out()

    def _share_out(self) -> None:
        for number in sorted(self._waiting):
            if not self._free and number != self._oldest:
                return
            self._given[number] = self._reserved if number == self._oldest else self._free.pop()
            self._waiting.pop(number).release()
