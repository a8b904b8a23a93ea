"""The Python API on a GPU: batches that are already on the device, and pools of live streams."""

import re
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.agreement import arrays_agree, caveat
from benchmarks.bench import Bench
from benchmarks.corpus import FBANK, Corpus
from benchmarks.gpu import require_gpu, time_on_gpu
from benchmarks.groups import Group
from benchmarks.groups.one_core import CHUNK, LOG_OUTLIERS, LOG_TOLERANCE
from benchmarks.results import Result
from benchmarks.shell import Failure
from benchmarks.speech import RATE
from featpipe.ragged import offsets_of

group = Group("GPU, from Python", place=10)

WARM_STEPS, TIMED_STEPS = 70, 300  # The window is full after 60.


@group.row
def online_cmvn(bench: Bench) -> Iterator[Result]:
    cupy, corpus = require_gpu(), bench.corpus
    features = fp.Pipeline([FBANK], device="cuda")(resident(corpus))
    stages, copy = corpus.stages()[1:], cupy.empty_like(features.data)
    ours, reference = fp.Pipeline(stages, device="cuda"), fp.Pipeline(stages, device="reference")
    one = fp.Ragged(features.data, [0, len(copy)])
    for batch, shape in (features, f"{len(features):,} utterances"), (one, "one recording"):
        expected = reference(fp.Ragged(batch.data.get(), batch.offsets)).data
        difference = arrays_agree([ours(batch).data.get()], [expected], 1e-4)
        taken, copied = time_on_gpu(lambda batch=batch: ours(batch), lambda: cupy.copyto(copy, features.data))  # type: ignore[misc]
        work = f"online CMVN, {corpus.duration} as {shape}"
        yield Result(work, taken, "a device copy", copied, at_most=2, difference=difference)


@group.row
def fbank(bench: Bench) -> Iterator[Result]:
    require_gpu()
    torch, kaldi = bench.peers.module("torch"), bench.peers.module("torchaudio.compliance.kaldi")
    audio = resident(bench.corpus)
    hours = torch.from_dlpack(audio.data).split(3600 * RATE)
    floats = [block.float()[None] for block in hours]
    plain, dithered = (fp.Pipeline([fp.Fbank(num_mel_bins=80, dither=x)], device="cuda") for x in (0, 1))
    expected = kaldi.fbank(floats[0], num_mel_bins=80).cpu().numpy()
    difference = arrays_agree([plain(hours[0]).cpu().numpy()], [expected], LOG_TOLERANCE, outliers=LOG_OUTLIERS)
    note = caveat(difference, LOG_TOLERANCE, LOG_OUTLIERS)
    ours, noisy, theirs = time_on_gpu(
        lambda: plain(audio), lambda: dithered(audio), lambda: [len(kaldi.fbank(x, num_mel_bins=80)) for x in floats]
    )
    work, peer = f"fbank, {bench.corpus.duration}", "torchaudio's `kaldi.fbank`"
    yield Result(work, ours, peer, theirs, faster=15, difference=difference, caveat=note)
    yield Result(f"{work}, dither 1 (the peer: none)", noisy, peer, theirs, faster=8)
    torch.cuda.empty_cache()


@group.row
def pool(bench: Bench) -> Iterator[Result]:
    require_gpu()
    samples = np.concatenate(list(bench.corpus.lasting(0.5).samples()))
    pipeline = fp.Pipeline(bench.corpus.stages(), device="cuda")
    for streams in 1, 1024, 16384:
        steps, difference = _steps(pipeline, samples, streams)
        work, median = f"a pool of {streams:,}, 100 ms each, fbank and online CMVN", float(np.median(steps))
        if streams < 16384:
            yield Result(f"{work}: median step", median, "real time", CHUNK / RATE, difference=difference)
            continue
        yield Result(f"{work}: median step", median, "the bound", 5e-3, at_most=1, difference=difference)
        yield Result(f"{work}: 99th percentile", float(np.percentile(steps, 99)), "the bound", 8e-3, at_most=1)
        theirs = streams * CHUNK / RATE / _kaldi_speed(bench)
        peer = "Kaldi's batched CUDA tool"
        yield Result(f"{work}: median step", median, peer, theirs, headline="GPU: 16,384 live streams")


def resident(corpus: Corpus) -> fp.Ragged:
    lengths = [utterance.length for utterance in corpus.utterances]
    return fp.Ragged(require_gpu().asarray(np.concatenate(list(corpus.samples()))), offsets_of(lengths))


def _steps(pipeline: fp.Pipeline, samples: Any, streams: int) -> tuple[list[float], float]:
    """The seconds of each step, from pinned memory to pinned memory, and the last stream's difference from offline."""
    pool, slots = pipeline.pool(streams), np.arange(streams)
    buffer = fp.pinned_empty((streams, CHUNK), np.int16)
    out = fp.pinned_empty((streams * 10, 80), np.float32)
    buffer[...] = np.resize(samples, buffer.shape)
    chunks = fp.Ragged(buffer.reshape(-1), np.arange(streams + 1) * CHUNK)
    seconds, frames, fed = [], [], np.resize(samples, (WARM_STEPS + TIMED_STEPS, CHUNK))
    for chunk in fed:
        buffer[-1] = chunk
        start = time.perf_counter()
        result = pool.push(slots, chunks, out=out)
        seconds.append(time.perf_counter() - start)
        frames.append(result[-1].copy())
    return seconds[WARM_STEPS:], arrays_agree([np.concatenate(frames)], [pipeline(fed.reshape(-1))], 0)


def _kaldi_speed(bench: Bench) -> float:
    """Times real time, as Kaldi's batched tool reports it, leaving out its reading and writing."""
    program, log = bench.peers.kaldi("compute-fbank-online-batched-cuda"), bench.outputs / "log"
    options = f"--num-mel-bins=80 --dither=0 --batch-size=1024 --num-channels=1024 --chunk-length={CHUNK}"
    bench.shell(bench.corpus.filled(f"{program} {options} scp:{{wav}} ark:/dev/null 2>{log}"))
    if not (found := re.search(r"RTFX: (\S+)", log.read_text())):
        raise Failure(f"{program} did not report its speed")
    return float(found[1])
