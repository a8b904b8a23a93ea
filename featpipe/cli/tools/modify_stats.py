"""Changing CMVN statistics."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB
from featpipe.errors import DataError, OptionError
from featpipe.io.files.commands import PIPE_BYTES
from featpipe.io.files.input import Input
from featpipe.io.formats.archive_index import index_block
from featpipe.io.formats.encoding import matrix_header
from featpipe.io.places import picked
from featpipe.io.tables.reader import Entry
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.options import Options, option
from featpipe.stages.normalisation import CmvnStage

Block = tuple[list[str], NDArray[np.float64]]  # Keys, and their statistics of shape (keys, 2, dim + 1)


class Conversion(Options):
    convert_to_mean_and_var: bool = option(False, "Write a row of means and a row of variances instead.")


@command(
    "[COLUMNS] STATS-RSPECIFIER STATS-WSPECIFIER", Conversion, TABLE_JOB, example="0:1:2 scp:cmvn.scp ark:faked.ark"
)
def modify_cmvn_stats(call: Call) -> int:
    """Change statistics so that some columns are not normalised.

    COLUMNS, such as 13:14:15, get a mean of 0 and a variance of 1.
    """
    *columns, source, sink = call.args
    try:
        skipped = functools.cache(CmvnStage(skip_dims="".join(columns)).skipped)
    except OptionError:
        raise OptionError(f"{columns[0]}: expected columns joined by colons, such as 13:14:15") from None
    with Job(call[JobOptions]) as job:
        writer = job.writer(sink, "matrix")
        for keys, stats in _blocks(job, source):
            [skip] = skipped(stats.shape[2] - 1).nonzero()
            stats[:, 0, skip], stats[:, 1, skip] = 0, stats[:, 0, -1:]
            if call[Conversion].convert_to_mean_and_var:
                keys, stats = _means_and_variances(job, keys, stats)
            writer.write_batch(keys, stats.reshape(2 * len(keys), stats.shape[2]), [2] * len(keys))
            job.done(len(keys))
    return job.status


def _means_and_variances(job: Job, keys: list[str], stats: NDArray[np.float64]) -> Block:
    counts = stats[:, 0, -1]
    for row in np.flatnonzero(~(counts > 0)):
        job.skip(keys[row], f"its count of frames is {counts[row]:g}")
    usable = np.flatnonzero(counts > 0)
    with np.errstate(all="ignore"):
        moments = stats[usable, :, :-1] / counts[usable, None, None]
        moments[:, 1] -= moments[:, 0] ** 2
    return picked(keys, usable), moments


def _blocks(job: Job, rspecifier: str) -> Iterator[Block]:
    """The reader takes any entry. In an archive, those like it that follow are then taken together."""
    reader = job.reader(rspecifier, "matrix")
    reader.source.read_ahead = PIPE_BYTES
    for key, matrix in job.readable(reader, Entry.value):
        if len(matrix) != 2:
            raise DataError(f"{rspecifier}, {key}: statistics have 2 rows, not {len(matrix)}")
        yield [key], matrix[None].astype(np.float64)
        if reader.spec.kind == "ark" and (block := _buffered(reader.source, matrix.shape[1]))[0]:
            yield block


def _buffered(source: Input, width: int) -> Block:
    """Take the binary statistics of that width with which the input's buffer starts."""
    block, header = source.buffered(), matrix_header(2, width, np.float64)
    body_bytes = 2 * width * 8
    if header not in bytes(block[:512]):  # Text or floats would be indexed in vain after every entry.
        return [], np.empty(0)
    index = index_block(block, "matrix")
    is_alike = (index.rows == 2) & (index.columns == width) & (index.lengths == len(header) + body_bytes)
    count = len(is_alike) if is_alike.all() else int(is_alike.argmin())
    if not count:
        return [], np.empty(0)
    at_any_byte = np.lib.stride_tricks.sliding_window_view(np.frombuffer(block, np.uint8), body_bytes)
    stats = at_any_byte[index.offsets[:count] + len(header)].view(np.float64).reshape(count, 2, width)
    source.skip(int(index.offsets[count - 1] + index.lengths[count - 1]))
    return index.keys[:count], stats
