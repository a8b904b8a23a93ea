"""A signal asks a live job to stop reading, and to finish its work on what it has read."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any, Self, TypeVar

from featpipe.jobs.signals import Signalled, take_over

GRACE_SECONDS = 0.2  # Reading goes on this long after a signal, to get the last audio that a stopping recorder writes.

T = TypeVar("T")


class _ReadingStopped(BaseException):
    """Raised by the alarm, to interrupt a read that is waiting."""


class SignalStop:
    """Within the block, a signal ends `until_stopped`; after the block it has its usual effect.

    A further signal, once the grace is over, abandons the job, which may be waiting for a consumer that is stuck.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._reading = self._grace_over = self._abandoned = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        take_over(self._on_signal, self._earlier)
        return self

    def __exit__(self, *_: object) -> None:
        if self.signal:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self.signal:
            signal.raise_signal(self.signal)

    def until_stopped(self, items: Iterator[T]) -> Iterator[T]:
        """A signal interrupts only the wait for an item, never the work on one."""
        with contextlib.suppress(StopIteration, _ReadingStopped):
            while True:
                try:
                    self._reading = True
                    if self._grace_over:
                        return
                    item = next(items)
                finally:
                    self._reading = False
                yield item

    def _on_signal(self, number: int, _frame: object) -> None:
        if not self.signal:
            self.signal = number
            self._earlier[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._on_alarm)
            signal.setitimer(signal.ITIMER_REAL, GRACE_SECONDS)
        elif self._grace_over and not self._abandoned:
            self._abandoned = True
            raise Signalled

    def _on_alarm(self, _number: int, _frame: object) -> None:
        self._grace_over = True
        if self._reading:
            raise _ReadingStopped
