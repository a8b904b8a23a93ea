"""Audio at 48 kHz to features at 16 kHz, in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.agreement import arrays_agree
from benchmarks.bench import Bench
from benchmarks.gpu import require_gpu, time_on_gpu
from benchmarks.groups import Group
from benchmarks.results import Result
from benchmarks.speech import RATE

group = Group("Resampling", place=35, one_core=True)

HIGH_RATE = 48000
# The bins stay below the filters' transition band, in which any two resamplers differ.
FBANK = fp.Fbank(num_mel_bins=80, dither=0, high_freq=7000)


@group.row
def one_core(bench: Bench) -> Iterator[Result]:
    soxr, audio = bench.peers.module("soxr"), _noise(minutes=2)
    ours = fp.Pipeline([FBANK], device="cpu", resample=True)
    calls = (lambda: ours(audio, sample_rate=HIGH_RATE), lambda: ours(soxr.resample(audio, HIGH_RATE, RATE)))
    difference = arrays_agree([calls[0]()], [calls[1]()], 0.02)
    taken, theirs = bench.time_calls(*calls)
    work = "one core: `resample` from 48 kHz and fbank, 2 min"
    yield Result(work, taken, "soxr, then our fbank", theirs, difference=difference)


@group.row
def gpu(bench: Bench) -> Iterator[Result]:
    cupy, minute = require_gpu(), _noise(minutes=1)
    audio = fp.Ragged(cupy.tile(cupy.asarray(minute), 60), np.arange(241) * len(minute) // 4)
    kaldis = fp.Fbank(**vars(FBANK), allow_downsample=True)
    stages: dict[str, list[Any]] = {"`resample`": [fp.Resample(), FBANK], "Kaldi's filter": [kaldis]}
    for name, chosen in stages.items():
        on_gpu, on_cpu = (fp.Pipeline(chosen, device=device) for device in ("cuda", "cpu"))
        expected = on_cpu(audio[0].get(), sample_rate=HIGH_RATE)
        difference = arrays_agree([on_gpu(audio, sample_rate=HIGH_RATE)[0].get()], [expected], 0.02)
        [taken] = time_on_gpu(lambda pipeline=on_gpu: pipeline(audio, sample_rate=HIGH_RATE))  # type: ignore[misc]
        yield Result(f"GPU: {name} from 48 kHz and fbank, 1 h", taken, "real time", 3600, difference=difference)


def _noise(minutes: int) -> Any:
    """It fills every band, so an alias would show in the comparison."""
    return np.random.default_rng(0).normal(0, 0.1, minutes * 60 * HIGH_RATE).astype(np.float32)
