"""The main work on one core: as whole processes, in memory, and live."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import featpipe as fp
from benchmarks.agreement import arrays_agree
from benchmarks.bench import Bench
from benchmarks.groups import Group
from benchmarks.results import Result
from benchmarks.speech import RATE

group = Group("One CPU core", place=30, one_core=True)

# Two float32 FFTs differ this much, after the logarithm, in a bin far below a frame's loudest.
LOG_TOLERANCE = 0.02
LOG_OUTLIERS = 1e-7  # The share of values that may pass even that
CHUNK = RATE // 10


@group.row
def fbank(bench: Bench) -> Iterator[Result]:
    command = "compute-fbank-feats --num-mel-bins=80 --dither=0 scp:{wav} ark:{out}"
    result = bench.beside_kaldi(
        "`compute-fbank-feats`, 80 bins", command, LOG_TOLERANCE, faster=5, outliers=LOG_OUTLIERS
    )
    yield dataclasses.replace(result, headline="fbank")


@group.row
def fbank_dither(bench: Bench) -> Iterator[Result]:
    command = "compute-fbank-feats --num-mel-bins=80 scp:{wav} ark:{out}"
    work = "`compute-fbank-feats`, 80 bins, dither 1"
    result = bench.beside_kaldi(work, command, 0.25, faster=10, summary=_column_means)
    yield dataclasses.replace(result, headline="fbank with dither")


@group.row
def mfcc(bench: Bench) -> Iterator[Result]:
    command = "compute-mfcc-feats --dither=0 scp:{wav} ark:{out}"
    yield bench.beside_kaldi("`compute-mfcc-feats`", command, LOG_TOLERANCE, faster=5)


@group.row
def mfcc_dither(bench: Bench) -> Iterator[Result]:
    command = "compute-mfcc-feats scp:{wav} ark:{out}"
    yield bench.beside_kaldi("`compute-mfcc-feats`, dither 1", command, 1, faster=10, summary=_column_means)


@group.row
def online_cmvn(bench: Bench) -> Iterator[Result]:
    command = "apply-cmvn-online --norm-vars=true {stats} ark:{feats} ark:{out}"
    result = bench.beside_kaldi("`apply-cmvn-online`", command, 1e-4, faster=3)
    yield dataclasses.replace(result, headline="online CMVN")


@group.row
def compress(bench: Bench) -> Iterator[Result]:
    command = "copy-feats --compress=true ark:{feats} ark:{out}"
    result = bench.beside_kaldi("`copy-feats --compress=true`", command, 1e-5, faster=3)
    yield dataclasses.replace(result, headline="compression")


@group.row
def pitch(bench: Bench) -> Iterator[Result]:
    # Where two paths through the lags cost nearly the same, rounding decides.
    command = "compute-kaldi-pitch-feats scp:{wav} ark:{out}"
    result = bench.beside_kaldi("`compute-kaldi-pitch-feats`", command, 1e-2, faster=2, outliers=0.01)
    yield dataclasses.replace(result, headline="pitch")


@group.row
def start_up(bench: Bench) -> Iterator[Result]:
    commands = "featpipe feat-to-dim ark:{feats} - >{out}", f"{sys.executable} -c 'import numpy'"
    often = dataclasses.replace(bench, repeats=5 * bench.repeats)
    ours, theirs = often.time_commands(*commands, corpus=bench.corpus.lasting(0))
    difference = arrays_agree([int(bench.output(0).read_text())], [80], 0)
    yield Result("`feat-to-dim`, one utterance", ours, "importing NumPy", theirs, at_most=1.4, difference=difference)
    _, kaldi = often.time_tool("feat-to-dim ark:{feats} - >{out}", bench.corpus.lasting(0))
    yield Result("`feat-to-dim`, one utterance", ours, "Kaldi", kaldi, difference=difference)


@group.row
def asrfront(bench: Bench) -> Iterator[Result]:
    result = _in_memory(bench, "asrfront", bench.peers.module("asrfront.sensevoice").fbank_raw)
    yield dataclasses.replace(result, faster=1.5, headline="fbank in memory")


@group.row
def torchaudio(bench: Bench) -> Iterator[Result]:
    torch, kaldi = bench.peers.module("torch"), bench.peers.module("torchaudio.compliance.kaldi")
    threads = torch.get_num_threads()

    def extract(samples: NDArray[np.float32]) -> Any:
        return kaldi.fbank(torch.from_numpy(samples)[None] * 32768, num_mel_bins=80, window_type="hamming").numpy()

    torch.set_num_threads(1)
    try:
        yield _in_memory(bench, "torchaudio", extract)
    finally:
        torch.set_num_threads(threads)


@group.row
def stream(bench: Bench) -> Iterator[Result]:
    peer, corpus = bench.peers.module("kaldi_native_fbank"), bench.corpus.lasting(min(bench.corpus.hours, 0.25))
    options = peer.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    samples = np.concatenate(list(corpus.samples()))
    chunks = np.split(samples, range(CHUNK, len(samples), CHUNK))
    floats = [chunk.astype(np.float32) for chunk in chunks]
    stages = corpus.stages()

    def by_featpipe(pipeline: fp.Pipeline) -> list[Any]:
        return list(map(pipeline.stream().push, chunks))

    def by_peer() -> list[Any]:
        online, frames = peer.OnlineFbank(options), list[Any]()
        for chunk in floats:
            online.accept_waveform(RATE, chunk)
            frames += map(online.get_frame, range(len(frames), online.num_frames_ready))
        return frames

    both, alone = fp.Pipeline(stages, device="cpu"), fp.Pipeline(stages[:1], device="cpu")
    difference = arrays_agree([np.concatenate(by_featpipe(alone))], [np.array(by_peer())], LOG_TOLERANCE)
    ours, theirs = (total / len(chunks) for total in bench.time_calls(lambda: by_featpipe(both), by_peer))
    work = "one stream, a push of 100 ms: fbank and online CMVN (the peer: fbank alone)"
    yield Result(work, ours, "kaldi-native-fbank", theirs, faster=2, difference=difference, headline="a live stream")


def _column_means(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """What can be compared when each side draws its own noise."""
    return features.mean(0)


def _in_memory(bench: Bench, peer: str, extract: Callable[[Any], Any]) -> Result:
    """One call for each utterance of float samples, with the hamming window that asrfront insists on."""
    corpus = bench.corpus.lasting(min(bench.corpus.hours, 1))
    utterances = [np.divide(samples, 32768, dtype=np.float32) for samples in corpus.samples()]
    pipeline = fp.Pipeline([fp.Fbank(num_mel_bins=80, dither=0, window_type="hamming")], device="cpu")
    difference = arrays_agree(map(pipeline, utterances), map(extract, utterances), LOG_TOLERANCE)
    ours, theirs = bench.time_calls(
        lambda: sum(len(pipeline(samples)) for samples in utterances),
        lambda: sum(len(extract(samples)) for samples in utterances),
    )
    return Result(f"fbank in memory, {corpus.duration}", ours, peer, theirs, difference=difference)
