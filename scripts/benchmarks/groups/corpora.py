"""Corpora as people have them, and features as recipes store them, beside what the host can do at best.

A time "less start-up" leaves out the same command's time on one file. A job is checked on its first utterances,
which must equal, bit for bit, those that come from WAV files that libsndfile decoded, with compression as a later step.
"""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.agreement import tables_agree
from benchmarks.bench import Bench, emptied
from benchmarks.corpus import Corpus
from benchmarks.gpu import require_gpu
from benchmarks.groups import Group
from benchmarks.groups.jobs import SHARDS, STAGES
from benchmarks.results import Result
from benchmarks.shell import Failure

group = Group("Real corpora, beside the host's limits", place=1)

HOST_LIMITS = shlex.join([sys.executable, str(Path(__file__).parents[1] / "host_limits.py"), str(SHARDS)])
COPY, DECODE = (f"{HOST_LIMITS} {work} {{wav}} {{out}}" for work in ("copy", "decode"))
FLOOR = f"the floor: {SHARDS} processes read as much WAV and write as many bytes"
LIBSNDFILE = f"libsndfile's decoding alone, in {SHARDS} processes"
CHECKED_HOURS = 0.1


class Job(NamedTuple):
    device: str
    compress: bool = True
    segments: bool = False  # And speakers

    def command(self, bench: Bench) -> str:
        flags = f"--device={self.device} --shards={SHARDS} --compress={str(self.compress).lower()}"
        flags += " --segments={cuts} --utt2spk=ark:{cuts_utt2spk}" * self.segments
        stages = STAGES.format(stats=bench.corpus["stats"]).replace("fbank", "fbank --allow-downsample=true", 1)
        return f"featpipe run {flags} scp:{{wav}} ark,scp:{{out}}.JOB.ark,{{out}} {stages}"

    def seconds(self, bench: Bench, corpus: Corpus) -> tuple[float, float]:
        """The whole process, and the same less start-up."""
        times = timed(bench, self.command(bench), corpus)
        listed = corpus["cuts" if self.segments else "wav"]
        if _count_lines(bench.output(0)) != _count_lines(Path(listed)):
            raise Failure(f"the job did not write an entry for each line of {listed}")
        plain, out = corpus.lasting(min(CHECKED_HOURS, corpus.hours)).encoded("wav"), bench.output(1)
        emptied(out.parent)
        bench.shell(plain.filled(self._replace(compress=False).command(bench), out=out))
        want = f"{out}.ark"
        bench.shell(f"featpipe copy-feats --compress={str(self.compress).lower()} scp:{out} ark:{want}")
        tables_agree(f"scp:head -{_count_lines(out)} {bench.output(0)} |", f"ark:{want}", 0)
        return times


@group.row
def wav(bench: Bench) -> Iterator[Result]:
    yield _in_floors(bench, "WAV to plain archives", Job("cuda", compress=False), _longer(bench.corpus, 10), 2)


@group.row
def compressed(bench: Bench) -> Iterator[Result]:
    yield _in_floors(bench, "WAV to compressed archives", Job("cuda"), _longer(bench.corpus, 100), 2)


@group.row
def flac(bench: Bench) -> Iterator[Result]:
    require_gpu()
    corpus = _longer(bench.corpus.encoded("flac"), 100)
    yield _in_floors(bench, "FLAC to compressed archives", Job("cuda"), corpus, 2)


@group.row
def flac_on_cpu(bench: Bench) -> Iterator[Result]:
    corpus = _longer(bench.corpus.encoded("flac"), 10)
    (on_cpu, _), [decoding] = Job("cpu").seconds(bench, corpus), bench.time_commands(DECODE, corpus=corpus)
    work = f"FLAC to compressed archives, {corpus.duration}, whole process, `--device="
    yield Result(
        work + "cpu`", on_cpu, LIBSNDFILE, decoding, faster=1.5, difference=0, headline="a FLAC job on all cores"
    )

    require_gpu()
    on_gpu, _ = Job("cuda").seconds(bench, corpus)
    yield Result(work + "cuda`", on_gpu, LIBSNDFILE, decoding, difference=0, headline="GPU: a FLAC job")
    yield Result(work + "cuda`", on_gpu, "`--device=cpu`", on_cpu, faster=1, difference=0)


@group.row
def segments(bench: Bench) -> Iterator[Result]:
    require_gpu()
    for kind in ("wav", "flac"):
        corpus = _longer(bench.corpus.recordings.encoded(kind), 9)
        work = (
            f"{_count_lines(Path(corpus['cuts'])):,} segments of {kind.upper()} with speakers, to compressed archives"
        )
        yield _in_floors(bench, work, Job("cuda", segments=True), corpus, 3)


@group.row
def lossy(bench: Bench) -> Iterator[Result]:
    require_gpu()
    for kind, name, times in (("mp3", "48 kHz MP3", 100), ("opus", "Opus", 50)):
        corpus = _longer(_longer(bench.corpus, 0.02).encoded(kind), times)
        (_, ours), (_, decoding) = Job("cuda").seconds(bench, corpus), timed(bench, DECODE, corpus)
        work = f"{name} to compressed archives, {corpus.duration}, less start-up"
        yield Result(work, ours, LIBSNDFILE, decoding, at_most=1.2, difference=0)


@group.row
def auto(bench: Bench) -> Iterator[Result]:
    require_gpu()
    cases = {
        "WAV": (_longer(bench.corpus, 10), False),
        "FLAC": (_longer(bench.corpus.encoded("flac"), 10), False),
        "segments of FLAC": (_longer(bench.corpus.recordings.encoded("flac"), 9), True),
        "48 kHz MP3": (_longer(_longer(bench.corpus, 0.02).encoded("mp3"), 50), False),
        "Opus": (_longer(_longer(bench.corpus, 0.02).encoded("opus"), 20), False),
    }
    for name, (corpus, is_cut) in cases.items():
        commands = [Job(device, segments=is_cut).command(bench) for device in ("auto", "cpu", "cuda")]
        chosen, cpu, cuda = bench.time_commands(*commands, corpus=corpus)
        work = f"`--device=auto`, {name} to compressed archives, {corpus.duration}"
        yield Result(
            work, chosen, f"the better of `cpu` ({cpu:.2f} s) and `cuda` ({cuda:.2f} s)", min(cpu, cuda), at_most=1.25
        )


def _in_floors(bench: Bench, work: str, job: Job, corpus: Corpus, at_most: float) -> Result:
    require_gpu()
    (whole, ours), copied = job.seconds(bench, corpus), _longer(bench.corpus, 10)
    floor = timed(bench, COPY, copied)[1] * corpus.hours / copied.hours
    work = f"{work}, {corpus.duration}, less start-up ({whole:.2f} s with it)"
    return Result(work, ours, FLOOR, floor, at_most=at_most, difference=0)


def timed(bench: Bench, command: str, corpus: Corpus) -> tuple[float, float]:
    [start_up] = bench.time_commands(command, corpus=corpus.lasting(0))
    [whole] = bench.time_commands(command, corpus=corpus)
    return whole, max(whole - start_up, 0.001)  # On a tiny corpus the difference is noise.


def _longer(corpus: Corpus, times: float) -> Corpus:
    return corpus.lasting(times * corpus.hours)


def _count_lines(path: Path) -> int:
    return path.read_bytes().count(b"\n")
