from featpipe.arrays import Array
from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import constant, launcher
from featpipe.backends.reference.transform import Transform


class Kernel:
    def __init__(self, spec: Transform) -> None:
        self.matrix = constant(spec.matrix)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        data, by_slot = chunks.data, chunks.utterance_params is not None
        matrices = self.matrix if chunks.utterance_params is None else chunks.utterance_params
        launch = launcher("transform.cu", "transform")
        launch.for_each(chunks, out, data, data.shape[1], matrices, matrices.shape[-2], by_slot, out)
