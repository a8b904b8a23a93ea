"""The loop of the tools that work on whole matrices, and its parts for a tool with a loop of its own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call
from featpipe.cli.flags import Flags
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions

if TYPE_CHECKING:
    from featpipe.io.tables.random_access import RandomAccess

Floats = NDArray[np.float32]

TABLE_JOB = Flags(JobOptions, hide=["device", "num_threads", "seed"])


class Binary(Options):
    binary: bool = option(True, "Write a single output file in binary. A table's form is set by its wspecifier.")


class Skip(DataError):
    """A reason to skip one utterance. Any other error ends the job."""


def map_matrices(call: Call, function: Callable[..., Floats], kinds: Sequence[str] = ()) -> int:
    """Write `function(*inputs)` for each key of the first table, or once if the arguments are single files.

    The last argument is the output. The inputs come as float32, and are matrices unless `kinds` says otherwise.
    """
    *names, sink = call.args
    inputs = list(zip(names, kinds or ["matrix"] * len(names), strict=True))
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        if is_rspecifier(names[0]) or is_wspecifier(sink):
            matrices, writer = read_floats(job, *inputs[0]), job.writer(sink, "matrix")
            tables = [job.lookup(name, kind, whole=True) for name, kind in inputs[1:]]
            for key, matrix in matrices:
                with counting(job, key):
                    writer.write(key, function(matrix, *(find(table, key) for table in tables)))
        else:
            values = [read_file(job, name, kind) for name, kind in inputs]
            with counting(job, names[0]):
                write_result(call, job, function(*values))
    return job.status


def read_entries(
    job: Job, rspecifier: str, kind: str = "matrix", read: Callable[[Entry], Any] = Entry.value
) -> Iterator[tuple[str, Any]]:
    """Each key of a table with what `read` makes of its entry: the value, or with `Entry.open` the unread rows.

    An entry that cannot be read is fatal, or is skipped under the option `p`. A strict job skips a repeated key.
    """
    reader = job.reader(rspecifier, kind, whole=kind != "audio" and read is not Entry.open)
    check_new = repeat_check(job, rspecifier)

    def entries() -> Iterator[tuple[str, Any]]:
        for entry, value in reader.values(read, job.skip):
            try:
                check_new(entry.key)
            except Skip as reason:
                job.skip(entry.key, reason.located(entry.where))
            else:
                yield entry.key, value

    return entries()


def repeat_check(job: Job, name: str) -> Callable[[str], None]:
    """A function for each key of the input `name`. In a strict job, it raises `Skip` for one that came before."""
    seen, is_strict = set[str](), job.options.is_strict

    def check_new(key: str) -> None:
        if key in seen:
            raise Skip("the key has come before")
        if is_strict:
            seen.add(key)
            limits.check_key_count(len(seen), name)

    return check_new


def read_floats(job: Job, rspecifier: str, kind: str = "matrix") -> Iterator[tuple[str, Floats]]:
    return ((key, as_floats(value)) for key, value in read_entries(job, rspecifier, kind))


def find(table: "RandomAccess", key: str) -> Floats:
    if (value := table.get(key)) is None:
        raise Skip(f"{table.name} has no entry for {key}")
    return as_floats(value)


def as_floats(value: NDArray[Any]) -> Floats:
    """Kaldi's tools narrow doubles."""
    if value.dtype == np.float32:
        return value
    with np.errstate(over="ignore"):
        return value.astype(np.float32)


@contextlib.contextmanager
def counting(job: Job, key: str) -> Iterator[None]:
    """Count the block as done or, if it raises `Skip`, as skipped. Any other fault in the data gets the key."""
    try:
        yield
    except Skip as reason:
        job.skip(key, reason)
    except DataError as error:
        raise error.located(key=key) from None
    else:
        job.done()


def warn_or_skip(job: Job, trouble: str, instead: str) -> None:
    """For an utterance of which Kaldi warns, and then does something `instead`. A strict job skips it."""
    if job.options.is_strict:
        raise Skip(trouble)
    messages.warn(f"{trouble}, so {instead}")


def read_file(job: Job, rxfilename: str, kind: str = "matrix") -> Floats:
    from featpipe.io.formats.objects import read_matrix

    job.reads(rxfilename)
    return as_floats(read_matrix(rxfilename, kind, allow_commands=job.options.allow_commands))


def write_result(call: Call, job: Job, matrix: NDArray[Any]) -> None:
    """To the single file that the last argument names."""
    from featpipe.io.formats.objects import write_matrix

    write_matrix(call.args[-1], matrix, binary=call[Binary].binary, outputs=job.outputs)
