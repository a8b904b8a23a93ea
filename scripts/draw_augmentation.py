#!/usr/bin/env python3
"""Draw docs/augmentation.png: the sample utterance before and after augmentation. It needs matplotlib."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import featpipe as fp
from featpipe.extend import Stage

ROOT = Path(__file__).parents[1]
RATE = 16000


def main() -> None:
    rng = np.random.default_rng(0)
    room = np.r_[1, rng.normal(0, 0.04, RATE // 2) * np.exp(-np.arange(RATE // 2) / 1500)]
    noise = np.convolve(rng.normal(0, 0.01, 4 * RATE), 0.97 ** np.arange(200))
    audio: list[Stage] = [fp.Speed(factor=0.9), fp.Reverb(rirs=[room]), fp.Noise(noises=[noise])]
    fbank = fp.Fbank(num_mel_bins=80)
    panels: dict[str, list[Stage]] = {
        "fbank": [fbank],
        "speed reverb noise fbank": [*audio, fbank],
        "speed reverb noise fbank spec-augment --fill=zero": [*audio, fbank, fp.SpecAugment(fill="zero")],
    }
    samples, rate = fp.read_audio(ROOT / "scripts/sample.flac")
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    for axes, (title, stages) in zip(figure.subplots(3, sharex=True), panels.items(), strict=True):
        features = fp.Pipeline(stages, resample=True)(samples, keys="sample", sample_rate=rate)
        extent = 0, len(features) / 100, 0, 80
        axes.imshow(
            features.T, "magma", origin="lower", aspect="auto", extent=extent, vmin=5, vmax=25, interpolation="none"
        )
        axes.set_title(title, loc="left", family="monospace")
        axes.set_ylabel("mel bin")
    axes.set_xlabel("seconds")
    figure.savefig(ROOT / "docs/augmentation.png", dpi=90)


if __name__ == "__main__":
    main()
