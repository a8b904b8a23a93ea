"""Changing CMVN statistics."""

import functools

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, Skip, counting, read_entries
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.stages.normalisation import CmvnStage


class StatsOptions(Options):
    convert_to_mean_and_var: bool = option(False, "Write a row of means and a row of variances instead.")


@command(
    "[COLUMNS] STATS-RSPECIFIER STATS-WSPECIFIER", StatsOptions, TABLE_JOB, example="0:1:2 scp:cmvn.scp ark:faked.ark"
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
    convert = call[StatsOptions].convert_to_mean_and_var
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        writer = job.writer(sink, "matrix")
        for key, matrix in read_entries(job, source):
            with counting(job, key):
                if len(matrix) != 2:
                    raise DataError(f"statistics have 2 rows, not {len(matrix)}", where=source)
                stats, [faked] = matrix.astype(np.float64), skipped(matrix.shape[1] - 1).nonzero()
                stats[0, faked], stats[1, faked] = 0, stats[0, -1]
                writer.write(key, _means_and_variances(stats) if convert else stats)
    return job.status


def _means_and_variances(stats: NDArray[np.float64]) -> NDArray[np.float64]:
    if not (count := stats[0, -1]) > 0:
        raise Skip(f"its count of frames is {count:g}")
    moments = stats[:, :-1] / count
    moments[1] -= moments[0] ** 2
    return moments
