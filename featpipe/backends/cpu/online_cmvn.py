import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.online_cmvn import VARIANCE_FLOOR, OnlineCmvn
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: OnlineCmvn) -> None:
        skip = spec.skip.astype(np.float32) if spec.skip.any() else None
        self.call = native.load().online_cmvn
        self.arguments = (
            *(spec.cmn_window, spec.speaker_frames, spec.global_frames, np.ascontiguousarray(spec.global_means)),
            *(spec.norm_vars, VARIANCE_FLOOR, skip),
        )

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(
            *unpacked(chunks), *self.arguments, chunks.state.get("sums"), chunks.utterance_params, chunks.flags, out
        )
