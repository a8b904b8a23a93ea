"""Sums of matrices, and functions of their values."""

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    Binary,
    Floats,
    Skip,
    as_floats,
    counting,
    map_matrices,
    read_entries,
    read_floats,
    warn_or_skip,
    write_result,
)
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import INCOMPLETE, Job
from featpipe.jobs.settings import JobOptions

LOG_FLOOR = 1e-20


class Functions(Options):
    scale: float = option(1.0, "First, multiply by this.", low=-1e38, high=1e38)
    apply_log: bool = option(False, f"Then take the logarithm, of at least {LOG_FLOOR}.")
    apply_exp: bool = option(False, "Or take the exponential.")
    apply_softmax_per_row: bool = option(False, "Or take each row's softmax.")
    apply_power: float = option(1.0, "Last, raise to this power.", low=-1e38, high=1e38)

    def check(self) -> None:
        if self.apply_log + self.apply_exp + self.apply_softmax_per_row > 1:
            raise OptionError("give only one of --apply-log, --apply-exp and --apply-softmax-per-row")

    def apply(self, x: Floats) -> Floats:
        """In place."""
        if self.scale != 1:
            x *= self.scale
        if self.apply_log:
            np.log(np.maximum(x, LOG_FLOOR, out=x), out=x)
        elif self.apply_exp:
            np.exp(x, out=x)
        elif self.apply_softmax_per_row:
            x -= x.max(1, keepdims=True, initial=-np.inf)
            x /= np.exp(x, out=x).sum(1, keepdims=True)
        if self.apply_power % 1 and x.min(initial=0) < 0:
            raise DataError(f"--apply-power={self.apply_power:g} cannot be taken of its negative values")
        if self.apply_power != 1:
            x **= self.apply_power
        return x


@command("INPUT OUTPUT", Functions, Binary, TABLE_JOB, example="--binary=false lda.mat -")
def copy_matrix(call: Call) -> int:
    """Copy matrices, perhaps through a function.

    INPUT and OUTPUT are both tables, or both single files.
    """
    return map_matrices(call, call[Functions].apply)


class Weights(Options):
    scale1: float = option(1.0, "Weight of the first input.", low=-1e38, high=1e38)
    scale2: float = option(1.0, "Weight of the second input.", low=-1e38, high=1e38)
    average: bool = option(False, "Give every input the same weight, so that they add up to 1.")

    def of(self, count: int) -> list[float]:
        return [1 / count] * count if self.average else [self.scale1, self.scale2, *[1.0] * count][:count]


@command(
    "FIRST [MORE...] OUTPUT",
    Weights,
    Binary,
    TABLE_JOB,
    example="scp:cmvn.scp global.stats\n--average=true a.mat b.mat mean.mat",
)
def matrix_sum(call: Call) -> int:
    """Add matrices: all those of a table, several tables key by key, or single files.

    One table and an output file give the total of the table, as when speakers' statistics become global ones.
    """
    *sources, sink = call.args
    if is_wspecifier(sink):
        return _sum_by_key(call)
    if len(sources) == 1 and is_rspecifier(sources[0]):
        return _total(call)

    def added(*terms: Floats) -> Floats:
        for name, term in zip(sources, terms, strict=True):
            if term.shape != terms[0].shape:
                raise DataError(f"{name} has the shape {term.shape}, but {sources[0]} has {terms[0].shape}")
        first, *others = map(np.multiply, terms, call[Weights].of(len(terms)))
        return sum(others, first)

    return map_matrices(call, added)


def _sum_by_key(call: Call) -> int:
    first, *others, sink = call.args
    (first_weight, *weights), missing = call[Weights].of(1 + len(others)), 0
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        matrices, writer = read_floats(job, first), job.writer(sink, "matrix")
        tables = [job.lookup(name, "matrix", whole=True) for name in others]
        for key, total in matrices:
            with counting(job, key):
                total *= first_weight
                for table, weight in zip(tables, weights, strict=True):
                    if (term := table.get(key)) is None:
                        missing += 1
                        warn_or_skip(job, f"{table.name} has no entry for {key}", "its sum lacks that term")
                    elif term.shape != total.shape:
                        trouble = f"{key} has the shape {term.shape} in {table.name}, not {total.shape}"
                        warn_or_skip(job, trouble, "its sum lacks that term")
                    else:
                        total += weight * as_floats(term)
                writer.write(key, total)
    return job.status or (INCOMPLETE if 2 * missing >= job.num_done else 0)


def _total(call: Call) -> int:
    if call[Weights].changed():
        raise OptionError("--scale1, --scale2 and --average do not apply to the total of one table")
    total = None
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        for key, matrix in read_entries(job, call.args[0]):
            with counting(job, key):
                if not len(matrix):
                    raise Skip("the matrix is empty")
                if not np.isfinite(matrix).all():
                    raise Skip("it holds a NaN or an infinity")
                if total is None:
                    total = np.zeros(matrix.shape)
                if matrix.shape != total.shape:
                    raise Skip(f"it has the shape {matrix.shape}, but those before it have {total.shape}")
                total += matrix
        if total is not None:
            write_result(call, job, as_floats(total))
    return job.status or (INCOMPLETE if job.num_skipped >= job.num_done else 0)
