"""What the tools that work on whole matrices have in common. A long matrix passes through them in pieces."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call
from featpipe.cli.flags import Flags
from featpipe.cli.tools.listings import matrix_groups
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io.rows import ArrayRows, Rows, piece_rows
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier, parse_rspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions

Floats = NDArray[np.float32]

TABLE_JOB = Flags(JobOptions, hide=["device", "num_threads", "seed"])
ABSENT = ArrayRows(np.zeros((0, 0), np.float32))


class Binary(Options):
    binary: bool = option(True, "Write a single output file in binary. A table's form is set by its wspecifier.")


class Unusable(DataError):
    """A reason to skip one utterance. Any other error ends the job."""


class ComputedRows(Rows):
    """Float32 rows that `compute(start, count)` makes when they are read."""

    dtype = np.dtype(np.float32)

    def __init__(self, shape: tuple[int, ...], compute: Callable[[int, int], Floats]) -> None:
        self.shape, self._compute = shape, compute

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        out[...] = self._compute(start, len(out))

    def read(self) -> Floats:
        return self._compute(0, self.shape[0])


def floats(rows: Rows, start: int, count: int) -> Floats:
    out = np.empty((count, *rows.shape[1:]), np.float32)
    rows.read_into(out, start)
    return out


def as_floats(rows: Rows) -> Rows:
    """Kaldi's tools narrow doubles."""
    return rows if rows.dtype == np.float32 else ComputedRows(rows.shape, functools.partial(floats, rows))


def spans(rows: Rows) -> Iterator[tuple[int, int]]:
    """The start and the length of each piece."""
    step, length = piece_rows(rows.shape[1]), rows.shape[0]
    return ((first, min(step, length - first)) for first in range(0, length, step))


def end_to_end(parts: Sequence[Rows]) -> Rows:
    offsets, dim = list(itertools.accumulate((part.shape[0] for part in parts), initial=0)), parts[0].shape[1]

    def compute(start: int, count: int) -> Floats:
        out, done = np.empty((count, dim), np.float32), 0
        while done < count:
            index = bisect.bisect(offsets, start + done) - 1
            here = out[done : offsets[index + 1] - start]
            parts[index].read_into(here, start + done - offsets[index])
            done += len(here)
        return out

    return ComputedRows((offsets[-1], dim), compute)


class Counted:
    """Counts a block as done or, if it raises `Unusable`, as skipped."""

    def __init__(self, job: Job, key: str) -> None:
        self._job, self._key = job, key

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None:
            self._job.done()
        elif isinstance(error, Unusable):
            self._job.skip(self._key, error)
        return isinstance(error, Unusable)


class Lookup:
    """A table read by key. The rows of the latest `keep` keys stay open."""

    def __init__(self, job: Job, rspecifier: str, kind: str = "matrix", keep: int = 1) -> None:
        self.name, self._table, self.keep = rspecifier, job.lookup(rspecifier, kind), keep
        self._open: dict[str, Rows | None] = {}
        job.hold(contextlib.closing(self))

    def get(self, key: str) -> Rows | None:
        if key in self._open:
            self._open[key] = self._open.pop(key)  # It is the latest again.
        else:
            self.close(self.keep - 1)
            self._open[key] = self._table.open(key)
        return self._open[key]

    def find(self, key: str) -> Rows:
        rows = self.get(key)
        if rows is None:
            raise Unusable(f"{self.name} has no entry for {key}")
        return rows

    def close(self, keep: int = 0) -> None:
        while len(self._open) > keep:
            if rows := self._open.pop(next(iter(self._open))):
                rows.close()


def open_file(job: Job, rxfilename: str, kind: str = "matrix") -> Rows:
    from featpipe.io.formats.objects import open_object

    return job.hold(open_object(rxfilename, kind, allow_commands=job.options.allow_commands))


def write_result(call: Call, job: Job, matrix: Rows | NDArray[Any]) -> None:
    """To the file that the last argument names."""
    from featpipe.io.formats.objects import write_matrix

    write_matrix(call.args[-1], matrix, binary=call[Binary].binary, outputs=job.outputs)


def combine(
    call: Call, function: Callable[[str, list[Rows]], Rows], kinds: Sequence[str] = (), *, optional: bool = False
) -> int:
    """Write `function(key, inputs)` for each key of the first table, or once if the arguments are single files.

    The inputs are matrices, unless `kinds` says otherwise. If the others are `optional`, a missing one is `ABSENT`.
    """
    *sources, sink = call.args
    inputs = list(zip(sources, kinds or ["matrix"] * len(sources), strict=True))
    with Job(call[JobOptions]) as job:
        if is_rspecifier(sources[0]) or is_wspecifier(sink):
            parse_rspecifier(sources[0])
            writer, tables = job.writer(sink, "matrix"), [Lookup(job, *source) for source in inputs[1:]]
            for group in matrix_groups(job, *inputs[0]):
                results = []
                for table in tables:
                    table.keep = len(group)
                for key, first in group:
                    with Counted(job, key):
                        others = [(table.get(key) or ABSENT) if optional else table.find(key) for table in tables]
                        results.append((key, function(key, [first, *others])))
                writer.write_group(results)
        else:
            with Counted(job, sources[0]):
                write_result(call, job, function(sources[0], [open_file(job, *source) for source in inputs]))
    return job.status
