from featpipe.backends.base import Chunks
from featpipe.backends.cuda.samples import launch_runs
from featpipe.backends.reference.excerpt import ROUNDINGS, Excerpt
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Excerpt) -> None:
        self.gain, self.rounding = spec.gain, ROUNDINGS.index(spec.rounding)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        macros = {"OUTPUT": "int16_t" if out.itemsize == 2 else "float", "ROUNDING": self.rounding}
        launch_runs("excerpt.cu", "excerpt", chunks, chunks.item_params, self.gain, out, **macros)
