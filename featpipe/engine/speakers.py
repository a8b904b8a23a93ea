"""Speakers' states, carried on the device from one utterance to the next.

Each batch has a turn, reserved in input order. A turn reads its speakers' states from the latest earlier turns that
had them, and writes new arrays. Nothing is changed in place, so a call can be repeated and a turn saved at any time.
"""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend, Chunks
from featpipe.backends.reference.carry import Utterances
from featpipe.common.arrays import Array
from featpipe.engine.step import SpeakerStep
from featpipe.errors import StateError
from featpipe.io.files.spool import Spool

# A turn's states stay as long as it is the latest of any one of its speakers. In a shuffled corpus that is most turns,
# so they grow with the utterances. Past this many bytes, the oldest go from the device to a spool.
RESIDENT_BYTES = 64 << 20
KIND = "state of speakers"
Key: TypeAlias = tuple[str, tuple[int, ...]]  # A step's `params_key` and `speaker_shape`


class Speakers:
    """Every speaker's state. None is the name of no speaker. Threads share it, but reserve one at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.keys: set[Key] = set()
        self.latest: dict[Hashable, Turn] = {}
        self._resident: collections.deque[tuple[weakref.ref[_States], int]] = collections.deque()
        self._resident_bytes, self._spool, self._spooling = 0, Spool(), threading.Lock()

    def reserve(self, names: Iterable[Hashable]) -> "Turn":
        """The next turn of these speakers. It must be closed, or later ones wait for ever."""
        distinct = dict.fromkeys(names)
        distinct.pop(None, None)
        turn = Turn(self, list(distinct), {name: self.latest[name] for name in distinct if name in self.latest})
        self.latest.update(dict.fromkeys(distinct, turn))
        return turn

    def saved(self) -> bytes:
        """All states, for `restore`. The names must be strings."""
        with self.backend.active(), self.reserve(self.latest) as turn:
            for key in sorted(self.keys):
                turn.record(key, turn.states(key))
        return turn.saved()

    def restore(self, saved: bytes) -> None:
        """Take the states that `saved` or `Turn.saved` gave, in place of any that those speakers have."""
        from featpipe.common.envelope import unseal

        if saved:
            facts, arrays = unseal(KIND, saved)
            self.assign(facts.get("speakers", []), [(name.partition("/")[0], x) for name, x in arrays.items()])

    def assign(self, names: Sequence[Hashable], states: Iterable[tuple[str, NDArray[np.float64]]]) -> None:
        """Set these distinct speakers' states: for each step, its `params_key` and a row for each speaker."""
        with self.backend.active(), self.reserve(names) as turn:
            for params_key, array in states:
                if array.dtype != np.float64 or array.shape[:1] != (len(turn.names),):
                    raise StateError(f"the {KIND} is malformed")
                turn.record((params_key, array.shape[1:]), self.backend.upload(array))
                self.backend.wait()

    def retire(self, states: "_States") -> None:
        """Count a closed turn's states, and move the oldest that are still needed to the spool."""
        with self._spooling:
            self._resident.append((weakref.ref(states), states.nbytes))
            self._resident_bytes += states.nbytes
            while self._resident_bytes > RESIDENT_BYTES:
                reference, nbytes = self._resident.popleft()
                self._resident_bytes -= nbytes
                if oldest := reference():
                    oldest.move_to(self._spool)


class _States:
    """One step's states of a turn's speakers, a row each, on the device or in a spool."""

    def __init__(self, backend: Backend, array: Array) -> None:
        self._backend, self.array, self.shape, self._fence = backend, array, array.shape, backend.fence()
        self.nbytes = array.nbytes

    def take(self, rows: list[int] | None = None) -> Array:
        """These rows, or all, on the device and ready for this thread's work. Hold `self.array` until that is done."""
        rows = list(range(self.shape[0])) if rows is None else rows
        if (array := self.array) is not None:
            self._fence()
            return array[_index(self._backend, rows)]
        taken = np.empty((len(rows), *self.shape[1:]))
        for target, row in zip(taken, rows, strict=True):
            self._spool.read_into(target, self._offset + row * target.nbytes)
        return self._backend.upload(taken)

    def move_to(self, spool: Spool) -> None:
        if self.array is not None:
            self._spool, self._offset = spool, len(spool)
            spool.write(self._backend.download(self.take()))
            self.array = None


class Turn(contextlib.AbstractContextManager["Turn"]):
    """Some speakers' utterances, for one thread to compute in one call or in several."""

    def __init__(self, speakers: Speakers, names: list[Hashable], earlier: "dict[Hashable, Turn]") -> None:
        self.names, self._speakers, self._earlier = names, speakers, earlier
        self.row_of = dict(zip([None, *names], range(-1, len(names)), strict=True))
        self._states: dict[Key, _States] = {}  # After its calls so far
        self._before_call: dict[Key, _States] = {}
        self._final: dict[Key, _States] = {}  # What later turns start from
        self._released = self._closed = False
        self._progress = threading.Condition()  # Notified when it has more final states
        self._borrowed: list[Array] = []  # CuPy would reuse another stream's memory while this one still reads it.

    def states(self, key: Key) -> Array:
        """The speakers' present states, on the device. The first call waits for the earlier turns that share one."""
        if key in self._states:
            return self._states[key].take()
        backend, pending = self._speakers.backend, self._earlier
        states = backend.zeros((len(self.names), *key[1]), np.float64)
        while pending:
            by_turn = collections.defaultdict(list)
            for name, turn in pending.items():
                by_turn[turn].append(name)
            pending = {}
            for turn, names in by_turn.items():
                if final := turn._wait_for(key):
                    self._borrowed.append(final.array)
                    rows = final.take([turn.row_of[name] for name in names])
                    states[_index(backend, [self.row_of[name] for name in names])] = rows
                else:  # None of its utterances reached this step.
                    pending |= {name: turn._earlier[name] for name in names if name in turn._earlier}
        return states

    def record(self, key: Key, states: Array, *, final: bool = False) -> None:
        """Replace the states, by an array that may still be being computed. If `final`, later turns may go on."""
        self._speakers.keys.add(key)
        self._states[key] = _States(self._speakers.backend, states)
        if final:
            with self._progress:
                self._final.setdefault(key, self._states[key])
                self._progress.notify_all()

    def begin_call(self) -> None:
        """Mark the point that `undo` goes back to."""
        self._before_call = dict(self._states)

    def undo(self) -> None:
        """Take back the latest call, to repeat it. Later turns may have its states already: they will be the same."""
        self._states = dict(self._before_call)

    def release(self) -> None:
        """Let later turns go on."""
        with self._progress:
            self._final, self._released = self._states | self._final, True
            self._progress.notify_all()

    def close(self) -> None:
        if self._closed:
            return
        self.release()
        # Later turns must still look past one that did nothing: the turns before it may not even have begun.
        if self._states and self._states.keys() >= self._speakers.keys:
            self._earlier = {}
        self._closed, self._states, self._before_call = True, self._final, {}
        with self._speakers.backend.active():
            if self._borrowed:
                self._speakers.backend.wait()
                self._borrowed = []
            for states in self._final.values():
                self._speakers.retire(states)

    def saved(self) -> bytes:
        """Its speakers' states after it, for `Speakers.restore`. Empty if it has changed none."""
        from featpipe.common.envelope import seal

        with (backend := self._speakers.backend).active():
            arrays = {f"{name}/{shape}": backend.download(x.take()) for (name, shape), x in self._states.items()}
        return seal(KIND, {"speakers": self.names}, arrays) if arrays else b""

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for(self, key: Key) -> _States | None:
        with self._progress:
            self._progress.wait_for(lambda: key in self._final or self._released)
        return self._final.get(key)


def _index(backend: Backend, rows: list[int]) -> slice | Array:
    """A slice where that will do, as it usually does: a GPU copies one several times sooner."""
    first, stop = (rows[0], rows[-1] + 1) if rows else (0, 0)
    return slice(first, stop) if rows == list(range(first, stop)) else backend.upload(np.array(rows))


class Carrier:
    """The kernels that carry one step's speaker state, for whole utterances and for streams alike."""

    def __init__(self, step: SpeakerStep, backend: Backend) -> None:
        self.step, self.key, self._backend = step, (step.params_key, step.speaker_shape), backend
        self._measure = step.bind_measure(backend)
        self._carry: Callable[[Utterances, Array], None] = backend.kernel(step.carry)  # type: ignore[assignment]

    def carry_whole(self, chunks: Chunks, turn: Turn, names: Sequence[Hashable], final: bool) -> None:
        """Give each whole utterance its speaker's state, and then add the utterance to it unless it has failed."""
        totals = self._backend.zeros((len(chunks), *self.step.speaker_shape), np.float64)
        self._measure(chunks, totals)
        if chunks.utterance_params is None:
            chunks.utterance_params = self._backend.zeros((len(chunks), *self.step.params_shape), np.float64)
        self.carry(turn, names, chunks.utterance_params, totals, chunks.flags, final)

    def carry(
        self, turn: Turn, names: Sequence[Hashable], params: Array, totals: Array, flags: Array, final: bool = False
    ) -> None:
        backend, count = self._backend, len(turn.names)
        if not count:
            return
        rows = np.fromiter(map(turn.row_of.__getitem__, names), np.int64, len(params))
        order = rows.argsort(kind="stable")
        order, starts = backend.upload(order), backend.upload(rows[order].searchsorted(np.arange(count + 1)))
        after = backend.empty((count, *self.step.speaker_shape), np.float64)
        self._carry(Utterances(order, starts, params, totals, flags, turn.states(self.key)), after)
        turn.record(self.key, after, final=final)
