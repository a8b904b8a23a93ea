from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.excerpt import ROUNDINGS, Excerpt
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Excerpt) -> None:
        self.call, self.arguments = native.load().excerpt, (spec.gain, ROUNDINGS.index(spec.rounding))

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), chunks.item_params, *self.arguments, out, out.itemsize == 2)
