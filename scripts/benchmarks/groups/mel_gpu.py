"""Models' front ends on a GPU, beside torchaudio's fastest way to a log-mel spectrogram.

The corpus is cut into rows of one length, so the peer's batch has no padding to pay for.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.agreement import arrays_agree, caveat
from benchmarks.bench import Bench
from benchmarks.corpus import FBANK
from benchmarks.gpu import require_gpu, time_on_gpu
from benchmarks.groups import Group
from benchmarks.groups.one_core import LOG_OUTLIERS, LOG_TOLERANCE
from benchmarks.results import Result
from benchmarks.speech import RATE

group = Group("Models' front ends on a GPU", place=11)

PEER = "torchaudio's `MelSpectrogram`"
ROW_SAMPLES = 10 * RATE
BLOCK_ROWS = 360  # An hour at a time is quicker for the peer than all at once, or than a few minutes.
CHECKED_ROWS = 30
FLOOR = 1e-10


@group.row
def fft_400(bench: Bench) -> Iterator[Result]:
    audio, floats = _rows(bench)
    peer, work = _peer(bench, 400, 160, 80), bench.corpus.duration
    [theirs] = time_on_gpu(lambda: peer(floats))

    whisper = fp.Pipeline.load("whisper", device="cuda")
    decades = peer(floats[:CHECKED_ROWS])[0][:, :, :-1] / np.log(10)
    expected = (decades.maximum(decades.amax((1, 2), keepdim=True) - 8) + 4) / 4
    difference = _agreement(whisper(audio), expected)
    as_floats = fp.Ragged(floats.view(-1), audio.offsets)
    ours, from_floats = time_on_gpu(lambda: whisper(audio), lambda: whisper(as_floats))
    yield Result(f"`whisper`, {work}", ours, PEER, theirs, faster=4, difference=difference, headline="GPU: Whisper")
    yield Result(f"`whisper`, {work} of float samples", from_floats, PEER, theirs)

    fbank = fp.Pipeline([FBANK], device="cuda")
    presets = {f"`{name}`": fp.Pipeline.load(name, device="cuda") for name in ("parakeet", "w2v-bert")}
    for name, pipeline in (presets | {"fbank": fbank}).items():
        # The peer does less than these do, so their results are checked against the definition.
        definition = fp.Pipeline(pipeline.stages, device="reference")
        arrays_agree([pipeline(audio)[0].get()], [definition(audio[0].get())], LOG_TOLERANCE)
        [ours] = time_on_gpu(lambda pipeline=pipeline: pipeline(audio))  # type: ignore[misc]
        headline = "GPU: fbank in memory" if pipeline is fbank else ""
        yield Result(f"{name}, {work} (the peer: as for `whisper`)", ours, PEER, theirs, faster=4, headline=headline)
    bench.peers.module("torch").cuda.empty_cache()


@group.row
def large_ffts(bench: Bench) -> Iterator[Result]:
    audio, floats = _rows(bench)
    for n_fft, bins in (800, 80), (1024, 80), (2048, 128):
        yield _beside_peer(bench, audio, floats, n_fft, bins)
        bench.peers.module("torch").cuda.empty_cache()


def _beside_peer(bench: Bench, audio: fp.Ragged, floats: Any, n_fft: int, bins: int) -> Result:
    hop = n_fft // 4
    stage = fp.Mel(sample_frequency=RATE, n_fft=n_fft, hop_length=hop, n_mels=bins, pad_mode="reflect", log="ln")
    pipeline, peer = fp.Pipeline([stage], device="cuda"), _peer(bench, n_fft, hop, bins)
    difference = _agreement(pipeline(audio), peer(floats[:CHECKED_ROWS])[0])
    ours, theirs = time_on_gpu(lambda: pipeline(audio), lambda: peer(floats))
    work, note = f"`mel`, FFT {n_fft:,}, hop {hop}, {bins} bins", caveat(difference, LOG_TOLERANCE, LOG_OUTLIERS)
    return Result(f"{work}, {bench.corpus.duration}", ours, PEER, theirs, faster=3, difference=difference, caveat=note)


def _rows(bench: Bench) -> tuple[fp.Ragged, Any]:
    """The same audio on the device twice: as it is stored, and as the floats that the peer needs."""
    cupy, torch = require_gpu(), bench.peers.module("torch")
    samples = np.concatenate(list(bench.corpus.samples()))
    length = min(ROW_SAMPLES, len(samples))
    offsets = np.arange(0, len(samples) + 1, length)
    data = cupy.asarray(samples[: offsets[-1]])
    return fp.Ragged(data, offsets), torch.from_dlpack(data).view(-1, length) / 32768


def _peer(bench: Bench, n_fft: int, hop: int, bins: int) -> Callable[[Any], list[Any]]:
    options = {"n_fft": n_fft, "hop_length": hop, "n_mels": bins, "norm": "slaney", "mel_scale": "slaney"}
    spectrogram = bench.peers.module("torchaudio.transforms").MelSpectrogram(RATE, **options).cuda()
    return lambda rows: [spectrogram(block).clamp_(min=FLOOR).log_() for block in rows.split(BLOCK_ROWS)]


def _agreement(ours: fp.Ragged, theirs: Any) -> float:
    expected = theirs.transpose(1, 2).cpu().numpy()
    return arrays_agree(
        (ours[row].get() for row in range(len(expected))), expected, LOG_TOLERANCE, outliers=LOG_OUTLIERS
    )
