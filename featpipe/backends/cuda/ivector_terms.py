import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, launcher, record
from featpipe.backends.reference.ivector_terms import MAX_MIN_POST, IvectorTerms, padded_scores
from featpipe.common.arrays import Array

FRAMES, WARPS, PASS = 8, 4, 128  # As in ivector_terms.cu


class Kernel:
    def __init__(self, spec: IvectorTerms) -> None:
        _, dim, ivector_dim = spec.projections.shape
        scores = padded_scores(spec, PASS)
        projections = np.pad(spec.projections, [(0, 0), (0, 0), (0, -ivector_dim % 4)])
        self.tables = {"scores": constant(scores), "projections": constant(projections)}
        values = spec._asdict() | self.tables | {"gaussians": scores.shape[1], "max_min_post": MAX_MIN_POST}
        self.record = record("ivector_terms.cu", "IvectorTerms", **values)
        self.launch = launcher("ivector_terms.cu", "ivector_terms", DIM=dim, IVECTOR_DIM=ivector_dim)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        arguments = chunks.table, len(chunks), len(out), self.record, chunks.data, chunks.data.shape[1], chunks.flags
        self.launch(blocks_for(len(out), FRAMES * WARPS), 32 * WARPS, *arguments, out)
