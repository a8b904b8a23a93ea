"""Sums of matrices, and functions of their values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.listings import Stack, matrix_stacks
from featpipe.cli.tools.matrices import (
    ABSENT,
    TABLE_JOB,
    Binary,
    ComputedRows,
    Counted,
    Floats,
    Unusable,
    as_floats,
    combine,
    floats,
    write_result,
)
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.rows import ArrayRows, PartRows, Rows, spooled
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import INCOMPLETE, Job
from featpipe.jobs.settings import JobOptions

LOG_FLOOR = 1e-20
Total = NDArray[np.float64] | Rows  # A large one lies in a spool.


class Functions(Options):
    scale: float = option(1.0, "First, multiply by this.", low=-1e38, high=1e38)
    apply_log: bool = option(False, f"Then take the logarithm, of at least {LOG_FLOOR}.")
    apply_exp: bool = option(False, "Or take the exponential.")
    apply_softmax_per_row: bool = option(False, "Or take each row's softmax.")
    apply_power: float = option(1.0, "Last, raise to this power.", low=-1e38, high=1e38)

    def check(self) -> None:
        if self.apply_log + self.apply_exp + self.apply_softmax_per_row > 1:
            raise OptionError("give only one of --apply-log, --apply-exp and --apply-softmax-per-row")

    def apply(self, key: str, x: Floats) -> Floats:
        """In place."""
        with np.errstate(all="ignore"):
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
                raise DataError(f"{key}: --apply-power={self.apply_power:g} cannot be taken of its negative values")
            if self.apply_power != 1:
                x **= self.apply_power
        return x


@command("INPUT OUTPUT", Functions, Binary, TABLE_JOB, example="--binary=false lda.mat -")
def copy_matrix(call: Call) -> int:
    """Copy matrices, perhaps through a function.

    INPUT and OUTPUT are both tables, or both single files.
    """
    functions = call[Functions]

    def mapped(key: str, inputs: list[Rows]) -> Rows:
        [rows] = inputs
        return ComputedRows(rows.shape, lambda start, count: functions.apply(key, floats(rows, start, count)))

    return combine(call, mapped)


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
    if len(sources) == 1 and is_rspecifier(sources[0]) and not is_wspecifier(sink):
        return _total(call)
    weights, counts = call[Weights].of(len(sources)), {"keys": 0, "missing": 0}

    def added(key: str, inputs: list[Rows]) -> Rows:
        counts["keys"] += 1
        counts["missing"] += inputs.count(ABSENT)
        terms = []
        for name, rows, weight in zip(sources, inputs, weights, strict=True):
            if rows is ABSENT:
                messages.warn(f"{name} has no entry for {key}, so its sum lacks that term")
            elif rows.shape == inputs[0].shape:
                terms.append((rows, weight))
            elif is_wspecifier(sink):
                messages.warn(f"{key} has the shape {rows.shape} in {name}, not {inputs[0].shape}; its sum lacks that")
            else:
                raise DataError(f"{name} has the shape {rows.shape}, but {sources[0]} has {inputs[0].shape}")
        return _weighted_sum(terms)

    status = combine(call, added, optional=True)
    return status or (INCOMPLETE if 2 * counts["missing"] >= counts["keys"] else 0)


def _weighted_sum(terms: Sequence[tuple[Rows, float]]) -> Rows:
    def term(index: int, start: int, count: int) -> Floats:
        rows, weight = terms[index]
        x = floats(rows, start, count)
        return x if weight == 1 else np.multiply(x, weight, out=x)

    def compute(start: int, count: int) -> Floats:
        with np.errstate(all="ignore"):
            total = term(0, start, count)
            for index in range(1, len(terms)):
                total += term(index, start, count)
        return total

    return ComputedRows(terms[0][0].shape, compute)


def _zeros(shape: tuple[int, ...]) -> Total:
    is_large = 8 * math.prod(shape) > limits.TOTAL_MEMORY_BYTES
    return ArrayRows(np.broadcast_to(0.0, shape)) if is_large else np.zeros(shape)


def _added(total: Total, rows: Rows) -> Total:
    """A matrix that is refused leaves the total as it was."""
    if rows.shape != total.shape:
        raise Unusable(f"it has the shape {rows.shape}, but those before it have {total.shape}")
    if isinstance(total, Rows):
        return spooled(a + _finite(b) for a, b in zip(total.pieces(), rows.pieces(), strict=True))
    total += _finite(rows.read())
    return total


def _addable(stack: Stack, shape: tuple[int, ...]) -> NDArray[Any] | None:
    """The matrices, if there are several and none has to be skipped."""
    if len(stack.keys) > 1 and stack.shape == shape and np.isfinite(matrices := stack.read()).all():
        return matrices
    return None


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise Unusable("it holds a NaN or an infinity")
    return values


def _total(call: Call) -> int:
    if call[Weights].changed():
        raise OptionError("--scale1, --scale2 and --average do not apply to the total of one table")
    total: Total | None = None
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        for stack in matrix_stacks(job, call.args[0]):
            keys, (length, _) = stack.keys, stack.shape
            if isinstance(total, np.ndarray) and (matrices := _addable(stack, total.shape)) is not None:
                total = np.add.reduce(np.concatenate([total[None], matrices]))  # NumPy adds these one after another.
                job.done(len(keys))
                continue
            for index, key in enumerate(keys):
                with Counted(job, key):
                    if not length:
                        raise Unusable("the matrix is empty")
                    total = _zeros(stack.shape) if total is None else total
                    total = _added(total, PartRows(stack.rows, index * length, length))
        if total is not None:
            write_result(call, job, as_floats(total if isinstance(total, Rows) else ArrayRows(total)))
    return job.status or (INCOMPLETE if job.num_skipped >= job.num_done else 0)
