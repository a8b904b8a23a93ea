"""A quick guess at the size of a job's input. It runs no command and takes nothing from a pipe."""

import contextlib
import itertools
import os
from typing import NamedTuple

from featpipe.errors import FeatpipeError
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import is_rspecifier, parse_rspecifier
from featpipe.jobs.source import is_file, kind_of
from featpipe.jobs.task import Task

HOUR_BYTES = 115_200_000  # Of 16-bit audio at 16 kHz, and of 80-dimensional features too
UNSEEN_BYTES = HOUR_BYTES // 360  # Ten seconds, for an utterance that a command gives
SAMPLE = 16


class Survey(NamedTuple):
    """Zero where it is unknown."""

    utterances: int = 0
    hours: float = 0.0


def survey(task: Task) -> Survey:
    with contextlib.suppress(OSError, FeatpipeError):  # Reading the input will report it.
        count, nbytes = _table(task) if is_rspecifier(task.source) else _files(task.source)
        if task.segments:
            count = _lines(task.segments) if os.path.isfile(task.segments) else 0
        return Survey(count, nbytes / HOUR_BYTES)
    return Survey()


def _files(path: str) -> tuple[int, int]:
    if not os.path.isdir(path):
        return 1, os.path.getsize(path)
    names = os.listdir(path)
    sizes = [os.path.getsize(os.path.join(path, name)) for name in names[:: len(names) // SAMPLE + 1]]
    return len(names), len(names) * sum(sizes) // max(1, len(sizes))


def _table(task: Task) -> tuple[int, int]:
    spec = parse_rspecifier(task.source)
    if not is_file(spec.name):
        return 0, 0
    kind = kind_of(task)
    with TableReader(task.source, kind, allow_commands=False) as reader:
        sizes = [_size(entry, kind) for entry in itertools.islice(reader, SAMPLE)]
    mean = max(1, sum(sizes) // max(1, len(sizes)))
    if spec.kind == "ark":
        nbytes = os.path.getsize(spec.name)
        return len(sizes) if len(sizes) < SAMPLE else nbytes // mean, nbytes
    count = _lines(spec.name)
    return count, count * mean


def _size(entry: Entry, kind: str) -> int:
    if entry.location is None:
        return entry.nbytes
    if os.path.isfile(entry.location):
        return os.path.getsize(entry.location)
    if kind == "matrix" and os.path.isfile(entry.location.rpartition(":")[0]):
        with contextlib.suppress(FeatpipeError), entry.open() as rows:
            return 4 * rows.shape[0] * rows.shape[1]
    return UNSEEN_BYTES


def _lines(name: str) -> int:
    with open(name, "rb") as file:
        return max(1, sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")))
