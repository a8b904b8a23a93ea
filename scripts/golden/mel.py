"""Record librosa's mel spectrograms of one sound, for tests/stages/test_mel.py. librosa must be installed."""

import json
import runpy
from pathlib import Path
from typing import Any

import librosa
import numpy as np

TESTS = Path(__file__).parents[2] / "tests"
CASES: list[dict[str, Any]] = [
    {},
    {"n_fft": 400, "hop_length": 160, "n_mels": 20, "pad_mode": "reflect"},
    {"n_fft": 401, "hop_length": 500, "n_mels": 20, "pad_mode": "symmetric", "window": "blackman", "fmin": 1500},
    {"n_fft": 1024, "hop_length": 256, "n_mels": 40, "fmax": 8000, "power": 1.0, "window": "hamming"},
    {"n_fft": 512, "win_length": 399, "hop_length": 160, "n_mels": 24, "fmin": 60, "htk": True, "norm": None},
    {"n_fft": 1200, "win_length": 800, "hop_length": 300, "n_mels": 30, "center": False, "window": "boxcar"},
    {"n_fft": 800, "win_length": None, "hop_length": 200, "n_mels": 8, "fmax": 900},
]


def main() -> None:
    samples = runpy.run_path(str(TESTS / "signals.py"))["speech"](0.2) / 32768
    results: dict[str, Any] = {
        json.dumps(options): librosa.feature.melspectrogram(y=samples, **options).T.astype(np.float32)
        for options in CASES
    }
    np.savez_compressed(TESTS / "golden" / "stages" / "librosa.npz", **results)


if __name__ == "__main__":
    main()
