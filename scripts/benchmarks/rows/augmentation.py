"""Augmented audio: featpipe's stages, and the commands that Kaldi's recipes write into wav.scp."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import featpipe as fp
from benchmarks.bench import FBANK, FBANK_FLAGS, Bench, Failure, module, on_host, require
from benchmarks.corpus import RATE, Corpus
from benchmarks.rows import OTHER_FILTER, Sides, Tolerance, row
from benchmarks.rows.jobs import floor, job
from benchmarks.rows.kernels import log_mel, training_batch
from benchmarks.rows.tools import FBANK_TOOL, beside_kaldi

SPEEDS = [0.9, 1.0, 1.1]
AUGMENTED = Tolerance(0.02, 0.01)  # Slower speech leaves the top bins nearly empty, and there devices differ.


def sounds(bench: Bench) -> tuple[Path, Path]:
    """The folders of 200 rooms' responses of half a second, and of 50 noises of 20 s."""

    def write(folder: Path, rows: Any) -> None:
        for number, samples in enumerate(rows):
            soundfile.write(folder / f"{number}.wav", samples, RATE)

    rng, decay = np.random.default_rng(0), np.exp(-np.arange(RATE // 2) / 1000)
    rooms = bench.made(
        "rooms", lambda to: write(to, rng.normal(0, 0.05, (200, RATE // 2)) * decay + 0.7 * (decay == 1))
    )
    return rooms, bench.made("noises", lambda to: write(to, rng.normal(0, 0.05, (50, 20 * RATE))))


def augmenting(bench: Bench, device: str) -> fp.Pipeline:
    rooms, noises = map(str, sounds(bench))
    audio = [fp.Speed(factor=SPEEDS), fp.Volume(), fp.Reverb(rirs=rooms, probability=0.5)]
    return fp.Pipeline([*audio, fp.Noise(noises=noises, probability=0.5), FBANK, fp.SpecAugment()], device=device)


def check_augmented(features: Any, seconds: float) -> None:
    """All that can be asked of a padded batch whose draws are its own: its size, and that it holds numbers."""
    if features.shape[2] != 80 or not 85 < features.shape[1] / seconds < 115 or not 0 < features.std() < np.inf:
        raise Failure(f"{seconds:.1f} s of audio gave a batch of the shape {features.shape}, or one without numbers")


def _sox_lines(corpus: Corpus) -> Corpus:
    """As perturb_data_dir_speed.sh and perturb_data_dir_volume.sh leave them, one after the other."""
    volumes, lines = np.random.default_rng(0).uniform(0.125, 2, len(corpus.audio)), []
    for path, speed, volume in zip(corpus.audio, itertools.cycle(SPEEDS), volumes):
        before, source = ("", path) if speed == 1 else (f"sox -t wav {path} -t wav - speed {speed} | ", "-")
        lines.append(f"{before}sox --vol {volume:.6f} -t wav {source} -t wav - |")
    return corpus.with_audio(lines)


@row("one-core/recipe-sox", tolerance=OTHER_FILTER, faster=6, headline="a list of sox commands")
def sox_on_one_core(bench: Bench) -> Sides:
    require("sox")
    work = "fbank of a `wav.scp` of sox's speed and volume"
    return beside_kaldi(bench, work, FBANK_TOOL, _sox_lines(bench.corpus(1)), 0.15, less_start_up=True)


@row("one-core/recipe-reverberate", tolerance=OTHER_FILTER, faster=5)
def reverberate_on_one_core(bench: Bench) -> Sides:
    """The lines are those of reverberate_data_dir.py and of augment_data_dir.py, in turn."""
    require("sox", "wav-reverberate")
    corpus, (rooms, noises), lines = bench.corpus(1), sounds(bench), []
    for index, (path, seconds) in enumerate(zip(corpus.audio, corpus.seconds, strict=True)):
        room = f'--impulse-response="sox {rooms}/{index % 200}.wav -r {RATE} -t wav - |"'
        noise = f"--additive-signals='wav-reverberate --duration={seconds} {noises}/{index % 50}.wav - |,'"
        flags = f"{noise} --start-times='0' --snrs='15'" if index % 2 else room
        lines.append(f"cat {path} | wav-reverberate --shift-output=true {flags} - - |")
    work = "fbank of a `wav.scp` of `wav-reverberate`"
    return beside_kaldi(bench, work, FBANK_TOOL, corpus.with_audio(lines), 0.1, less_start_up=True)


@row("jobs/recipe-sox", tolerance=Tolerance(0.1, 0.01), at_most=3)
def sox_job(bench: Bench) -> Sides:
    command, corpus = job(bench.gpu, bench.stages), _sox_lines(bench.corpus(100))
    yield bench.command(f"{corpus.duration} of sox's speed and volume", command, corpus, less_start_up=True)
    yield floor(bench, corpus, bench.stages)


@row("jobs/augmented", tolerance=Tolerance(0.25, 0.01), at_most=2.5)  # Its features are compressed, and not normalised.
def augmented_job(bench: Bench) -> Sides:
    stages = "speed --factor=0.9,1,1.1 volume reverb --rirs={} --probability=0.5 noise --noises={} --probability=0.5"
    stages = f"{stages.format(*sounds(bench))} fbank {FBANK_FLAGS} spec-augment"
    command, corpus = job(bench.gpu, stages), bench.corpus(100, "flac")
    yield bench.command(f"{corpus.duration} of FLAC, augmented", command, corpus, less_start_up=True)
    yield floor(bench, corpus, stages)


@row("gpu/augmented-batch", tolerance=AUGMENTED, faster=3, headline="augmentation")
def augmented_batch(bench: Bench) -> Sides:
    """A side's time is the mean of three batches, since torchaudio gives a whole batch one speed."""
    (waves, lengths), pipeline = training_batch(bench), augmenting(bench, bench.gpu)
    frontend = module("featpipe.interop.pytorch").Frontend(pipeline).train()

    def side(label: str, call: Any, checked: fp.Pipeline) -> Any:
        for speed in SPEEDS:
            check_augmented(on_host(call(speed)), waves.shape[1] / RATE)
        output = list(map(on_host, checked(list(waves[:8]), keys=list("abcdefgh"))))
        return bench.call(label, lambda: list(map(call, SPEEDS)), lambda: output, 1 / len(SPEEDS))

    yield side(
        "augmenting by `Frontend`, a padded batch of 48 x 12.5 s", lambda _: frontend(waves, lengths)[0], pipeline
    )
    yield side("the same steps in torchaudio", _torchaudio_steps(bench, waves), augmenting(bench, "cpu"))


def _torchaudio_steps(bench: Bench, batch: Any) -> Any:
    """Rooms go to the first half of the batch and noises to the middle half, which spares it any gathering."""
    torch, functional, transforms = map(module, ("torch", "torchaudio.functional", "torchaudio.transforms"))
    speeds, device = {speed: transforms.Speed(RATE, speed).to(bench.gpu) for speed in SPEEDS}, batch.device
    spectrogram, masks = log_mel(bench), transforms.SpecAugment(10, 19, 2, 27)  # 19 frames are 1.5 % of them.
    banks = ([soundfile.read(path, dtype="float32")[0] for path in folder.iterdir()] for folder in sounds(bench))
    rooms, noises = (torch.from_numpy(np.stack(bank)).to(device) for bank in banks)

    def steps(speed: float) -> Any:
        waves = speeds[speed](batch)[0] * torch.empty(48, 1, device=device).uniform_(0.125, 2)
        length, snrs = waves.shape[1], torch.empty(24, device=device).uniform_(10, 20)
        waves[:24] = functional.fftconvolve(waves[:24], rooms[torch.randint(200, [24], device=device)])[:, :length]
        waves[12:36] = functional.add_noise(waves[12:36], noises[torch.randint(50, [24], device=device), :length], snrs)
        return masks(spectrogram(waves)).transpose(1, 2)

    return steps
