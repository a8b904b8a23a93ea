from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.ivector_solver import IvectorSolver, arrays_of
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: IvectorSolver) -> None:
        self.call, self.spec = native.load().ivector_solver, spec
        self.arguments = (
            *(spec.quadratics, len(spec.quadratics), spec.dim, spec.selected, spec.prior_offset, spec.max_count),
            *(spec.period, spec.repeat, spec.greedy),
        )

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.arguments, *arrays_of(self.spec, chunks, out))
