"""Joining matrices side by side, or end to end."""

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    Binary,
    ComputedRows,
    Floats,
    Unusable,
    combine,
    end_to_end,
    floats,
    open_file,
    write_result,
)
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.rows import Rows
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Tolerance(Options):
    length_tolerance: int = option(0, "Lengths may differ by this many frames; the output has the least.", low=0)


@command(
    "FIRST SECOND [MORE...] OUTPUT",
    Tolerance,
    Binary,
    TABLE_JOB,
    example="--length-tolerance=2 scp:feats.scp ark:pitch.ark ark:pasted.ark",
)
def paste_feats(call: Call) -> int:
    """Join features side by side, frame by frame.

    The arguments are all tables, or all single files. The first table sets the order.
    """
    tolerance = call[Tolerance].length_tolerance

    def paste(_: str, parts: list[Rows]) -> Rows:
        lengths = [part.shape[0] for part in parts]
        if not min(lengths):
            raise Unusable(f"{call.args[lengths.index(0)]} has no frames for it")
        if max(lengths) - min(lengths) > tolerance:
            raise Unusable(f"the inputs have {lengths} frames, but --length-tolerance is {tolerance}")
        return _side_by_side(parts, min(lengths))

    return combine(call, paste)


@command("FEATS VECTORS OUTPUT", Binary, TABLE_JOB, example="scp:feats.scp ark:ivectors.ark ark:out.ark")
def append_vector_to_feats(call: Call) -> int:
    """Append each utterance's vector, such as an i-vector, to all of its frames.

    The arguments are all tables, or all single files.
    """

    def append(_: str, parts: list[Rows]) -> Rows:
        return _side_by_side(parts, parts[0].shape[0])

    return combine(call, append, ["matrix", "vector"])


@command("FIRST SECOND [MORE...] OUTPUT", Binary, TABLE_JOB, example="a.mat b.mat joined.mat")
def concat_feats(call: Call) -> int:
    """Join single matrices end to end."""
    with Job(call[JobOptions]) as job:
        opened = [(name, open_file(job, name)) for name in call.args[:-1]]
        named = [(name, rows) for name, rows in opened if rows.shape[0]] or opened[:1]
        first, dim = named[0][0], named[0][1].shape[1]
        for name, rows in named:
            if rows.shape[1] != dim:
                raise DataError(f"{name} has {rows.shape[1]} columns, but {first} has {dim}")
        write_result(call, job, end_to_end([rows for _, rows in named]))
        job.done()
    return job.status


def _side_by_side(parts: list[Rows], length: int) -> Rows:
    """A vector among the parts stands in every row."""
    width = sum(part.shape[-1] for part in parts)
    limits.check_shape(length, width)

    def compute(start: int, count: int) -> Floats:
        out, column = np.empty((count, width), np.float32), 0
        for part in parts:
            values = floats(part, start, count) if len(part.shape) == 2 else floats(part, 0, part.shape[0])
            if values.size:  # NumPy copies a row quicker as one item than as a run of floats.
                row = np.dtype((np.void, 4 * part.shape[-1]))
                out[:, column : column + part.shape[-1]].view(row)[...] = values.view(row)
            column += part.shape[-1]
        return out

    return ComputedRows((length, width), compute)
