"""Online i-vectors: sum the frames' terms, and every period take some steps of conjugate gradients from the last one.

The steps stop far from the exact solution, and networks were trained on just these values, so every back end takes the
same steps as Kaldi. They magnify rounding, and so must be taken in float64; tables in float32 do no harm.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.backends.reference.history import output_rows, rows_at
from featpipe.common.arrays import Array

# These five are also in ivector.h.
STEPS = 15
SPARE_STEPS = 5  # A tiny i-vector takes at most this many more steps than it has dimensions.
REFRESH = 1e-4  # The residual is computed afresh when its square has changed by this factor.
NEGLIGIBLE = 1e-10  # A growth of the squared residual, relative to the squared linear term
MAX_CONDITION = 1e4

# A speaker, or an utterance, is known by its totals: float64 (1 + i-vector dim + Gaussians,), which hold the sum of all
# posteriors, the linear term, and each Gaussian's sum of posteriors. The far larger quadratic term follows from those.
COUNT, LINEAR = 0, 1


class IvectorSolver(NamedTuple):
    """Takes the rows of `IvectorTerms`, of which it keeps `period - 1`, and yields an i-vector for each period.

    A stream keeps its utterance's `totals`, the `quadratic` term with the speaker's part in it, and its last `ivector`.
    Its parameters are the totals of the speaker's earlier utterances.
    """

    quadratics: NDArray[np.float32]  # Each Gaussian's quadratic term, as the rows of its lower triangle
    dim: int
    selected: int
    prior_offset: float
    max_count: float  # Past this count the prior grows with the statistics; 0 for never.
    period: int
    repeat: bool  # A row for each frame. Then the frames after the last period count toward the totals too.
    greedy: bool  # Only one more row, at the end, is solved for: the i-vector of all frames.
    totals_only: bool = False  # Solve nothing: the output is the totals of whole utterances, by item.

    @property
    def totals_size(self) -> int:
        return LINEAR + self.dim + len(self.quadratics)


def arrays_of(spec: IvectorSolver, chunks: Chunks, out: Array) -> tuple[Array | None, ...]:
    """For the native kernels: the speakers, the totals, the quadratic terms, the last i-vectors and the output."""
    if spec.totals_only:
        return None, out, None, None, None
    return chunks.utterance_params, *map(chunks.state.get, ("totals", "quadratic", "ivector")), out


def solve(matrix: Array, linear: Array, start: Array) -> Array:
    """Approach the x for which `matrix @ x` is `linear`."""
    x, residual = start, linear - matrix @ start
    direction = residual
    first = refreshed = square = residual @ residual
    for _ in range(min(STEPS, len(x) + SPARE_STEPS) if square else 0):
        image = matrix @ direction
        length = (direction @ residual) / (direction @ image)
        x, residual = x + length * direction, residual - length * image
        if not REFRESH * refreshed <= residual @ residual <= refreshed / REFRESH:
            residual = linear - matrix @ x
            refreshed = residual @ residual
        if residual @ residual <= np.finfo(np.float64).tiny:
            break
        direction, square = residual + (residual @ residual) / square * direction, residual @ residual
    if square > first + NEGLIGIBLE * (linear @ linear):  # The steps did harm, so take one step of Newton's instead.
        values, vectors = np.linalg.eigh(matrix)
        return start + vectors @ ((linear - matrix @ start) @ vectors / np.maximum(values, values[-1] / MAX_CONDITION))
    return x


class Kernel:
    def __init__(self, spec: IvectorSolver) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        for index, item in enumerate(chunks):
            if self.spec.totals_only:
                self.follow(chunks, item, out[index], None)
            else:
                totals = chunks.state["totals"][item.slot] if chunks.state else np.zeros(self.spec.totals_size)
                self.follow(chunks, item, totals, out[item.out_start : item.out_start + item.out_size])

    def follow(self, chunks: Chunks, item: Item, totals: Array, out: Array | None) -> None:
        spec, state, length = self.spec, chunks.state, item.seen + item.size
        speaker = np.zeros_like(totals) if chunks.utterance_params is None else chunks.utterance_params[item.slot, 0]
        quadratic = state["quadratic"][item.slot] if state else np.zeros(spec.quadratics.shape[1])
        ivector = state["ivector"][item.slot] if state else np.zeros(spec.dim)
        mean = np.eye(spec.dim)[0] * spec.prior_offset
        rest = np.arange(length - (length - 1) % spec.period, length)  # The frames after the last period
        if item.done == 0 and out is not None:
            quadratic[:], ivector[:] = speaker[LINEAR + spec.dim :] @ spec.quadratics, mean
        for row in output_rows(item):
            frame = row if spec.repeat else row * spec.period
            if (final := frame >= length) or frame % spec.period == 0:
                frames = rest if final else np.arange(max(0, frame + 1 - spec.period), frame + 1)
                quadratic += self.add(rows_at(chunks, item, frames), totals)
                if out is not None and final == spec.greedy:
                    ivector[:] = self.updated(ivector, speaker + totals, quadratic, mean)
            if out is not None:
                out[row - item.done] = ivector - mean
        if item.last and spec.repeat and not spec.greedy and length:
            self.add(rows_at(chunks, item, rest), totals)

    def add(self, rows: Array, totals: Array) -> Array:
        """Adds the rows to the totals, and returns their quadratic term."""
        spec = self.spec
        linear, posteriors, gaussians = np.split(rows, [spec.dim, spec.dim + spec.selected], axis=1)
        counts = np.bincount(gaussians.astype(int).ravel(), posteriors.ravel(), len(spec.quadratics))
        totals += np.concatenate([[counts.sum()], linear.sum(0), counts])
        return counts[counts != 0] @ spec.quadratics[counts != 0]

    def updated(self, ivector: Array, totals: Array, quadratic: Array, mean: Array) -> Array:
        spec, lower = self.spec, np.zeros((self.spec.dim, self.spec.dim))
        if totals[COUNT] <= 0:
            return mean
        prior = max(totals[COUNT] / spec.max_count, 1) if spec.max_count else 1
        lower[np.tril_indices(spec.dim)] = quadratic
        matrix = lower + np.tril(lower, -1).T + prior * np.eye(spec.dim)
        return solve(matrix, totals[LINEAR : LINEAR + spec.dim] + prior * mean, ivector)
