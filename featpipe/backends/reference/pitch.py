"""The search of Kaldi's pitch tracker (Ghahremani and others, ICASSP 2014).

A state is a candidate period. Its cost in a frame falls with the normalised cross-correlation (NCCF) at that lag, and
a change of state costs its square. The way forward keeps only the cost of reaching each state; the way back finds each
predecessor again. Costs are summed in single precision and in Kaldi's order, since rounding steers the path in silence.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
GROUP = 32  # States that the C and CUDA kernels compute together
WIDEST = 16  # Lanes of a vector
BEST = -1  # In place of a state: the cheapest one


class Pitch(NamedTuple):
    window: int  # Samples that are compared with those a lag later
    shift: int
    first_lag: int  # The NCCF is measured at the whole lags from this one to `last_lag`.
    last_lag: int
    preemphasis: float
    interpolation: Floats  # (lags, states): from the NCCF at whole lags to that at each state's period
    pitches: Floats  # (states,), in Hz
    damping: Floats  # (states,): the share of the NCCF that is not believed, against halved pitch
    penalty: float  # The cost of a step to the next state

    @property
    def span(self) -> int:
        """The samples that a frame reads."""
        return self.window + self.last_lag

    @property
    def states(self) -> int:
        return len(self.pitches)

    @property
    def padded(self) -> int:
        """The states, with room for whole groups and for a vector that starts at any state."""
        return -(-(self.states + WIDEST - 1) // GROUP) * GROUP

    @property
    def width(self) -> int:
        """A frame's row in a lattice has `padded` costs, infinite after `states`, and then the NCCF at whole lags."""
        return self.padded + -(-len(self.interpolation) // WIDEST) * WIDEST

    def moves(self, distance: NDArray[np.int64]) -> Floats:
        return np.square(distance).astype(np.float32) * np.float32(self.penalty)

    def bands(self) -> tuple[NDArray[np.int64], NDArray[np.int64], Floats]:
        """The interpolation without its zeros, since each group of states reads only a few neighbouring lags.

        Gives each group's first lag, the offsets of its rows of weights, and those rows, which are GROUP wide.
        """
        padded = np.pad(self.interpolation, [(0, 0), (0, self.padded - self.states)])
        groups = padded.reshape(len(padded), -1, GROUP).swapaxes(0, 1)
        used = [np.flatnonzero(group.any(1)) for group in groups]
        bands = [slice(rows[0], rows[-1] + 1) if len(rows) else slice(0, 0) for rows in used]
        weights = [group[band] for group, band in zip(groups, bands, strict=True)]
        return np.array([band.start for band in bands]), np.cumsum([0, *map(len, weights)]), np.concatenate(weights)


class Kernel:
    """A lattice is float32, with a row for each frame after one for the frame before them, which starts as zeros."""

    def __init__(self, spec: Pitch) -> None:
        self.spec = spec

    @functools.cached_property
    def moves(self) -> Floats:
        states = np.arange(self.spec.states)
        return self.spec.moves(states[:, None] - states)

    def advance(self, samples: Floats, start: int, ballasts: NDArray[np.float64], lattice: Floats) -> None:
        """Fill the lattice after its first row, with frames from sample `start`, which may lie before `samples`.

        A frame has two `ballasts`, which pull the NCCF of quiet frames to zero: a first guess, and its correction.
        """
        spec = self.spec
        with np.errstate(all="ignore"):  # The guard has flagged such input.
            for t, (guess, corrected) in enumerate(ballasts):
                products, norms = self.correlate(samples, start + t * spec.shift)
                nccf = _ratio(products, np.sqrt(norms + guess)) @ spec.interpolation
                if corrected != guess:
                    nccf *= np.sqrt(_ratio(norms.mean() + guess, norms.mean() + corrected))
                local = ((1 - nccf).astype(np.float32) + spec.damping * nccf).astype(np.float32)
                costs = (self.moves + lattice[t, : spec.states]).min(1) + local
                row = [
                    costs - costs.min(),
                    np.full(spec.padded - spec.states, np.inf),
                    _ratio(products, np.sqrt(norms)),
                ]
                lattice[t + 1] = np.concatenate([*row, np.zeros(spec.width - spec.padded - len(norms))])

    def correlate(self, samples: Floats, start: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each lag, the inner product of the two windows and the product of their energies."""
        spec, before = self.spec, max(-start, 0)
        x = samples[start + before : start + spec.span].astype(np.float64)
        x = np.pad(x - spec.preemphasis * np.append(x[:1], x[:-1]), (before, spec.span - before - len(x)))
        windows = np.lib.stride_tricks.sliding_window_view(x - x[: spec.window].mean(), spec.window)
        energies = np.square(windows).sum(1)
        return windows[spec.first_lag :] @ windows[0], energies[spec.first_lag :] * energies[0]

    def trace(self, lattice: Floats, state: int) -> Floats:
        """(frames, 2): the NCCF and the pitch along the best path to `state` in the last row."""
        spec, path = self.spec, np.empty((len(lattice) - 1, 2), np.float32)
        nccf = lattice[1:, spec.padded :][:, : len(spec.interpolation)]
        state = int(lattice[-1, : spec.states].argmin()) if state == BEST else state
        for t in reversed(range(len(path))):
            path[t] = nccf[t] @ spec.interpolation[:, state], spec.pitches[state]
            state = self.predecessor(lattice[t], state)
        return path

    def predecessor(self, before: Floats, state: int) -> int:
        """The state in the row `before` from which `state` is best reached."""
        return int((self.moves[state] + before[: self.spec.states]).argmin())

    def undecided(self, lattice: Floats) -> int:
        """In how many of the last frames the paths still differ. They never cross, so the outermost two tell."""
        lowest, highest = (self.trace(lattice, state)[:, 1] for state in (0, self.spec.states - 1))
        return int(np.count_nonzero(lowest != highest))


def _ratio(above: NDArray[np.float64], below: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(below > 0, above / below, 0)
