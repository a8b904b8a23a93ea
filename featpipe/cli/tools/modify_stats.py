"""Changing CMVN statistics."""

import functools

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.listings import matrix_stacks
from featpipe.cli.tools.matrices import TABLE_JOB
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io.places import picked
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.stages.normalisation import CmvnStage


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
        for stack in matrix_stacks(job, source):
            if stack.shape[0] != 2:
                raise DataError(f"{source}, {stack.keys[0]}: statistics have 2 rows, not {stack.shape[0]}")
            keys, stats = stack.keys, stack.read().astype(np.float64, copy=False)
            [skip] = skipped(stats.shape[2] - 1).nonzero()
            stats[:, 0, skip], stats[:, 1, skip] = 0, stats[:, 0, -1:]
            if call[Conversion].convert_to_mean_and_var:
                keys, stats = _means_and_variances(job, keys, stats)
            writer.write_batch(keys, stats.reshape(2 * len(keys), stats.shape[2]), [2] * len(keys))
            job.done(len(keys))
    return job.status


def _means_and_variances(
    job: Job, keys: list[str], stats: NDArray[np.float64]
) -> tuple[list[str], NDArray[np.float64]]:
    counts = stats[:, 0, -1]
    for row in np.flatnonzero(~(counts > 0)):
        job.skip(keys[row], f"its count of frames is {counts[row]:g}")
    usable = np.flatnonzero(counts > 0)
    with np.errstate(all="ignore"):
        moments = stats[usable, :, :-1] / counts[usable, None, None]
        moments[:, 1] -= moments[:, 0] ** 2
    return picked(keys, usable), moments
