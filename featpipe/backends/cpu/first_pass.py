import numpy as np

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.cpu.pitch import search_arguments
from featpipe.backends.reference.first_pass import FirstPass
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: FirstPass) -> None:
        self.spec, self.call = spec, native.load().first_pass
        self.arguments = *search_arguments(spec.schedule.search), *spec.processing, spec.dim, spec.schedule.ballast

    def __call__(self, chunks: Chunks, out: Array) -> None:
        schedule, fields = self.spec.with_state(chunks, 1, np.empty)
        self.call(*unpacked(chunks), *self.arguments, schedule, *fields, bool(chunks.state), out)
