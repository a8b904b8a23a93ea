"""Batches that are already on the GPU, beside a copy of them and beside PyTorch's peers."""

import functools
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.bench import FBANK, Bench, Side, module, on_host
from benchmarks.corpus import RATE
from benchmarks.rows import LOG_MEL, ROUNDING, Sides, row

SLANEY = {"n_mels": 80, "norm": "slaney", "mel_scale": "slaney"}
BLOCK_ROWS = 360  # An hour at a time is quicker for torchaudio than all at once, or than a few minutes.


@functools.cache
def _utterances(bench: Bench) -> fp.Ragged:
    arrays, samples = module("cupy") if bench.gpu == "cuda" else np, bench.corpus(10).samples()
    return fp.Ragged(arrays.asarray(np.concatenate(samples)), np.cumsum([0, *map(len, samples)]))


def _equal_rows(bench: Bench) -> fp.Ragged:
    """The same audio in rows of 10 s, so that a peer has no padding to pay for."""
    offsets = np.arange(0, len(_utterances(bench).data) + 1, 10 * RATE)
    return fp.Ragged(_utterances(bench).data[: offsets[-1]], offsets)


def _spread(batch: Any) -> list[Any]:
    """A few items from all through a batch, on the host."""
    return [on_host(batch[index]) for index in range(0, len(batch), -(-len(batch) // 10))]


def _side(bench: Bench, work: str, pipeline: fp.Pipeline, batch: fp.Ragged) -> Side:
    label = f"{work}, {10 * bench.scale:.3g} h"
    return bench.call(label, lambda: pipeline(batch), lambda: _spread(pipeline(batch)))


def log_mel(bench: Bench) -> Any:
    """torchaudio's fastest way to a log-mel spectrogram, of shape (batch, bins, frames)."""
    spectrogram = module("torchaudio.transforms").MelSpectrogram(RATE, 400, hop_length=160, **SLANEY).to(bench.gpu)
    return lambda waves: spectrogram(waves).clamp_(min=1e-10).log_()


def _torchaudio(bench: Bench, waves: Any) -> Side:
    peer, blocks = log_mel(bench), waves.split(BLOCK_ROWS)

    def as_whisper() -> list[Any]:
        decades = [item.T[:-1] / np.log(10) for item in _spread(module("torch").cat(list(map(peer, blocks))))]
        return [(np.maximum(item, item.max() - 8) + 4) / 4 for item in decades]

    return bench.call("torchaudio's `MelSpectrogram` and a logarithm", lambda: list(map(peer, blocks)), as_whisper)


def training_batch(bench: Bench) -> tuple[Any, Any]:
    """Float samples and their lengths, both on the GPU."""
    torch, samples = module("torch"), np.resize(np.concatenate(bench.corpus(0.2).samples()), (48, 200_000))
    return torch.from_numpy(samples).to(bench.gpu) / 32768, torch.full([48], 200_000, device=bench.gpu)


@row("gpu/online-cmvn", "online CMVN", None, tolerance=ROUNDING, at_most=1.4, guarded=True)
@row("gpu/cmvn", "`cmvn --norm-vars=true`", fp.Cmvn(norm_vars=True), tolerance=ROUNDING, at_most=2.5, guarded=True)
def cmvn(bench: Bench, work: str, stage: Any) -> Sides:
    stages = [stage or fp.OnlineCmvn(global_stats=bench.stats, norm_vars=True)]
    features, reference = (
        fp.Pipeline([FBANK], device=bench.gpu)(_utterances(bench)),
        fp.Pipeline(stages, device="reference"),
    )
    yield _side(bench, work, fp.Pipeline(stages, device=bench.gpu), features)
    source, target = features.data, features.data.copy()

    def copy() -> object:
        return target.data.copy_from_device_async(source.data, source.nbytes) if bench.gpu == "cuda" else source.copy()

    yield bench.call("`cudaMemcpy` of the features", copy, lambda: list(reference(_spread(features))))


@row("gpu/fbank", tolerance=LOG_MEL, faster=4, headline="fbank", guarded=True)
def fbank(bench: Bench) -> Sides:
    """The peer does less, so fbank is checked against its definition. The row for Whisper checks the peer."""
    rows, reference = _equal_rows(bench), fp.Pipeline([FBANK], device="reference")
    yield _side(bench, "fbank", fp.Pipeline([FBANK], device=bench.gpu), rows)
    peer = _torchaudio(bench, module("torch").from_dlpack(rows.data).view(len(rows), -1) / 32768)
    yield peer._replace(output=lambda: list(reference(_spread(rows))))


@row("gpu/whisper", tolerance=LOG_MEL, faster=4, headline="Whisper", guarded=True)
def whisper(bench: Bench) -> Sides:
    yield _side(bench, "`whisper`", fp.Pipeline.load("whisper", device=bench.gpu), rows := _equal_rows(bench))
    yield _torchaudio(bench, module("torch").from_dlpack(rows.data).view(len(rows), -1) / 32768)


@row("gpu/whisper-batch", tolerance=LOG_MEL, faster=2)
def whisper_batch(bench: Bench) -> Sides:
    frontend = module("featpipe.interop.pytorch").Frontend(fp.Pipeline.load("whisper", device=bench.gpu))
    batch, label = training_batch(bench), "`whisper` by `Frontend`, a padded batch of 48 x 12.5 s"
    yield bench.call(label, lambda: frontend(*batch), lambda: _spread(frontend(*batch)[0]))
    yield _torchaudio(bench, batch[0])


@row("gpu/mel-400", 400, 160, tolerance=LOG_MEL, faster=1.25)
@row("gpu/mel-512", 512, 160, tolerance=LOG_MEL, faster=1.25)
@row("gpu/mel-1024", 1024, 256, tolerance=LOG_MEL, faster=1.25)
def mel(bench: Bench, n_fft: int, hop: int) -> Sides:
    """Both sides take 16-bit samples, and neither takes a logarithm until their outputs are compared."""
    stage = fp.Mel(sample_frequency=RATE, n_fft=n_fft, hop_length=hop, n_mels=80, pad_mode="reflect")
    rows = _equal_rows(bench)
    ours = _side(bench, f"`mel`, FFT {n_fft:,}, hop {hop}", fp.Pipeline([stage], device=bench.gpu), rows)
    yield ours._replace(output=lambda: [np.log(item + 1e-10) for item in ours.output()])
    peer = module("flashmel").MelSpectrogram(RATE, n_fft, hop_length=hop, **SLANEY).to(bench.gpu)
    waves = module("torch").from_dlpack(rows.data).view(len(rows), -1)
    yield bench.call("flashmel", lambda: peer(waves), lambda: [np.log(item.T + 1e-10) for item in _spread(peer(waves))])
