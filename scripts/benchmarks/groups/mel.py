"""Models' front ends on one core, in memory, beside their own extractors."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.agreement import arrays_agree
from benchmarks.bench import Bench
from benchmarks.groups import Group
from benchmarks.groups.one_core import LOG_TOLERANCE
from benchmarks.peers import Missing
from benchmarks.results import Result
from benchmarks.speech import RATE

group = Group("Models' front ends on one CPU core", place=31, one_core=True)


@group.row
def whisper(bench: Bench) -> Iterator[Result]:
    extractor = bench.peers.module("transformers").WhisperFeatureExtractor()
    # By default it would pad each utterance to 30 s, and compute that too.
    yield _beside(bench, "whisper", lambda x: extractor(x, sampling_rate=RATE, padding="longest").input_features[0].T)


@group.row
def parakeet(bench: Bench) -> Iterator[Result]:
    try:
        extractor = bench.peers.module("transformers").ParakeetFeatureExtractor()
    except (AttributeError, ImportError):
        raise Missing("this transformers is too old for Parakeet, or needs librosa for it") from None
    yield _beside(bench, "parakeet", lambda x: extractor(x, sampling_rate=RATE).input_features[0][:-1].numpy())


def _beside(bench: Bench, preset: str, extract: Callable[[Any], Any]) -> Result:
    """One call for each utterance of float samples."""
    torch, corpus = bench.peers.module("torch"), bench.corpus.lasting(min(bench.corpus.hours, 0.25))
    utterances = [np.divide(samples, 32768, dtype=np.float32) for samples in corpus.samples()]
    pipeline, threads = fp.Pipeline.load(preset, device="cpu"), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        difference = arrays_agree(map(pipeline, utterances), map(extract, utterances), LOG_TOLERANCE)
        ours, theirs = bench.time_calls(
            lambda: sum(len(pipeline(samples)) for samples in utterances),
            lambda: sum(len(extract(samples)) for samples in utterances),
        )
    finally:
        torch.set_num_threads(threads)
    return Result(
        f"`{preset}` in memory, {corpus.duration}", ours, "transformers", theirs, faster=4, difference=difference
    )
