"""Memory stays bounded, however long the recording, the corpus or the stream."""

import functools
import tarfile
from collections.abc import Iterator

import numpy as np

import featpipe as fp
from benchmarks.bench import Bench
from benchmarks.corpus import Corpus
from benchmarks.groups import Group
from benchmarks.groups.layouts import PARQUET_ROWS, write_parquet
from benchmarks.groups.scaling import UTTERANCES_AN_HOUR
from benchmarks.results import Result

group = Group("Memory", place=60)

LIMIT_MB = 400
SHARD_TIMES = 9  # A shard holds the corpus this many times, which is 10 GB of 10 hours.
LONG_TIMES = 20  # A long matrix, of random numbers, has this many times the corpus's frames.
RUN = "run --num-threads=1 scp:{wav} ark:{out}"
ON_ONE_RECORDING = {
    "run": RUN,
    "compress": "run --num-threads=1 --compress=true scp:{wav} ark:{out}",
    "pipe": "compute-fbank-feats --num-mel-bins=80 scp:{wav} ark:- | cat >/dev/null",
    "whole-utterance": RUN + " fbank --num-mel-bins=80 cmvn reverse",
    "pitch": "compute-and-process-kaldi-pitch-feats scp:{wav} ark:{out}",
    "online-cmvn": "apply-cmvn-online --norm-vars=true {stats} ark:{feats} ark:{out}",
}


def peak_mb(bench: Bench, command: str, corpus: Corpus) -> float:
    return bench.shell(corpus.filled(f"featpipe {command}", out=bench.outputs / "out")).peak_bytes / 1e6


def one_recording(command: str, bench: Bench) -> Iterator[Result]:
    shown = " ".join(word for word in command.split() if "{" not in word and not word.startswith("--num"))
    peak = peak_mb(bench, command, bench.corpus.joined)
    yield Result(f"`{shown}`, one recording of {bench.corpus.duration}", peak, "the bound", LIMIT_MB, "MB", at_most=1)


group.rows |= {name: functools.partial(one_recording, command) for name, command in ON_ONE_RECORDING.items()}


@group.row
def long_flac(bench: Bench) -> Iterator[Result]:
    peak = peak_mb(bench, RUN.replace("{out}", "/dev/null"), bench.corpus.joined.encoded("flac"))
    yield Result(f"`run`, one FLAC file of {bench.corpus.duration}", peak, "the bound", LIMIT_MB, "MB", at_most=1)


@group.row
def voice_activity(bench: Bench) -> Iterator[Result]:
    hours, feats, marks = LONG_TIMES * bench.corpus.hours, bench.outputs / "long.ark", bench.outputs / "vad.txt"
    with fp.write_table(f"ark:{feats}") as table:
        table["long"] = 20 * np.random.default_rng(0).random((max(1, round(hours * 360_000)), 3), np.float32)
    for work, command in [
        ("`compute-vad` to text", f"compute-vad --num-threads=1 ark:{feats} ark,t:{marks}"),
        ("`select-voiced-frames` by that", f"select-voiced-frames ark:{feats} ark:{marks} ark:/dev/null"),
    ]:
        peak = peak_mb(bench, command, bench.corpus)
        yield Result(f"{work}, one matrix of {hours:.0f} h", peak, "the bound", LIMIT_MB, "MB", at_most=1)


@group.row
def shard(bench: Bench) -> Iterator[Result]:
    large, path = bench.corpus.lasting(SHARD_TIMES * bench.corpus.hours), bench.outputs / "shard.tar"
    with tarfile.open(path, "w", dereference=True) as archive:
        for key, utterance in zip(large.keys, large.utterances, strict=True):
            archive.add(utterance.path, f"{key}.wav")
    peak = peak_mb(bench, f"run --num-threads=1 {path} ark:/dev/null", large)
    work = f"`run`, one tar shard of {path.stat().st_size / 1e9:.3g} GB"
    yield Result(work, peak, "the bound", LIMIT_MB, "MB", at_most=1)


@group.row
def parquet(bench: Bench) -> Iterator[Result]:
    bench.peers.module("pyarrow")
    flac = bench.corpus.encoded("flac")
    files = [(key, utterance.path) for key, utterance in zip(flac.keys, flac.utterances, strict=True)]
    joined = [("joined", bench.corpus.joined.encoded("flac").utterances[0].path)]
    path, duration = bench.outputs / "shard.parquet", bench.corpus.duration
    for contents, rows, work in [
        (files, PARQUET_ROWS, f"FLAC in row groups of {PARQUET_ROWS}"),
        (files, len(files), f"{duration} of FLAC in one row group"),
        (joined, 1, f"one FLAC file of {duration}"),
    ]:
        write_parquet(contents, path, rows)
        peak = peak_mb(bench, f"run --num-threads=1 {path} ark:/dev/null", flac)
        yield Result(f"`run`, Parquet with {work}", peak, "the bound", LIMIT_MB, "MB", at_most=1)


@group.row
def corpus(bench: Bench) -> Iterator[Result]:
    large = bench.corpus.lasting(10 * bench.corpus.hours)
    ours, small = (peak_mb(bench, RUN.replace("{out}", "/dev/null"), each) for each in (large, bench.corpus))
    yield Result(f"`run`, a corpus of {large.duration}", ours, bench.corpus.duration, small, "MB", at_most=1.1)


@group.row
def many_keys(bench: Bench) -> Iterator[Result]:
    many = bench.corpus.seconds(count := max(1, round(bench.corpus.hours * UTTERANCES_AN_HOUR / 1000)) * 1000)
    lists = "--segments={whole_segments} --utt2spk=ark:{own_speakers}"
    peak = peak_mb(bench, f"run --num-threads=1 {lists} scp:{{wav}} ark:/dev/null fbank cmvn-online", many)
    work = f"`run`, {count:,} segments, each of its own recording and speaker"
    yield Result(work, peak, "the bound", LIMIT_MB, "MB", at_most=1)


@group.row
def stream(bench: Bench) -> Iterator[Result]:
    live, sizes = fp.Pipeline([fp.Fbank(num_mel_bins=80), fp.OnlineCmvn()], device="cpu").stream(), []
    for part in (bench.corpus.lasting(1 / 60), bench.corpus):
        for samples in part.samples():
            live.push(samples)
        sizes.append(len(live.save()) / 1e3)
    yield Result(f"a stream's state after {bench.corpus.duration}", sizes[1], "a minute", sizes[0], "kB", at_most=1.01)
