"""A list of utterances, and the files that commands take as input. Each is made when it is first named."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

import featpipe as fp
from benchmarks.shell import Shell
from benchmarks.speech import RATE, encode

UTTERANCES_A_SPEAKER = 30
UTTERANCES_A_RECORDING = 48  # About ten minutes
CUT_SECONDS = 2.5
FBANK = fp.Fbank(num_mel_bins=80, dither=0)
# The command that makes each file, which is its {path}.
RECIPES = {
    "feats": "compute-fbank-feats --dither=0 --num-mel-bins=80 scp:{wav} ark,scp:{path},{path}_scp",
    "mfcc": "compute-mfcc-feats --dither=0 scp:{wav} ark:{path}",
    "pitch": "compute-kaldi-pitch-feats scp:{wav} ark:{path}",
    "compressed": "copy-feats --compress=true ark:{feats} ark:{path}",
    "text": "copy-feats ark:{mfcc} ark,t:{path}",
    "spliced": "splice-feats ark:{mfcc} ark:{path}",
    "matrix": "concat-feats $(cut -d' ' -f2 {feats_scp} {feats_scp} | head -2000) {path}",
    "stats": "compute-cmvn-stats ark:{feats} {path}",
    "speaker_stats": "compute-cmvn-stats --spk2utt=ark:{spk2utt} scp:{feats_scp} ark:{path}",
    "utterance_stats": "compute-cmvn-stats ark:{feats} ark:{path}",
    "transforms": "copy-matrix ark:{text_transforms} ark:{path}",
    "vad": "compute-vad --vad-energy-threshold=5.5 ark:{mfcc} ark:{path}",
}


class Utterance(NamedTuple):
    path: Path
    length: int  # Samples


class Corpus:
    """`corpus["feats"]` is a path, and `corpus.filled("copy-feats ark:{feats} ...")` a command.

    The names are those of RECIPES, `feats_scp`, and NAME for each method `_NAME_lines`.
    """

    def __init__(self, utterances: Sequence[Utterance], folder: Path, shell: Shell) -> None:
        self.utterances, self.folder, self._shell = utterances, folder, shell
        self.speakers = [f"spk{index // UTTERANCES_A_SPEAKER:06d}" for index in range(len(utterances))]
        self.keys = [f"{speaker}-{index:08d}" for index, speaker in enumerate(self.speakers)]
        self.hours = sum(utterance.length for utterance in utterances) / RATE / 3600
        self.duration = f"{self.hours:.3g} h" if self.hours < 999 else f"{self.hours:,.0f} h"
        folder.mkdir(exist_ok=True)

    def lasting(self, hours: float) -> "Corpus":
        """The first `hours`, or at least one utterance. Files are listed again, under new keys, as needed."""
        chosen, missing = [], round(hours * 3600 * RATE)
        for utterance in itertools.cycle(self.utterances):
            chosen.append(utterance)
            missing -= utterance.length
            if missing <= 0:
                break
        return self if chosen == self.utterances else self.derived(f"{len(chosen)}-utterances", chosen)

    @functools.cached_property
    def joined(self) -> "Corpus":
        """All of it as one recording."""
        return self.derived("joined", [_join(self.utterances, self.folder / "joined.wav")])

    @functools.cached_property
    def recordings(self) -> "Corpus":
        """The same speech in long recordings, to cut segments from."""
        starts = range(0, len(self.utterances), UTTERANCES_A_RECORDING)
        parts = [self.utterances[start : start + UTTERANCES_A_RECORDING] for start in starts]
        with ThreadPoolExecutor() as threads:
            joined = list(threads.map(_join, parts, [self.folder / f"recording-{start}.wav" for start in starts]))
        return self.derived("recordings", joined)

    def seconds(self, count: int) -> "Corpus":
        """Its first second, listed `count` times."""
        second = Utterance(self.folder / "second.wav", RATE)
        soundfile.write(second.path, next(self.samples())[:RATE], RATE)
        return self.derived(f"{count}-seconds", [second] * count)

    def encoded(self, kind: str) -> "Corpus":
        """The same utterances as "wav", "flac", "mp3" or "opus" files. Each file is made once."""
        folder = self.folder / f"as-{kind}"
        folder.mkdir(exist_ok=True)
        sources = dict.fromkeys(path for path, _ in self.utterances if path.suffix != f".{kind}")
        targets = {path: folder / f"{index}.{kind}" for index, path in enumerate(sources)}
        missing = [path for path, target in targets.items() if not target.exists()]
        with ThreadPoolExecutor() as threads:
            list(threads.map(encode, missing, map(targets.__getitem__, missing)))
        return self.derived(
            folder.name, [Utterance(targets.get(path, path), length) for path, length in self.utterances]
        )

    def derived(self, name: str, utterances: Sequence[Utterance]) -> "Corpus":
        return Corpus(utterances, self.folder / name, self._shell)

    def samples(self) -> Iterator[NDArray[np.int16]]:
        return (soundfile.read(utterance.path, dtype="int16")[0] for utterance in self.utterances)

    def stages(self) -> list[Any]:
        """The work that most rows time: fbank, and online CMVN with this corpus's statistics."""
        return [FBANK, fp.OnlineCmvn(global_stats=self["stats"], norm_vars=True)]

    def filled(self, template: str, **more: object) -> str:
        return template.format_map(_Names(self, more))

    def __getitem__(self, name: str) -> str:
        path = self.folder / name
        if name == "feats_scp":
            self["feats"]
        elif not path.exists():
            if name in RECIPES:
                self._shell("featpipe " + self.filled(RECIPES[name], path=path))
            else:
                path.write_text("".join(f"{line}\n" for line in getattr(self, f"_{name}_lines")()))
        return str(path)

    def _wav_lines(self) -> Iterator[str]:
        return (f"{key} {utterance.path}" for key, utterance in zip(self.keys, self.utterances, strict=True))

    def _utt2spk_lines(self) -> Iterator[str]:
        return (f"{key} {speaker}" for key, speaker in zip(self.keys, self.speakers, strict=True))

    def _own_speakers_lines(self) -> Iterator[str]:
        return (f"{key} {key}" for key in self.keys)

    def _whole_segments_lines(self) -> Iterator[str]:
        return (f"{key} {key} 0 {x.length / RATE}" for key, x in zip(self.keys, self.utterances, strict=True))

    def _spk2utt_lines(self) -> Iterator[str]:
        for start in range(0, len(self.keys), UTTERANCES_A_SPEAKER):
            yield " ".join([self.speakers[start], *self.keys[start : start + UTTERANCES_A_SPEAKER]])

    def _segments_lines(self) -> Iterator[str]:
        """Each utterance in pieces of two seconds."""
        for key, utterance in zip(self.keys, self.utterances, strict=True):
            for start in range(0, (utterance.length - RATE // 10) // RATE - 1, 2):
                yield f"{key}-{start:05d} {key} {start} {start + 2}"

    def _cuts_lines(self) -> Iterator[str]:
        """Each utterance in pieces of CUT_SECONDS, with nothing between them."""
        for key, utterance in zip(self.keys, self.utterances, strict=True):
            for index in range(int(utterance.length / RATE / CUT_SECONDS)):
                yield f"{key}-{index:05d} {key} {index * CUT_SECONDS} {(index + 1) * CUT_SECONDS}"

    def _cuts_utt2spk_lines(self) -> Iterator[str]:
        for index, line in enumerate(self._cuts_lines()):
            yield f"{line.split()[0]} spk{index // UTTERANCES_A_SPEAKER:06d}"

    def _channels_lines(self) -> Iterator[str]:
        """Each utterance as one side of a call."""
        return (f"{key} call{index // 2:08d} {'AB'[index % 2]}" for index, key in enumerate(self.keys))

    def _vectors_lines(self) -> Iterator[str]:
        return (f"{key} [ {' '.join(str(index % 7 + i) for i in range(20))} ]" for index, key in enumerate(self.keys))

    def _text_transforms_lines(self) -> Iterator[str]:
        """For each utterance, an affine transform of 40 columns, such as fMLLR gives."""
        for key, rows in zip(self.keys, np.random.default_rng(0).normal(0, 0.2, (len(self.keys), 40, 41)), strict=True):
            yield from [f"{key} [", *(" ".join(f"{value:.4f}" for value in row) for row in rows), "]"]

    def _lda_lines(self) -> list[str]:
        """From `spliced` to 40 columns."""
        rows = np.random.default_rng(0).normal(0, 0.02, (40, 9 * 13 + 1))
        return ["[", *(" ".join(f"{value:.6f}" for value in row) for row in rows), "]"]


def _join(utterances: Sequence[Utterance], path: Path) -> Utterance:
    length = sum(utterance.length for utterance in utterances)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16", format="WAV" if length < 2**30 else "RF64") as file:
        for utterance in utterances:
            file.write(soundfile.read(utterance.path, dtype="int16")[0])
    return Utterance(path, length)


class _Names(dict[str, object]):
    def __init__(self, corpus: Corpus, given: dict[str, object]) -> None:
        super().__init__(given)
        self.corpus = corpus

    def __missing__(self, name: str) -> str:
        return self.corpus[name]
