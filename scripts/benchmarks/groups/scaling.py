"""Ten times the input takes at most eleven times as long."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.corpus import Corpus
from benchmarks.groups import Group
from benchmarks.results import Result

group = Group("Ten times the input, on one core", place=70, one_core=True)

RUN = "featpipe run --num-threads=1 --utt2spk=ark:{utt2spk} scp:{wav} ark:/dev/null"
UTTERANCES_AN_HOUR = 100_000  # Of --hours, so that the default gives a million


def tenfold(bench: Bench, work: str, large: Corpus, small: Corpus) -> Result:
    ours, tenth = bench.time_commands(large.filled(RUN), small.filled(RUN))
    return Result(f"`run`, {work}", ours, "a tenth of that", tenth, at_most=11)


@group.row
def corpus(bench: Bench) -> Iterator[Result]:
    large = bench.corpus.lasting(10 * bench.corpus.hours)
    yield tenfold(bench, f"a corpus of {large.duration}", large, bench.corpus)


@group.row
def recording(bench: Bench) -> Iterator[Result]:
    small = bench.corpus.lasting(bench.corpus.hours / 10).joined
    yield tenfold(bench, f"one recording of {bench.corpus.duration}", bench.corpus.joined, small)


@group.row
def short_utterances(bench: Bench) -> Iterator[Result]:
    count = max(1, round(bench.corpus.hours * UTTERANCES_AN_HOUR / 10 / 1000)) * 1000
    small, large = map(bench.corpus.seconds, (count, 10 * count))
    yield tenfold(bench, f"{10 * count:,} utterances of one second", large, small)
