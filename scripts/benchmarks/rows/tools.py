"""Kaldi's tools under their own names, and fbank in memory, on one core."""

from pathlib import Path
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.bench import CHECKED, FBANK_FLAGS, Bench, first_entries, module, require
from benchmarks.corpus import Corpus
from benchmarks.rows import LOG_MEL, ROUNDING, Sides, Tolerance, row

FBANK_TOOL = f"compute-fbank-feats {FBANK_FLAGS}"


def beside_kaldi(bench: Bench, work: str, tool: str, corpus: Corpus, share: float, **options: Any) -> Sides:
    command = f"{tool} scp:$DATA/wav.scp ark,scp:$OUT.ark,$OUT.scp"
    yield bench.command(f"{work}, {corpus.duration}", f"featpipe {command}", corpus, **options)
    require(tool.split()[0])
    yield bench.command("Kaldi", command, corpus, share=share, **options)


@row("one-core/fbank", tolerance=LOG_MEL, faster=5, headline="fbank")
def fbank(bench: Bench) -> Sides:
    return beside_kaldi(bench, "`compute-fbank-feats`", FBANK_TOOL, bench.corpus(10), 0.05)


@row("one-core/fbank-dither", tolerance=Tolerance(0.25), faster=10, headline="fbank with dither")
def dithered_fbank(bench: Bench) -> Sides:
    def column_means(out: Path, corpus: Corpus) -> list[Any]:  # Each side draws its own noise.
        return [features.mean(0) for features in first_entries(out, corpus)]

    work, tool = "`compute-fbank-feats` with dither", "compute-fbank-feats --num-mel-bins=80"
    return beside_kaldi(bench, work, tool, bench.corpus(10), 0.02, read=column_means)


@row("one-core/pitch", tolerance=Tolerance(0.01, 0.01), faster=2, headline="pitch")
def pitch(bench: Bench) -> Sides:
    tool = "compute-kaldi-pitch-feats"
    return beside_kaldi(bench, f"`{tool}`", tool, bench.corpus(2), 0.08, less_start_up=True)


@row("one-core/online-cmvn", tolerance=ROUNDING, faster=3, headline="online CMVN", guarded=True)
def online_cmvn(bench: Bench) -> Sides:
    tool, corpus = f"apply-cmvn-online --norm-vars=true {bench.stats}", bench.features(10, f"fbank {FBANK_FLAGS}")
    return beside_kaldi(bench, "`apply-cmvn-online`", tool, corpus, 0.2)


@row("one-core/compress", tolerance=ROUNDING, faster=3, headline="compression")
def compress(bench: Bench) -> Sides:
    tool = "copy-feats --compress=true"
    return beside_kaldi(bench, f"`{tool}`", tool, bench.features(10, f"fbank {FBANK_FLAGS}"), 0.2)


@row("one-core/copy", at_most=2)
def copy(bench: Bench) -> Sides:
    work = "`copy-feats`, for the tools that only copy, cut or join"
    return beside_kaldi(bench, work, "copy-feats", bench.features(10, f"fbank {FBANK_FLAGS}"), 1, less_start_up=True)


@row("one-core/start-up", guarded=True)
def start_up(bench: Bench) -> Sides:
    return beside_kaldi(bench, "start-up: `copy-feats` on one utterance", "copy-feats", bench.features(1e-6, "mfcc"), 1)


@row("one-core/fbank-in-memory", tolerance=LOG_MEL, faster=1.5, headline="fbank in memory", guarded=True)
def fbank_in_memory(bench: Bench) -> Sides:
    """One call for each utterance of float samples, with the Hamming window that asrfront insists on."""
    utterances = [np.divide(samples, 32768, dtype=np.float32) for samples in bench.corpus(1).samples()]
    ours = fp.Pipeline([fp.Fbank(num_mel_bins=80, dither=0, window_type="hamming")], device="cpu")
    label, some = f"fbank in memory, {bench.scale:g} h", utterances[:CHECKED]
    yield bench.call(label, lambda: [len(ours(x)) for x in utterances], lambda: list(map(ours, some)))
    peer = module("asrfront.sensevoice").fbank_raw
    yield bench.call("asrfront", lambda: [len(peer(x)) for x in utterances], lambda: list(map(peer, some)))
