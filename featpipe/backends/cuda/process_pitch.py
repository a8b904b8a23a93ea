from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import constant, input_of, launcher, record
from featpipe.backends.reference.process_pitch import ProcessPitch
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: ProcessPitch) -> None:
        self.values = spec._asdict() | {"columns": constant(spec.columns), "dim": len(spec.columns)}
        self.record = record("process_pitch.cuh", "Processing", **self.values)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        launcher("process_pitch.cu", "check_pitch").for_each(chunks, chunks.data, chunks.data, chunks.flags)
        launcher("process_pitch.cu", "process_pitch").threads(
            32 * len(out), chunks.table, len(chunks), len(out), *input_of(chunks), self.record, out
        )
