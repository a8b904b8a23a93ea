"""What each frame adds to the statistics of an i-vector: its pruned posteriors, and its part of the linear term."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import NOT_FINITE, Chunks
from featpipe.backends.reference.history import input_of, output_of
from featpipe.common.arrays import Array

MAX_SELECTED = 32  # A GPU keeps a frame's best Gaussians in the lanes of one warp.
MAX_MIN_POST = 0.99  # A frame of little weight is pruned harder, but never past its best Gaussian.
BLOCK_ROWS = 256  # Frames that the reference takes at a time, to bound its memory


class IvectorTerms(NamedTuple):
    """An input row starts with the features that choose Gaussians, and if `weighted` it ends with the frame's weight.

    An output row is the linear term, `selected` posteriors, and the numbers of their Gaussians. Places that are not
    needed have a posterior of 0. Flags the items in which a frame overflows.
    """

    scores: NDArray[np.float32]  # (2 dim + 1, Gaussians): log-likelihoods are [x, x², 1] times this.
    projections: NDArray[np.float32]  # (Gaussians, dim, i-vector dim): inverse covariance times the extractor's matrix
    features_at: int  # The first column of the features that are projected
    weighted: bool
    selected: int  # At most the number of Gaussians
    min_post: float
    posterior_scale: float


def padded_scores(spec: IvectorTerms, multiple: int) -> NDArray[np.float32]:
    """For kernels that take `multiple` Gaussians at a time. Those that are added are never chosen."""
    scores = np.pad(spec.scores, [(0, 0), (0, -spec.scores.shape[1] % multiple)])
    scores[-1, spec.scores.shape[1] :] = -np.inf
    return scores


def posteriors(spec: IvectorTerms, features: Array, weights: Array) -> tuple[Array, Array]:
    """The scaled posteriors of each frame's best Gaussians, and those Gaussians, best first."""
    likelihoods = np.hstack([features, features**2]) @ spec.scores[:-1] + spec.scores[-1]
    likelihoods = likelihoods.astype(np.float32)
    gaussians = np.argsort(-likelihoods, axis=1, kind="stable")[:, : spec.selected]
    best = np.take_along_axis(likelihoods, gaussians, 1).astype(np.float64)
    shares = np.exp(best - best[:, :1])
    least = np.fmin(spec.min_post / np.abs(weights), MAX_MIN_POST)
    shares[shares <= least] = 0  # First against the best Gaussian, and then against the total.
    shares[:, 1:][shares[:, 1:] < least * shares.sum(1, keepdims=True)] = 0
    return shares / shares.sum(1, keepdims=True) * spec.posterior_scale * weights, gaussians


class Kernel:
    def __init__(self, spec: IvectorTerms) -> None:
        self.spec = spec

    @np.errstate(all="ignore")
    def __call__(self, chunks: Chunks, out: Array) -> None:
        for index, item in enumerate(chunks):
            rows, terms = input_of(item, chunks), output_of(item, out)
            for at in range(0, item.size, BLOCK_ROWS):
                terms[at : at + BLOCK_ROWS] = self.terms(rows[at : at + BLOCK_ROWS].astype(np.float64))
            if (broken := ~np.isfinite(terms).all(1)).any():
                chunks.flags[index] |= NOT_FINITE
                terms[broken] = 0

    def terms(self, rows: Array) -> Array:
        spec, dim = self.spec, self.spec.projections.shape[1]
        weights = rows[:, -1:] if spec.weighted else np.ones((len(rows), 1))
        shares, gaussians = posteriors(spec, rows[:, :dim], weights)
        features = rows[:, spec.features_at : spec.features_at + dim]
        linear = np.einsum("tk,td,tkdi->ti", shares, features, spec.projections[gaussians])
        return np.hstack([linear, shares, np.where(shares != 0, gaussians, 0)])
