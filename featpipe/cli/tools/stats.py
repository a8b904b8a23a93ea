"""Making and changing CMVN statistics."""

import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from featpipe import messages
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, Binary, Counted, Lookup, Unusable, as_floats, write_result
from featpipe.cli.tools.measure import Meter, Stats
from featpipe.errors import DataError, OptionError
from featpipe.io.rows import Rows
from featpipe.io.tables.specifiers import is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.options import Options, option

T = TypeVar("T")


class Grouping(Options):
    spk2utt: str = option("", "Rspecifier of each speaker's utterances; the output is then by speaker.")
    weights: str = option("", "Rspecifier of a vector for each utterance, with a weight for each frame.")


@command(
    "FEATS-RSPECIFIER OUTPUT",
    Grouping,
    Binary,
    JobOptions,
    example="scp:feats.scp global.stats\n--spk2utt=ark:spk2utt scp:feats.scp ark,scp:cmvn.ark,cmvn.scp",
)
def compute_cmvn_stats(call: Call) -> int:
    """Sum the statistics for mean and variance normalisation.

    If OUTPUT is a wspecifier, it gets those of each utterance or speaker. A file gets those of everything.
    """
    options, (source, sink) = call[Grouping], call.args
    if options.spk2utt and not is_wspecifier(sink):
        raise OptionError(f"--spk2utt gives a table, but {sink} names one matrix; did you mean ark:{sink}?")
    with Job(call[JobOptions]) as job:
        meter = Meter(job.options.device)
        weights = Lookup(job, options.weights, "vector") if options.weights else None

        def measure(key: str, rows: Rows) -> Stats:
            return meter.measure(rows, as_floats(weights.find(key)).read() if weights else None)

        if not is_wspecifier(sink):
            total = _total(job, job.rows(source, "matrix"), measure)
            if total is not None:
                write_result(call, job, total.astype(np.float32))
        elif options.spk2utt:
            writer, feats = job.writer(sink, "matrix"), Lookup(job, source)
            for speaker, keys in job.values(options.spk2utt, "tokens"):
                total = _total(job, ((key, feats) for key in keys), lambda key, table: measure(key, table.find(key)))
                if total is None:
                    messages.warn(f"the speaker {speaker} has no usable utterance, and so no statistics")
                else:
                    writer.write(speaker, total)
        else:
            writer = job.writer(sink, "matrix")
            for key, rows in job.rows(source, "matrix"):
                with Counted(job, key):
                    writer.write(key, measure(key, rows))
    return job.status


def _total(job: Job, entries: Iterable[tuple[str, T]], measure: Callable[[str, T], Stats]) -> Stats | None:
    total = None
    for key, entry in entries:
        with Counted(job, key):
            stats = measure(key, entry)
            if total is not None and total.shape != stats.shape:
                raise DataError(
                    f"{key} has dimension {stats.shape[1] - 1}, but the utterances before it have {total.shape[1] - 1}"
                )
            total = stats if total is None else total + stats
    return total


class Conversion(Options):
    convert_to_mean_and_var: bool = option(False, "Write a row of means and a row of variances instead.")


@command(
    "[COLUMNS] STATS-RSPECIFIER STATS-WSPECIFIER", Conversion, TABLE_JOB, example="0:1:2 scp:cmvn.scp ark:faked.ark"
)
def modify_cmvn_stats(call: Call) -> int:
    """Change statistics so that some columns are not normalised.

    COLUMNS, such as 13:14:15, get a mean of 0 and a variance of 1.
    """
    from featpipe.stages.normalisation import CmvnStage

    *columns, source, sink = call.args
    try:
        skipped = functools.cache(CmvnStage(skip_dims="".join(columns)).skipped)
    except OptionError:
        raise OptionError(f"{columns[0]}: expected columns joined by colons, such as 13:14:15") from None
    convert = call[Conversion].convert_to_mean_and_var
    with Job(call[JobOptions]) as job:
        writer = job.writer(sink, "matrix")
        for key, matrix in job.values(source, "matrix"):
            if len(matrix) != 2:
                raise DataError(f"{source}, {key}: statistics have 2 rows, not {len(matrix)}")
            stats = matrix.astype(np.float64, copy=False)
            count, sums = stats[0, -1], stats[:, :-1]
            skip = skipped(sums.shape[1])
            sums[0][skip], sums[1][skip] = 0, count
            with Counted(job, key):
                writer.write(key, _mean_and_variance(sums, count) if convert else stats)
    return job.status


def _mean_and_variance(sums: Stats, count: float) -> Stats:
    if not count > 0:
        raise Unusable(f"its count of frames is {count:g}")
    mean, square = sums / count
    return np.stack([mean, square - mean**2])
