"""Speakers' states, carried on the device from one utterance to the next.

Each batch has a turn, reserved in input order. A turn reads its speakers' states from the latest earlier turns that
had them, and writes new arrays. Nothing is changed in place, so a call can be repeated and a turn saved at any time.
"""

import collections
import math
import threading
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array
from featpipe.backends.base import Backend, Chunks
from featpipe.backends.reference.carry import Utterances
from featpipe.engine.step import SpeakerStep
from featpipe.errors import StateError
from featpipe.io.files.spool import Spool

RESIDENT_BYTES = 64 << 20  # Of the latest turns' states. Older ones wait in a spool.
KIND = "state of speakers"
Key: TypeAlias = tuple[str, tuple[int, ...]]  # A step's `params_key` and `speaker_shape`


class Speakers:
    """Every speaker's state. None is the name of no speaker. Threads share it, but reserve one at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.keys: set[Key] = set()
        self.latest: dict[Hashable, Turn] = {}
        self.progress = threading.Condition()  # Notified when a turn has final states
        self._resident: collections.deque[tuple[weakref.ref[_States], int]] = collections.deque()
        self._resident_bytes, self._spool, self._spooling = 0, Spool(), threading.Lock()

    def __len__(self) -> int:
        return len(self.latest)

    def reserve(self, names: Iterable[Hashable]) -> "Turn":
        """The next turn of these speakers. It must be closed, or later ones wait for ever."""
        distinct = dict.fromkeys(names)
        distinct.pop(None, None)
        turn = Turn(self, list(distinct), {name: self.latest[name] for name in distinct.keys() & self.latest.keys()})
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
        from featpipe.envelope import unseal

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
        self.shape, self.nbytes = array.shape, array.nbytes
        self._backend, self._array, self._fence = backend, array, backend.fence()

    def rows(self, start: int, stop: int) -> Array:
        """On the device, ready for this thread's work. Keep the array until that is done."""
        if (array := self._array) is not None:
            self._fence()
            return array[start:stop]
        rows = np.empty((stop - start, *self.shape[1:]))
        self._spool.read_into(rows, self._offset + 8 * start * math.prod(self.shape[1:]))
        return self._backend.upload(rows)

    def on_host(self) -> NDArray[np.float64]:
        return self._backend.download(self.rows(0, self.shape[0]))

    def move_to(self, spool: Spool) -> None:
        self._spool, self._offset = spool, len(spool)
        spool.write(self.on_host())
        self._array = None


class Turn:
    """Some speakers' utterances, for one thread to compute in one call or in several."""

    def __init__(self, speakers: Speakers, names: list[Hashable], earlier: "dict[Hashable, Turn]") -> None:
        self.names, self._speakers, self._earlier = names, speakers, earlier
        self.places = dict(zip([None, *names], range(-1, len(names)), strict=True))
        self._states: dict[Key, _States] = {}  # After its calls so far
        self._before_call: dict[Key, _States] = {}
        self._final: dict[Key, _States] = {}  # What later turns start from
        self._released = self._closed = False
        self._borrowed: list[Array] = []  # CuPy would reuse another stream's memory while this one still reads it.

    def states(self, key: Key) -> Array:
        """The speakers' present states, on the device. The first call waits for the earlier turns that share one."""
        if key in self._states:
            return self._states[key].rows(0, len(self.names))
        states = self._speakers.backend.zeros((len(self.names), *key[1]), np.float64)
        for name, turn in self._earlier.items():
            if (row := turn._final_row(key, name)) is not None:
                states[self.places[name]] = row[0]
                self._borrowed.append(row)
        return states

    def record(self, key: Key, states: Array, *, final: bool = False) -> None:
        """Replace the states, by an array that may still be being computed. If `final`, later turns may go on."""
        self._speakers.keys.add(key)
        self._states[key] = _States(self._speakers.backend, states)
        if final:
            with self._speakers.progress:
                self._final.setdefault(key, self._states[key])
                self._speakers.progress.notify_all()

    def begin_call(self) -> None:
        self._before_call = dict(self._states)

    def undo(self) -> None:
        """Take back the latest call, to repeat it. Later turns may have its states already: they will be the same."""
        self._states = dict(self._before_call)

    def release(self) -> None:
        """Let later turns go on."""
        with self._speakers.progress:
            self._final, self._released = self._states | self._final, True
            self._speakers.progress.notify_all()

    def close(self) -> None:
        if self._closed:
            return
        self.release()
        self._closed, self._states, self._before_call = True, self._final, {}
        if self._final.keys() >= self._speakers.keys:  # Otherwise later turns must still look past this one.
            self._earlier = {}
        with self._speakers.backend.active():
            if self._borrowed:
                self._speakers.backend.wait()
                self._borrowed = []
            for states in self._final.values():
                self._speakers.retire(states)

    def saved(self) -> bytes:
        """Its speakers' states after it, for `Speakers.restore`. Empty if it has changed none."""
        from featpipe.envelope import seal

        with self._speakers.backend.active():
            arrays = {f"{key[0]}/{n}": states.on_host() for n, (key, states) in enumerate(self._states.items())}
        return seal(KIND, {"speakers": self.names}, arrays) if arrays else b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _final_row(self, key: Key, name: Hashable) -> Array | None:
        turn: Turn | None = self
        while turn:
            with self._speakers.progress:
                while key not in turn._final and not turn._released:
                    self._speakers.progress.wait()
            if key in turn._final:
                return turn._final[key].rows(turn.places[name], turn.places[name] + 1)
            turn = turn._earlier.get(name)  # None of its utterances reached this step.
        return None


class Carrier:
    """The kernels that carry one step's speaker state, for whole utterances and for streams alike."""

    def __init__(self, step: SpeakerStep, backend: Backend) -> None:
        self.step, self.key, self._backend = step, (step.params_key, step.speaker_shape), backend
        self._measure, self._carry = step.bind_measure(backend), step.bind_carry(backend)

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
        places = np.fromiter(map(turn.places.__getitem__, names), np.int64, len(params))
        order = places.argsort(kind="stable")
        order, starts = backend.upload(order), backend.upload(places[order].searchsorted(np.arange(count + 1)))
        after = backend.empty((count, *self.step.speaker_shape), np.float64)
        self._carry(Utterances(order, starts, params, totals, flags, turn.states(self.key)), after)
        turn.record(self.key, after, final=final)
