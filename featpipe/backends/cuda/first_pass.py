import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda import process_pitch
from featpipe.backends.cuda.pitch_search import WARPS, Search
from featpipe.backends.cuda.runtime import PLAIN_SHARED_BYTES, input_of, launcher
from featpipe.backends.reference.first_pass import FirstPass
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

SCRATCH_BYTES = 256 << 20  # For the blocks' own memory. Past this, each block takes several utterances in turn.


class Kernel:
    def __init__(self, spec: FirstPass) -> None:
        self.spec, search = spec, spec.schedule.search
        self.search = Search(search)
        self.processing = process_pitch.Kernel(spec.processing)
        floats = 2 * (search.padded + search.span + len(search.interpolation)) + WARPS + search.padded // 32 + 1
        self.work_floats = -(-floats // 4) * 4
        self.in_shared = 4 * self.work_floats <= PLAIN_SHARED_BYTES
        self.lattice_floats = int(np.prod(spec.fields["lattice"][0]))

    def __call__(self, chunks: Chunks, out: Array) -> None:
        empty, by_slot = load_cupy().empty, bool(chunks.state)
        scratch = 4 * ((0 if by_slot else self.lattice_floats) + (0 if self.in_shared else self.work_floats))
        blocks = min(len(chunks), 1 + SCRATCH_BYTES // max(scratch, 1))
        schedule, fields = self.spec.with_state(chunks, blocks, empty)
        spill = None if self.in_shared else empty((blocks, self.work_floats), np.float32)
        ballast = self.spec.schedule.ballast
        specs = self.search.record, self.processing.record, ballast, schedule.view(f"V{schedule.nbytes}")
        arguments = chunks.table, len(chunks), *input_of(chunks), *specs, *fields, by_slot, spill, self.work_floats, out
        launch = launcher("first_pass.cu", "first_pass", WORK_IN_SHARED=self.in_shared)
        launch(blocks, 32 * WARPS, *arguments, shared_bytes=4 * self.work_floats * self.in_shared)
