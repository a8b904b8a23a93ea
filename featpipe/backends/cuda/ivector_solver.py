import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, input_of, launcher, multiprocessors, record
from featpipe.backends.reference.ivector_solver import IvectorSolver, arrays_of
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

NODES = 32  # As in ivector.h
RUN = 40  # As in ivector_solver.cu
RESIDENT_THREADS = 256  # On each multiprocessor, as a thread takes all the registers that it may have
MAX_WORK_BYTES = 128 << 20


class Kernel:
    def __init__(self, spec: IvectorSolver) -> None:
        self.spec, self.threads = spec, 32 * blocks_for(spec.dim, 32)
        size = spec.quadratics.shape[1]
        run = 2 * self.threads * min(RUN, blocks_for(size, 2 * self.threads))
        self.quadratics = None if spec.totals_only else constant(np.pad(spec.quadratics, [(0, 0), (0, -size % run)]))
        self.work_size = 2 * run * blocks_for(size, run) + 4 * NODES * spec.dim  # Doubles for each block
        values = spec._asdict() | {"quadratics": self.quadratics, "gaussians": len(spec.quadratics)}
        self.record = record("ivector_solver.cu", "IvectorSolver", **values)
        name = "ivector_totals" if spec.totals_only else "ivector_solver"
        self.launch = launcher("ivector_solver.cu", name, DIM=spec.dim)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if self.spec.totals_only:
            self.launch(len(chunks), self.threads, chunks.table, self.record, chunks.data, out)
            return
        cupy, work_size = load_cupy(), self.work_size
        resident = multiprocessors() * blocks_for(RESIDENT_THREADS, self.threads)
        blocks = min(len(chunks), resident, MAX_WORK_BYTES // (8 * work_size))
        arguments = chunks.table, len(chunks), self.record, *input_of(chunks), *arrays_of(self.spec, chunks, out)
        work = cupy.zeros(1, np.int32), cupy.empty(blocks * work_size, np.float64), work_size
        self.launch(blocks, self.threads, *arguments, *work)
