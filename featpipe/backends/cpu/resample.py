from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.panels import panels_of
from featpipe.backends.reference.resample import Resample
from featpipe.common.arrays import Array

PANEL = 8  # As in resample.c


class Kernel:
    def __init__(self, spec: Resample) -> None:
        panels = panels_of(spec, PANEL)
        self.call, self.arguments = native.load().resample, (*panels, *panels.weights.shape[:2])

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.arguments, out)
