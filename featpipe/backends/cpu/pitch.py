from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.reference import pitch
from featpipe.backends.reference.pitch import GROUP, Floats


def search_arguments(spec: pitch.Pitch) -> tuple[Any, ...]:
    """The arguments that `SEARCH` of pitch.h declares."""
    moves = spec.moves(np.arange(-spec.padded, spec.padded + GROUP))
    damping = np.pad(spec.damping, (0, spec.padded - spec.states))
    framing = spec.window, spec.shift, spec.first_lag, spec.last_lag, spec.preemphasis
    return spec.states, spec.padded, spec.width, *framing, spec.penalty, moves, damping, spec.pitches, *spec.bands()


class Kernel(pitch.Kernel):
    def __init__(self, spec: pitch.Pitch) -> None:
        super().__init__(spec)
        self.native, self.search = native.load(), search_arguments(spec)

    def advance(self, samples: Floats, start: int, ballasts: NDArray[np.float64], lattice: Floats) -> None:
        self.native.pitch_advance(*self.search, samples, len(samples), start, ballasts, len(ballasts), lattice)

    def trace(self, lattice: Floats, state: int) -> Floats:
        path = np.empty((len(lattice) - 1, 2), np.float32)
        self.native.pitch_trace(*self.search, lattice, len(path), state, path)
        return path
