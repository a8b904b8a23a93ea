"""The units of a job's work.

A round is a run of consecutive utterances, and is recorded when all of it is written. It is divided into groups, each
for one shard and one thread. A group waits only for groups that were made before it, so threads cannot deadlock.
"""

import dataclasses
import threading
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from featpipe.engine.speakers import Turn
    from featpipe.stages.base import UtteranceParams


class Stopped(BaseException):
    """The job has failed elsewhere."""


class Latch:
    """Opens once. It is a bare lock, because an Event costs ten times as much."""

    __slots__ = ("_lock", "is_open")

    def __init__(self) -> None:
        self._lock, self.is_open = threading.Lock(), False
        self._lock.acquire()

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._lock.release()

    def wait(self) -> None:
        if not self.is_open:
            with self._lock:
                pass


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Utterance:
    key: str
    entry: Any  # An Entry, until it is read: it may hold an open file, or all that a pipe gave
    where: str = ""  # The file and line of its entry
    location: str | None = None  # What an scp says of it
    index: int = 0  # Its place in the input
    shard: int = 0
    speaker: str | None = None
    own: "tuple[UtteranceParams, ...]" = ()
    problem: str | None = None  # Why it is skipped
    seconds: float = 0.0  # Of audio
    frames: int = 0  # Of output
    offset: int = 0  # In its archive, as an scp gives it
    stats: NDArray[np.float64] | None = None  # Of its output

    def located(self, reason: object) -> str:
        """`reason`, after the place in the input and the key, in the way that a reader's own errors have them."""
        place = f"{self.where}, {self.key}: "
        return str(reason) if str(reason).startswith(self.where) else f"{place}{reason}"

    def fail(self, reason: object) -> None:
        self.problem = self.located(reason)


class Round:
    def __init__(self, utterances: list[Utterance]) -> None:
        self.utterances = utterances
        self.unfinished: set[Group] = set()
        self.ends: dict[int, int] = {}  # Where it left the archives that it wrote to, by shard
        self.speakers: dict[Any, NDArray[np.float64]] = {}  # Their CMVN statistics, in a journal of version 0.1
        self.turns: list[Turn] = []
        self.saved_turns: list[bytes] = []


class Group:
    def __init__(self, whole: Round, utterances: list[Utterance]) -> None:
        self.round, self.utterances, self.shard = whole, utterances, utterances[0].shard
        self.written = Latch()
        self.turn: Turn
        self.write_after: Latch | None = None  # Of the latest group of its shard
