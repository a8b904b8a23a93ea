"""Making CMVN statistics."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from featpipe import messages
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import Binary, Counted, Lookup, as_floats, write_result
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
