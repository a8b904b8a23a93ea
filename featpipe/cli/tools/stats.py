"""Making CMVN statistics."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from featpipe.backends.base import Backend
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import Binary, Floats, floats, write_result
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.engine.statistics import Measurement, Stats, Totals, measure
from featpipe.errors import DataError, OptionError
from featpipe.io.corpora.kaldi import Reordered
from featpipe.io.corpora.layouts import open_table
from featpipe.io.corpora.source import Reading
from featpipe.io.corpora.weighted import WeightsBeside
from featpipe.io.files.spooled_list import SpooledList
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.speakers import open_spk2utt
from featpipe.io.tables.specifiers import is_wspecifier
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.job import Job
from featpipe.jobs.outcomes import Outcomes
from featpipe.jobs.runner import compute
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import Features, Sink
from featpipe.jobs.task import Task

Speaker = tuple[str, int]  # A name, and a number of utterances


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
        task = Task(None, source, sink, skip_empty=True)
        speakers, keys = _speakers_and_keys(job, options.spk2utt) if options.spk2utt else (None, None)
        reading = Reading("matrix", job.options.allow_commands)
        features = open_table(source, reading) if keys is None else Reordered(source, reading, keys)
        weights = WeightsBeside(features, job.lookup(options.weights, "vector")) if options.weights else None
        writer = job.writer(sink, "matrix") if is_wspecifier(sink) else None
        sums = _Sums(writer, speakers, weights)
        compute(job, task, sums, weights or features)
        sums.finish_speakers()
        if writer is None and sums.totals.total is not None:
            write_result(call, job, sums.totals.total.astype(np.float32))
    return job.status


def _speakers_and_keys(job: Job, spk2utt: str) -> tuple[Iterator[Speaker], Iterator[str]]:
    speakers, keys = SpooledList[Speaker](), SpooledList[str]()
    reader = job.hold(open_spk2utt(spk2utt, allow_commands=job.options.allow_commands))
    for name, own in job.readable(reader, Entry.value):
        before = len(keys)
        keys.extend(own)
        speakers.append((name, len(keys) - before))
    return iter(speakers), iter(keys)


def _misfit(frames: int, weights: Rows) -> str:
    return f"it has {frames} frames but {weights.shape[0]} weights"


def _packed(weights: WeightsBeside, features: Features) -> Floats:
    """A weight for each row. An utterance that has more or fewer gets a problem."""
    packed, start = np.zeros(len(features.rows), np.float32), 0
    for row, (key, size) in enumerate(zip(features.keys, features.sizes.tolist(), strict=True)):
        if (own := weights.of(key)).shape[0] == size:
            own.read_into(packed[start : start + size])
        else:
            features.problems.setdefault(row, _misfit(size, own))
        start += size
    return packed


class _Sums(Sink):
    """Measures utterances, and writes their statistics one by one or by speaker. With no `writer`, it adds them up."""

    def __init__(
        self, writer: TableWriter | None, speakers: Iterator[Speaker] | None, weights: WeightsBeside | None
    ) -> None:
        self._writer, self._weights, self.totals = writer, weights, Totals()
        self._speakers, self._speaker = speakers, next(speakers, None) if speakers else None
        self._seen = 0  # Of that speaker's utterances
        self._measured: deque[Stats] = deque()  # Of the utterances that are not recorded yet

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> Iterable[Stats]:
        if not len(features.rows):
            return ()
        weights = _packed(self._weights, features) if self._weights else None
        stats, failed = measure(backend, features.rows, features.sizes, weights)
        features.fail(failed, NOT_FINITE_REASON)
        return stats[features.kept()]

    def write(self, shard: int, encoded: Iterable[Stats]) -> int:
        self._measured.extend(encoded)
        return 0

    def write_long(self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[Floats]) -> int:
        measurement, frames = Measurement(backend), 0
        weights = self._weights.of(key) if self._weights else None
        for piece in pieces:
            if weights is None:
                measurement.add(backend.upload(piece))
            elif frames + len(piece) <= weights.shape[0]:
                measurement.add(backend.upload(piece), floats(weights, frames, len(piece)))
            frames += len(piece)
        if weights and frames != weights.shape[0]:
            raise DataError(_misfit(frames, weights))
        return self.write(shard, [stats for stats in [measurement.result()] if stats is not None])

    def record(self, outcomes: Outcomes) -> None:
        if self._weights:
            self._weights.release(outcomes.keys)
        for row, key in enumerate(outcomes.keys):
            self.finish_speakers()
            self._seen += 1
            if row in outcomes.problems:
                continue
            if self._writer and self._speakers is None:
                self._writer.write(key, self._measured.popleft())
                continue
            try:
                self.totals.add(self._measured.popleft()[None])
            except DataError as error:
                raise DataError(f"{key} {str(error).removeprefix('it ')}") from None

    def finish_speakers(self) -> None:
        """Write the statistics of those whose utterances have all been recorded."""
        while self._writer and self._speakers and self._speaker and self._seen == self._speaker[1]:
            name, self._speaker = self._speaker[0], next(self._speakers, None)
            if self.totals.total is None:
                messages.warn(f"the speaker {name} has no usable utterance, and so no statistics")
            else:
                self._writer.write(name, self.totals.total)
            self.totals, self._seen = Totals(), 0
