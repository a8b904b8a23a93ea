"""Whole jobs on a GPU or on all cores, beside Kaldi and beside what the host can do at best."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.bench import CHECKED, FBANK_FLAGS, Bench, Failure, Side, first_entries, module, require
from benchmarks.corpus import SPEAKER_UTTERANCES, Corpus
from benchmarks.extractor import Sizes, train
from benchmarks.rows import COMPRESSED, LOG_MEL, OTHER_FILTER, Sides, Tolerance, row

SHARDS = 16
PITCH = Tolerance(0.1, 0.005)  # Rounding decides between paths of like cost.
LIBSNDFILE = f"libsndfile's decoding alone, in {SHARDS} processes"
# Kaldi's jobs each get every 16th line of a list on their standard input.
KALDI_JOBS = "for n in $(seq 16); do split -n r/$n/16 $DATA/{} | {} ark,scp:$OUT.$n.ark,$OUT.$n.scp & done; wait"
KALDI_JOBS += "; cat $OUT.*.scp >$OUT.scp"


def job(device: str, stages: str, flags: str = "--compress=true", source: str = "scp:$DATA/wav.scp") -> str:
    return f"featpipe run --device={device} --shards={SHARDS} {flags} {source} ark,scp:$OUT.JOB.ark,$OUT.scp {stages}"


def expected(bench: Bench, corpus: Corpus, stages: str, flags: str = "") -> list[Any]:
    """What the CPU makes of the first utterances, uncompressed, once libsndfile has decoded them."""
    part, wav, out = corpus.first(1 if corpus.is_cut else CHECKED), bench.new_output(), bench.new_output()
    audio = list(part.audio)
    for index, path in enumerate(part.audio):
        if path.endswith((".flac", ".mp3", ".opus")):
            audio[index] = f"{wav}.{index}.wav"
            soundfile.write(audio[index], *soundfile.read(path, dtype="float32"), "FLOAT")
    bench.shell(job("cpu", stages, flags), part.with_audio(audio), out)
    return first_entries(out, part)


def _host_limit(bench: Bench, label: str, work: str, corpus: Corpus, share: float = 1, flags: str = "") -> Side:
    def read(out: Path, part: Corpus) -> list[Any]:
        if abs(float(out.read_text()) / sum(part.seconds) - 1) > 0.02:
            raise Failure(f"host_limits.py did not {work} the whole corpus")
        return expected(bench, part, bench.stages, flags)

    command = f'"$PYTHON" "$HERE/host_limits.py" {SHARDS} {work} $DATA $OUT'
    return bench.command(label, command, corpus, less_start_up=True, share=share, read=read)


@functools.cache
def _floor_of_a_second(bench: Bench) -> float:
    side = _host_limit(bench, "", "copy", corpus := bench.corpus(100))
    seconds = min(side.measure() for _ in range(3)) - min(side.start_up() for _ in range(3))
    side.output()
    return seconds / sum(corpus.seconds)


def floor(bench: Bench, corpus: Corpus, stages: str, flags: str = "") -> Side:
    """The time to read as many hours of WAV and write as many bytes. It is taken once in a run."""
    seconds = _floor_of_a_second(bench) * sum(corpus.seconds)
    return Side("the floor", lambda: seconds, lambda: expected(bench, corpus, stages, flags))


@row("jobs/wav", "a GPU", 100, tolerance=LOG_MEL, faster=8, headline="WAV on a GPU", guarded=True)
@row("jobs/wav-cpu", "the CPU", 10, tolerance=LOG_MEL, faster=4, headline="WAV on all cores", guarded=True)
def wav(bench: Bench, place: str, hours: float) -> Sides:
    command, corpus = job("cpu" if place == "the CPU" else bench.gpu, bench.stages, flags=""), bench.corpus(hours)
    yield bench.command(f"{corpus.duration} of WAV to plain archives, on {place}", command, corpus)
    require("compute-fbank-feats", "apply-cmvn-online")
    pipe = f"compute-fbank-feats {FBANK_FLAGS} scp:- ark:- | apply-cmvn-online --norm-vars=true {bench.stats} ark:-"
    yield bench.command("Kaldi's pipe in 16 jobs", KALDI_JOBS.format("wav.scp", pipe), corpus, share=10 / hours)


@row("jobs/flac", "a GPU", tolerance=COMPRESSED, headline="FLAC on a GPU", guarded=True)
@row("jobs/flac-cpu", "the CPU", tolerance=COMPRESSED, faster=1.5, headline="FLAC on all cores")
def flac(bench: Bench, place: str) -> Sides:
    command, corpus = job("cpu" if place == "the CPU" else bench.gpu, bench.stages), bench.corpus(100, "flac")
    yield bench.command(f"{corpus.duration} of FLAC, on {place}", command, corpus)
    yield _host_limit(bench, LIBSNDFILE, "decode", corpus, share=0.1)


@row("jobs/flac-1000-hours", tolerance=COMPRESSED, at_most=2)
def thousand_hours(bench: Bench) -> Sides:
    command, corpus = job(bench.gpu, bench.stages), bench.corpus(1000, "flac")
    yield bench.command(f"{corpus.duration} of FLAC", command, corpus, less_start_up=True)
    yield floor(bench, corpus, bench.stages)


@row("jobs/flac-segments", False, tolerance=COMPRESSED, at_most=3, guarded=True)
@row("jobs/flac-segments-cpu", True, tolerance=COMPRESSED, faster=1)
def segments(bench: Bench, beside_cpu: bool) -> Sides:
    flags = "--segments=$DATA/segments --utt2spk=ark:$DATA/utt2spk"
    on_gpu, on_cpu = (job(device, bench.stages, f"--compress=true {flags}") for device in (bench.gpu, "cpu"))
    corpus = dataclasses.replace(bench.corpus(90, "flac", seconds=(500, 700)), is_cut=True)
    label = f"{len(corpus.keys):,} segments of FLAC with speakers, {corpus.duration}"
    yield bench.command(label, on_gpu, corpus, less_start_up=not beside_cpu)
    if beside_cpu:
        yield bench.command("`--device=cpu`", on_cpu, corpus, share=0.25)
    else:
        yield floor(bench, corpus, bench.stages, flags)


@row("jobs/mp3", "48 kHz MP3", "mp3", 100, 0.08, tolerance=COMPRESSED, faster=10, headline="MP3 on a GPU")
@row("jobs/opus", "16 kHz Opus", "opus", 5, 0.4, tolerance=OTHER_FILTER, faster=2)
@row("jobs/opus-webm", "48 kHz stereo Opus in WebM", "stereo.opus", 2, 0.4, tolerance=OTHER_FILTER, faster=2)
def lossy(bench: Bench, name: str, kind: str, hours: float, share: float) -> Sides:
    flags = "--resample=true --downmix=true"
    command, corpus = job(bench.gpu, bench.stages, f"--compress=true {flags}"), bench.corpus(hours, kind)
    ours = corpus.with_audio(map(_in_webm, corpus.audio)) if kind == "stereo.opus" else corpus
    yield bench.command(f"{corpus.duration} of {name}", command, ours, less_start_up=True)
    yield _host_limit(bench, LIBSNDFILE, "decode", corpus, share, flags)  # It reads no WebM, so it gets the Ogg files.


@functools.cache
def _in_webm(path: str) -> str:
    with module("av").open(path) as ogg, module("av").open(f"{path}.webm", "w") as webm:
        stream = webm.add_stream_from_template(ogg.streams.audio[0])
        for packet in filter(lambda packet: packet.size, ogg.demux()):
            packet.stream = stream
            webm.mux(packet)
    return f"{path}.webm"


@row("jobs/pitch", tolerance=PITCH, faster=6)
def pitch(bench: Bench) -> Sides:
    on_gpu, on_cpu = (job(device, f"fbank {FBANK_FLAGS} append-pitch") for device in (bench.gpu, "cpu"))
    corpus = bench.corpus(30)
    yield bench.command(f"{corpus.duration} of WAV through `fbank append-pitch`", on_gpu, corpus, less_start_up=True)
    yield bench.command("`--device=cpu`", on_cpu, corpus, share=1 / 3)


@row("jobs/npy", tolerance=LOG_MEL, at_most=2.5)
def npy(bench: Bench) -> Sides:
    def read(out: Path, part: Corpus) -> list[Any]:
        if sorted(path.stem for path in out.glob("*.npy")) != part.keys:
            raise Failure("the job did not write a file for each key")
        return [np.load(out / f"{key}.npy") for key in part.keys[:CHECKED]]

    command = f"featpipe run --device={bench.gpu} scp:$DATA/wav.scp npy:$OUT {bench.stages}"
    corpus = bench.corpus(100, "flac")
    yield bench.command(f"{corpus.duration} of FLAC to `npy:`", command, corpus, less_start_up=True, read=read)
    yield _host_limit(bench, f"{SHARDS} processes that only write such files", "save", bench.corpus(100))


# Kaldi's solver magnifies rounding: in float64 too, 3 % of the values are over 0.01 from its own.
@row("jobs/ivectors", tolerance=Tolerance(0.01, 0.05), faster=15, guarded=True)
def ivectors(bench: Bench) -> Sides:
    """The extractor is of the usual size. Kaldi trains it on twelve minutes, at any scale."""
    require("ivector-extractor-est", "ivector-extract-online2")
    device, speech = bench.gpu, f"{bench.corpus(0.2 / bench.scale).folder}/wav.scp"
    model = bench.made("extractor", lambda folder: train(speech, folder, Sizes(), bench.shell, str))
    config, corpus = f"--config={model}/ivector_extractor.conf", bench.features(100, f"mfcc --config={model}/mfcc.conf")
    command = job(device, f"ivector {config}", "--utt2spk=ark:$DATA/utt2spk")
    yield bench.command(f"online i-vectors of {corpus.duration} of MFCCs, with speakers", command, corpus)
    kaldi = KALDI_JOBS.format("spk2utt", f"ivector-extract-online2 {config} --num-threads=1 ark:- scp:$DATA/wav.scp")
    yield bench.command("Kaldi in 16 jobs", kaldi, corpus, share=2 * 16 * SPEAKER_UTTERANCES / len(corpus.keys))
