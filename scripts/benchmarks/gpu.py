"""What the rows on a GPU share."""

import time
from collections.abc import Callable
from typing import Any

from benchmarks.peers import Missing
from featpipe.backends import gpu_problem
from featpipe.common.cupy_loader import load_cupy

CALLS = 20


def require_gpu() -> Any:
    """CuPy, with nothing left in its pool from an earlier row."""
    if problem := gpu_problem():
        raise Missing(problem)
    load_cupy().get_default_memory_pool().free_all_blocks()
    return load_cupy()


def time_on_gpu(*calls: Callable[[], object]) -> list[float]:
    """The least seconds, on the clock, from each call until the device is idle."""
    wait = load_cupy().cuda.runtime.deviceSynchronize

    def once(call: Callable[[], object]) -> float:
        wait()
        start = time.perf_counter()
        call()
        wait()
        return time.perf_counter() - start

    return [min(once(call) for _ in range(CALLS)) for call in calls]
