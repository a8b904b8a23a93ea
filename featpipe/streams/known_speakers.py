"""What a multiplexer has learnt of each speaker."""

import collections
import contextlib
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.engine.speakers import Key, Speakers


class KnownSpeakers:
    """The states lie on the host, each speaker's apart, so that forgetting one frees its memory."""

    def __init__(self, backend: Backend, limit: float) -> None:
        self._backend, self._limit = backend, limit
        self.states = collections.OrderedDict[Hashable, dict[Key, NDArray[np.float64]]]()

    @contextlib.contextmanager
    def on_device(self, names: Iterable[Hashable]) -> Iterator[Speakers]:
        """These speakers, who count as heard now."""
        speakers, known = Speakers(self._backend), [name for name in dict.fromkeys(names) if name in self.states]
        for name in known:
            self.states.move_to_end(name)
        own = [self.states[name] for name in known]
        keys = sorted({key for states in own for key in states})
        stacked = [(key[0], np.array([x[key] if key in x else np.zeros(key[1]) for x in own])) for key in keys]
        speakers.assign(known, stacked)
        yield speakers
        speakers.latest.clear()  # The turns refer back to it, so their memory would wait for the garbage collector.

    def update(self, speakers: Speakers) -> None:
        """Keep the states that `speakers` have now."""
        with self._backend.active(), speakers.reserve(list(speakers.latest)) as turn:
            arrays = {key: self._backend.download(turn.states(key)) for key in speakers.keys}
        for row, name in enumerate(turn.names):
            self.replace(name, {key: array[row] for key, array in arrays.items()})

    def replace(self, name: Hashable, states: Mapping[Key, NDArray[np.float64]]) -> None:
        """Keep a copy of `states` as all that is known of this speaker, who counts as heard now."""
        self.states[name] = {key: state.copy() for key, state in states.items()}
        self.states.move_to_end(name)

    def trim(self, speaking: Iterable[Hashable]) -> None:
        """Past the limit, forget those who were heard least recently, but none who is `speaking`.

        A stream adds to its speaker's state when it ends, so it would lose all that came before it.
        """
        if (excess := len(self.states) - self._limit) > 0:
            silent = itertools.filterfalse(set(speaking).__contains__, self.states)
            for name in list(itertools.islice(silent, int(excess))):
                del self.states[name]
