"""Which device a job runs on, and with how many threads."""

from collections.abc import Callable

from featpipe import native
from featpipe.backends import device_name, gpu_problem
from featpipe.common.cores import allowed_cores
from featpipe.io.corpora.source import Estimate
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.task import Task

# Roughly the seconds of one core that a GPU saves on an hour of speech. Moving the bytes costs the same on both.
SAVED_BY_FIRST_STAGE = 0.15
SAVED_BY_STAGE = {"plp": 0.5, "pitch": 1.0, "processed-pitch": 1.0, "gru": 1.0, "ivector": 2.5}
SAVED_BY_OTHERS = 0.01
SAVED_BY_DECODING_FLAC = 0.4
SAVED_BY_DECODING_MP3 = 1.0
SAVED_BY_COMPRESSING = 0.1
WITHOUT_C_KERNELS = 10  # Times as much
START_SECONDS = 0.45  # To start a GPU and to leave it
LEAST_SAVING_SECONDS = 5.0  # Of one core: a recipe runs dozens of small jobs, and each would start the GPU.
LEAST_GPU_THREADS = 3  # They overlap reading, transfers and writing, and mostly wait.


def choose_device(options: JobOptions, task: Task, estimate: Callable[[], Estimate], earlier: str | None = None) -> str:
    """`auto` stays on the `earlier` device of a resumed job. Else it goes by size, not by timing, so reruns agree."""
    name = device_name(options.device)
    if name != "auto":
        return name
    if earlier:
        return earlier
    size = estimate()
    saved = size.hours * _saved_per_hour(task, size) * (1 if native.load() else WITHOUT_C_KERNELS)
    repays = saved > max(LEAST_SAVING_SECONDS, START_SECONDS * min(options.threads, allowed_cores()))
    return "cuda" if repays and gpu_problem() is None else "cpu"


def threads_for(options: JobOptions, device: str) -> int:
    if device.startswith("cuda") and not options.num_threads:
        return max(options.threads, LEAST_GPU_THREADS)
    return options.threads


def is_heavy(task: Task) -> bool:
    """Whether computing takes longer than moving the bytes."""
    return task.kind == "audio" or _saved_per_hour(task, Estimate()) >= min(SAVED_BY_STAGE.values())


def _saved_per_hour(task: Task, size: Estimate) -> float:
    saved = sum(
        SAVED_BY_STAGE.get(stage.name, SAVED_BY_FIRST_STAGE if stage.input_rate else SAVED_BY_OTHERS)
        for stage in (task.program.leaves if task.program else ())
    )
    decoding = size.flac_share * SAVED_BY_DECODING_FLAC + size.mp3_share * SAVED_BY_DECODING_MP3
    return saved + decoding + bool(task.compression) * SAVED_BY_COMPRESSING
