import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.ivector_terms import MAX_MIN_POST, IvectorTerms, padded_scores
from featpipe.common.arrays import Array

PANEL = 32  # Gaussians, as in ivector_terms.c
OVERREAD = 7 * 16  # Floats that the kernel may read past the last projection


class Kernel:
    def __init__(self, spec: IvectorTerms) -> None:
        scores = padded_scores(spec, PANEL)
        panels = np.ascontiguousarray(scores.reshape(len(scores), -1, PANEL).transpose(1, 0, 2))
        projections = np.pad(spec.projections.ravel(), (0, OVERREAD))
        self.call = native.load().ivector_terms
        self.arguments = (
            *(panels, scores.shape[1], projections, *spec.projections.shape[1:], spec.features_at, spec.weighted),
            *(spec.selected, spec.min_post, MAX_MIN_POST, spec.posterior_scale),
        )

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.arguments, chunks.flags, out)
