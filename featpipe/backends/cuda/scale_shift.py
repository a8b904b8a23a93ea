from featpipe.arrays import Array
from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import constant, launcher
from featpipe.backends.reference.scale_shift import ScaleShift


class Kernel:
    def __init__(self, spec: ScaleShift) -> None:
        self.values = constant(spec.values)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        by_slot = chunks.utterance_params is not None
        values = chunks.utterance_params if by_slot else self.values
        launcher("scale_shift.cu", "scale_shift").for_each(chunks, out, chunks.data, values, by_slot, out)
