"""Joining matrices side by side, or end to end."""

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, Binary, Floats, Skip, map_matrices, read_file, write_result
from featpipe.common.options import Options, option
from featpipe.io import limits
from featpipe.io.recipes.features import concatenated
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

    def paste(*parts: Floats) -> Floats:
        lengths = [len(part) for part in parts]
        if not min(lengths):
            raise Skip(f"{call.args[lengths.index(0)]} has no frames for it")
        if max(lengths) - min(lengths) > tolerance:
            raise Skip(f"the inputs have {lengths} frames, but --length-tolerance is {tolerance}")
        return _side_by_side([part[: min(lengths)] for part in parts])

    return map_matrices(call, paste)


@command("FEATS VECTORS OUTPUT", Binary, TABLE_JOB, example="scp:feats.scp ark:ivectors.ark ark:out.ark")
def append_vector_to_feats(call: Call) -> int:
    """Append each utterance's vector, such as an i-vector, to all of its frames.

    The arguments are all tables, or all single files.
    """

    def append(feats: Floats, vector: Floats) -> Floats:
        return _side_by_side([feats, np.broadcast_to(vector, (len(feats), len(vector)))])

    return map_matrices(call, append, ["matrix", "vector"])


@command("FIRST SECOND [MORE...] OUTPUT", Binary, TABLE_JOB, example="a.mat b.mat joined.mat")
def concat_feats(call: Call) -> int:
    """Join single matrices end to end."""
    with Job(call[JobOptions]) as job:
        named: list[tuple[str, Floats]] = []
        for name in call.args[:-1]:
            named.append((name, read_file(job, name)))
            limits.check_matrix_bytes(sum(matrix.nbytes for _, matrix in named))
        write_result(call, job, concatenated(named))
        job.done()
    return job.status


def _side_by_side(parts: list[Floats]) -> Floats:
    limits.check_matrix_bytes(sum(part.nbytes for part in parts))
    return np.concatenate(parts, axis=1)
