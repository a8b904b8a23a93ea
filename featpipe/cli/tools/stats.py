"""Making CMVN statistics."""

from collections.abc import Callable

import numpy as np

from featpipe.backends import device_name, get_backend
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import Binary, Floats, Skip, counting, find, read_entries, repeat_check, write_result
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.engine.statistics import Measurement, Stats, Totals
from featpipe.errors import DataError, OptionError
from featpipe.io.rows import FLOAT, Rows
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import is_wspecifier
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions

Measure = Callable[[str, Rows], Stats]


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
        weights = job.lookup(options.weights, "vector", whole=True) if options.weights else None

        def measure(key: str, feats: Rows) -> Stats:
            return statistics_of(job, feats, find(weights, key) if weights else None)

        if options.spk2utt:
            _by_speaker(job, options.spk2utt, source, measure, job.writer(sink, "matrix"))
        else:
            writer, totals = job.writer(sink, "matrix") if is_wspecifier(sink) else None, Totals()
            for key, feats in read_entries(job, source, read=Entry.open):
                with counting(job, key):
                    if writer:
                        writer.write(key, measure(key, feats))
                    else:
                        totals.add(measure(key, feats)[None])
            if totals.total is not None:
                write_result(call, job, totals.total.astype(np.float32))
    return job.status


def _by_speaker(job: Job, spk2utt: str, source: str, measure: Measure, writer: TableWriter) -> None:
    table, check_new = job.lookup(source, "matrix"), repeat_check(job, spk2utt)
    for speaker, keys in read_entries(job, spk2utt, "tokens"):
        totals = Totals()
        for key in keys:
            with counting(job, key):
                check_new(key)
                if (feats := table.open(key)) is None:
                    raise Skip(f"{source} has no entry for it")
                totals.add(measure(key, feats)[None])
        if totals.total is None:
            messages.warn(f"the speaker {speaker} has no usable utterance, and so no statistics")
        else:
            writer.write(speaker, totals.total)


def statistics_of(job: Job, feats: Rows, weights: Floats | None = None) -> Stats:
    """Of one utterance of any length. They are summed on the host, which is quicker than sending them to a GPU."""
    if weights is not None and len(weights) != feats.shape[0]:
        raise Skip(f"it has {feats.shape[0]} frames but {len(weights)} weights")
    backend = get_backend("reference" if device_name(job.options.device) == "reference" else "cpu")
    measurement, start = Measurement(backend), 0
    try:
        for chunk in feats.pieces(FLOAT):
            measurement.add(chunk, None if weights is None else weights[start : start + len(chunk)])
            start += len(chunk)
        stats = measurement.result()
    except DataError as error:
        raise Skip(error) from None
    if stats is None:
        raise Skip("it has no frames")
    return stats
