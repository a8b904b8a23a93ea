"""The audio that rows work on: utterances cut from the user's speech, and written when they are first asked for."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

RATE = 16000
SPEAKER_UTTERANCES = 30
SEGMENT_SECONDS = 2.5
PIECE = 20 * RATE  # Each piece of a file has its own gain and faint noise, so that no two are alike.
# A longer corpus lists its files again. Ten hours outgrow any cache, but lossy encoders would take minutes over them.
LOSSLESS_HOURS, LOSSY_HOURS = 10, 0.1


@dataclasses.dataclass(frozen=True)
class Corpus:
    root: Path  # Where its data directory goes
    audio: list[str]  # What follows each key in wav.scp
    seconds: list[float]
    is_cut: bool = False  # The files are long recordings, and the utterances are their segments.

    @property
    def duration(self) -> str:
        hours = sum(self.seconds) / 3600
        return f"{hours:.3g} h" if hours < 100 else f"{hours:,.0f} h"

    @functools.cached_property
    def keys(self) -> list[str]:
        count = len(self._segments() if self.is_cut else self.audio)
        return [f"spk{index // SPEAKER_UTTERANCES:06d}-{index:08d}" for index in range(count)]

    @functools.cached_property
    def folder(self) -> Path:
        """A Kaldi data directory. It is written once, since an index notices when its list has changed."""
        folder = self.root / hashlib.sha1("\n".join(self.audio).encode()).hexdigest()[:12]
        if (folder / "spk2utt").exists():
            return folder
        folder.mkdir(exist_ok=True)
        speakers = [key.partition("-")[0] for key in self.keys]
        groups = (" ".join(keys) for _, keys in itertools.groupby(self.keys, lambda key: key.partition("-")[0]))
        _write_table(folder / "wav.scp", range(len(self.audio)) if self.is_cut else self.keys, self.audio)
        _write_table(folder / "utt2spk", self.keys, speakers)
        if self.is_cut:
            _write_table(folder / "segments", self.keys, self._segments())
        _write_table(folder / "spk2utt", speakers[::SPEAKER_UTTERANCES], groups)
        return folder

    def first(self, count: int) -> "Corpus":
        return dataclasses.replace(self, audio=self.audio[:count], seconds=self.seconds[:count])

    def with_audio(self, audio: Iterable[str]) -> "Corpus":
        return dataclasses.replace(self, audio=list(audio))

    def samples(self) -> list[Any]:
        return [soundfile.read(path, dtype="int16")[0] for path in self.audio]

    def _segments(self) -> list[str]:
        times = (np.arange(0, seconds, SEGMENT_SECONDS).tolist() for seconds in self.seconds)
        return [f"{n} {start} {end}" for n, cuts in enumerate(times) for start, end in itertools.pairwise(cuts)]


class Speech:
    """Makes corpora in `folder`, with `scale` times the hours that a row asks for."""

    def __init__(self, recordings: Iterable[Path], folder: Path, scale: float) -> None:
        voice = np.concatenate([soundfile.read(path, 30 * PIECE, dtype="float32")[0] for path in recordings])
        self._voice = 32768 * np.resize(voice, max(len(voice), 2 * PIECE))
        self._hiss = np.random.default_rng(0).normal(0, 3, 2 * PIECE).astype(np.float32)
        self._folder, self._scale = folder, scale

    def corpus(self, hours: float, kind: str = "wav", seconds: tuple[float, float] = (5, 20)) -> Corpus:
        """`kind` is wav, flac, opus, or at 48 kHz mp3 or stereo.opus. `seconds` bounds the files' lengths."""
        distinct_hours = min(hours, LOSSLESS_HOURS if kind in ("wav", "flac") else LOSSY_HOURS)
        rng, lengths, missing = np.random.default_rng(0), [], distinct_hours * self._scale * 3600 * RATE
        while missing > 0:
            lengths.append(int(rng.uniform(*seconds) * RATE))
            missing -= lengths[-1]
        with ThreadPoolExecutor() as threads:
            files = list(threads.map(self._file, itertools.count(), lengths, itertools.repeat(kind)))
        count = max(len(files), round(len(files) * hours * self._scale * 3600 * RATE / sum(lengths)))
        listed = [index % len(files) for index in range(count)]
        return Corpus(self._folder, [files[index] for index in listed], [lengths[index] / RATE for index in listed])

    def _file(self, number: int, length: int, kind: str) -> str:
        path, partial = self._folder / f"{number}-{length}.{kind}", self._folder / f"partial-{number}.{kind}"
        if not path.exists():
            rate, channels = {"mp3": (3 * RATE, 1), "stereo.opus": (3 * RATE, 2)}.get(kind, (RATE, 1))
            encoding = {"format": "OGG", "subtype": "OPUS"} if kind.endswith("opus") else {}
            rng = np.random.default_rng(number)
            with soundfile.SoundFile(partial, "w", rate, channels, **encoding) as file:
                for start in range(0, length, PIECE):
                    piece = self._piece(rng, min(PIECE, length - start), rate // RATE)
                    file.write(piece if channels == 1 else np.c_[piece, np.roll(piece, 20) // 2])
            partial.rename(path)
        return str(path)

    def _piece(self, rng: np.random.Generator, size: int, upsampling: int) -> Any:
        voice, hiss = (whole[rng.integers(len(whole) - size) :][:size] for whole in (self._voice, self._hiss))
        piece = voice * rng.uniform(0.3, 1) + hiss
        if upsampling > 1:
            piece = upsampling * np.fft.irfft(np.fft.rfft(piece, PIECE), upsampling * PIECE)[: upsampling * size]
        return piece.clip(-32768, 32767).astype(np.int16)


def _write_table(path: Path, keys: Iterable[object], values: Iterable[str]) -> None:
    path.write_text("".join(f"{key} {value}\n" for key, value in zip(keys, values, strict=True)))
