"""Launch the kernels that use samples.cuh, and keep their banks on the GPU."""

import threading
from typing import Any

from featpipe.backends import get_backend
from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import launcher, sample_type
from featpipe.backends.sound_bank import SoundBank
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

RUN = 512  # As in samples.cuh
_uploading = threading.Lock()


def launch_runs(file: str, name: str, chunks: Chunks, *arguments: Any, **macros: object) -> None:
    """Run a kernel whose first arguments are those of `Run`, the input and its gain."""
    if samples := chunks.out_rows:
        launch = launcher(file, name, SAMPLE=sample_type(chunks), **macros)
        runs = samples // RUN + len(chunks)
        launch.threads(32 * runs, chunks.table, len(chunks), chunks.data, chunks.gain, *arguments)


def samples_of(bank: SoundBank) -> tuple[Array, str]:
    """The samples on the current GPU, there by the time that any stream uses them, and the value of the macro BANK."""
    backend = get_backend(f"cuda:{(gpu := load_cupy().cuda.runtime.getDevice())}")
    samples = bank.samples
    if not backend.holds(samples):
        with _uploading:
            if gpu not in bank.copies:
                bank.copies[gpu] = backend.upload(samples)
                backend.wait()
        samples = bank.copies[gpu]
    return samples, "int16_t" if samples.itemsize == 2 else "float"
