"""Kaldi's measure of how alike two tables of features are."""

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, Floats, Skip, counting, find, read_floats
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.jobs.job import INCOMPLETE, Job
from featpipe.jobs.settings import JobOptions

BLOCK_FRAMES = 4096  # More would lose precision as they are summed in float32.


class Threshold(Options):
    threshold: float = option(0.99, "Below this mean similarity, the exit status is 1.")


@command("FEATS-RSPECIFIER OTHER-RSPECIFIER", Threshold, TABLE_JOB, example="--threshold=0.98 scp:a.scp scp:b.scp")
def compare_feats(call: Call) -> int:
    """Say how alike two tables of features are.

    A column's similarity is 2 sum(x y) / (sum(x x) + sum(y y)) over all frames, which is 1 only if x equals y. For the
    largest difference instead, use featpipe diff.
    """
    threshold, total = call[Threshold].threshold, None
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        others = job.lookup(call.args[1], "matrix", whole=True)
        for key, feats in read_floats(job, call.args[0]):
            with counting(job, key):
                sums = _products(feats, find(others, key))
                if total is not None and total.shape != sums.shape:
                    raise DataError(f"it has dimension {feats.shape[1]}, but those before it have {total.shape[1]}")
                total = sums if total is None else total + sums
        if total is not None:
            squares = total[0] + total[1]
            similarity = np.where(squares == 0, 1, 2 * total[2] / squares)  # Two columns of zeros are the same.
            is_similar = similarity.mean() >= threshold
            messages.log(f"the similarity of each column is {' '.join(f'{x:g}' for x in similarity)}")
            verdict = "similar" if is_similar else "not similar"
            messages.log(f"its mean is {similarity.mean():g}, so by --threshold={threshold:g} they are {verdict}")
    return job.status or (0 if total is not None and is_similar else INCOMPLETE)


def _products(first: Floats, second: Floats) -> NDArray[np.float64]:
    """For each column, the sums of x x, y y and x y."""
    if first.shape[1] != second.shape[1]:
        raise Skip(f"it has dimension {first.shape[1]} in the first table and {second.shape[1]} in the second")
    if first.shape != second.shape:  # Skipping these could make tables with different framing pass for alike.
        raise DataError(f"it has {first.shape[0]} frames in the first table and {second.shape[0]} in the second")
    if not first.shape[0]:
        raise Skip("it has no frames")
    sums = np.zeros((3, first.shape[1]))
    for start in range(0, len(first), BLOCK_FRAMES):
        x, y = first[start : start + BLOCK_FRAMES], second[start : start + BLOCK_FRAMES]
        sums += [np.einsum("ij,ij->j", *pair) for pair in ((x, x), (y, y), (x, y))]
    return sums
