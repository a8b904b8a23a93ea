from pathlib import Path

import pytest
import soundfile
from signals import speech

SECONDS = [0.6, 0.31, 0.01, 2.5, 0.45, 0.2, 0, 0.8, 0.33, 3.1, 0.52, 0.4, 0.7, 0.26]


class Corpus:
    """wav.scp and utt2spk in the current folder. Speakers interleave, and some utterances yield no frame."""

    def __init__(self):
        self.waves = {f"u{n:02}": speech(seconds, n) for n, seconds in enumerate(SECONDS)}
        self.keys = list(self.waves)
        self.speakers = ["ABBCA"[n % 5] for n in range(len(SECONDS))]
        Path("audio").mkdir()
        for key, samples in self.waves.items():
            soundfile.write(f"audio/{key}.wav", samples, 16000)
        self.list()
        Path("utt2spk").write_text("".join(f"{k} {s}\n" for k, s in zip(self.keys, self.speakers, strict=True)))

    def list(self, **sources):
        """Write wav.scp, with other sources for some keys."""
        Path("wav.scp").write_text("".join(f"{key} {sources.get(key, f'audio/{key}.wav')}\n" for key in self.keys))

    @staticmethod
    def files(folder):
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def corpus():
    return Corpus()


@pytest.fixture
def small_batches(monkeypatch):
    """Call it to make batches of about a second, and pieces of anything over two."""

    return lambda nbytes=32000: monkeypatch.setenv("FEATPIPE_BATCH_BYTES", str(nbytes))
