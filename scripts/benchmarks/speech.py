"""Making a corpus's audio: utterances of 5 to 20 seconds, cut from recordings or from a synthetic voice."""

import runpy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

RATE = 16000
SHORTEST, LONGEST = 5 * RATE, 20 * RATE
SIGNALS = Path(__file__).parents[2] / "tests" / "signals.py"


def write_utterances(folder: Path, hours: float, recordings: Sequence[Path]) -> list[Path]:
    """16-bit WAV files, each with its own gain and faint noise so that no two are alike."""
    rng = np.random.default_rng(0)
    source = np.concatenate([_read(path) for path in recordings] or _synthetic())
    source = np.resize(source, max(len(source), 2 * LONGEST)).astype(np.float32)
    hiss = rng.normal(0, 3, 2 * LONGEST).astype(np.float32)
    folder.mkdir()
    paths: list[Path] = []
    missing = hours * 3600 * RATE
    while missing > 0:
        length = int(rng.integers(SHORTEST, LONGEST))
        voice, noise = (whole[rng.integers(len(whole) - length) :][:length] for whole in (source, hiss))
        paths.append(folder / f"{len(paths)}.wav")
        soundfile.write(paths[-1], (voice * rng.uniform(0.3, 1) + noise).clip(-32768, 32767).astype(np.int16), RATE)
        missing -= length
    return paths


def encode(source: Path, target: Path) -> None:
    """In the format that `target` is named for. MP3 is at 48 kHz, as in Common Voice, and WAV loses nothing."""
    is_lossless = target.suffix in (".wav", ".flac") and source.suffix in (".wav", ".flac")
    with soundfile.SoundFile(source) as file:
        samples, rate = file.read(dtype="int16" if is_lossless else "float32"), file.samplerate
    if target.suffix == ".mp3":
        padded = 1 << len(samples).bit_length()
        samples, rate = 3 * np.fft.irfft(np.fft.rfft(samples, padded), 3 * padded)[: 3 * len(samples)], 3 * rate
    if target.suffix == ".opus":
        soundfile.write(target, samples, rate, "OPUS", format="OGG")
    else:
        soundfile.write(target, samples, rate, "FLOAT" if target.suffix == ".wav" and not is_lossless else None)


def length_of(path: Path) -> int:
    """In samples."""
    try:
        info = soundfile.info(path)
    except soundfile.SoundFileError as error:
        raise SystemExit(f"{path} is not an audio file: {error}") from None
    if (info.samplerate, info.channels) != (RATE, 1) or not info.frames:
        raise SystemExit(f"{path}: the benchmarks take audio of one channel at {RATE} Hz")
    return int(info.frames)


def _read(path: Path) -> NDArray[np.float32]:
    return soundfile.read(path, length_of(path), dtype="float32")[0] * 32768


def _synthetic() -> list[NDArray[np.float32]]:
    speech = runpy.run_path(str(SIGNALS))["speech"]
    return [speech(4, seed) for seed in range(15)]
