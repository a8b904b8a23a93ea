from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import constant
from featpipe.backends.cuda.strips import launch_strips
from featpipe.backends.reference.scale_shift import ScaleShift
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: ScaleShift) -> None:
        self.values = constant(spec.values)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        by_slot = chunks.utterance_params is not None
        values = chunks.utterance_params if by_slot else self.values
        launch_strips("scale_shift", chunks, *out.shape, chunks.data, values, by_slot, out)
