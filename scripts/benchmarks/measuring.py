"""Running a row, in a worker process, so that one that crashes, hangs or spoils its CUDA context costs no other."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.bench import Bench, Failure, Missing
from benchmarks.rows import Tolerance, all_rows

MOST_RUNS, PATIENCE = 5, 1.5  # Past the least number of runs, a quick side runs again for about this many seconds.
_bench_of = functools.cache(Bench)


class Figure(NamedTuple):
    label: str
    value: float
    start_up: float  # What was taken off the value
    output: list[Any]


def _measure(settings: Any, name: str, alone: bool, runs: int) -> list[Figure]:
    """The sides take turns, so that a busy spell falls on both. `alone` leaves out the peer, and leaves start-up in."""
    bench, row, cores = _bench_of(*settings), all_rows()[name], os.sched_getaffinity(0)
    bench.clean_up()
    generator = row.sides(bench)
    try:
        sides = list(itertools.islice(generator, 1 if alone else 2))
        os.sched_setaffinity(0, {max(cores)} if name.startswith("one-core/") else cores)
        start_ups = [0 if alone else min(side.start_up() for _ in range(3)) for side in sides]
        taken: list[list[float]] = [[] for _ in sides]
        for run in range(max(runs, MOST_RUNS) if row.unit == "s" else 1):
            for side, values in zip(sides, taken, strict=True):
                if run < runs or run * min(values) < PATIENCE:
                    values.append(side.measure())
        each = zip(sides, map(min, taken), start_ups, strict=True)
        return [Figure(side.label, (best - start) * side.scale, start, side.output()) for side, best, start in each]
    finally:
        os.sched_setaffinity(0, cores)
        generator.close()


class Worker:
    """It imports the featpipe in `root`, if that is given. `settings` are the arguments of Bench."""

    def __init__(self, settings: Any, root: Path | None = None) -> None:
        self._settings, self._root, self._pid = settings, root, 0

    def measure(self, name: str, alone: bool, runs: int, timeout: float) -> list[Figure]:
        if not self._pid:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=os.setsid)
            own_path, sys.path = sys.path, [str(self._root), *sys.path] if self._root else sys.path  # It inherits this.
            self._pid = self._pool.submit(os.getpid).result()
            sys.path = own_path
        try:
            return self._pool.submit(_measure, self._settings, name, alone, runs).result(timeout)
        except (Missing, Failure):
            raise
        except Exception as error:
            self.stop()
            print(error.__cause__ or "", file=sys.stderr)  # The worker's traceback
            raise Failure("it took longer than --timeout" if type(error) is TimeoutError else repr(error)) from None

    def stop(self) -> None:
        """End the process and its commands. The next row starts another."""
        if self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
            self._pool.shutdown()
        self._pid = 0


def largest_difference(ours: Sequence[Any], theirs: Sequence[Any], tolerance: Tolerance) -> float:
    """Raises Failure unless the outputs agree."""
    if list(map(np.shape, ours)) != list(map(np.shape, theirs)) or not sum(map(np.size, ours)):
        raise Failure("the outputs are empty, or have different shapes")
    differences = np.concatenate([np.abs(np.subtract(a, b)).ravel() for a, b in zip(ours, theirs, strict=True)])
    largest, share = float(differences.max()), np.mean(differences > tolerance.difference)
    if not np.isfinite(largest) or share > tolerance.outliers:
        raise Failure(f"{share:.3%} of the values differ by over {tolerance.difference:g}, and by up to {largest:.3g}")
    return largest
