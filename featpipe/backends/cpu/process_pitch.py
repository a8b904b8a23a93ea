from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.process_pitch import ProcessPitch
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: ProcessPitch) -> None:
        self.call, self.arguments = native.load().process_pitch, (*spec, len(spec.columns))

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.arguments, chunks.flags, out)
