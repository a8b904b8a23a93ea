"""Record Kaldi's online MFCCs of audio at other rates, and a stream that version 0.1 saved from an online.conf.

Run it with the Python of that release, as `python -I`, and with Kaldi's programs on the PATH.
"""

import contextlib
import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import featpipe as fp

TESTS = Path(__file__).resolve().parents[2] / "tests"
FILES = {
    "mfcc.conf": "--dither=0\n--allow-upsample=true\n--allow-downsample=true\n",
    "online.conf": "--mfcc-config=mfcc.conf\n",
    "spk2utt": "a a\n",
    "wav.scp": "a a.wav\n",
}
SAVED_AT = 901


def main() -> None:
    speech, arrays = runpy.run_path(str(TESTS / "signals.py"))["speech"], dict[str, Any](saved_at=SAVED_AT)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, text in FILES.items():
            Path(name).write_text(text)
        for rate in 8000, 44100:
            soundfile.write("a.wav", samples := speech(0.25, rate=rate), rate)
            words = "online2-wav-dump-features --config=online.conf ark:spk2utt scp:wav.scp ark:a.ark"
            subprocess.run(words.split(), check=True)
            stream = fp.Pipeline.load("online.conf", device="reference").stream(sample_rate=rate)
            stream.push(samples[:SAVED_AT])
            arrays[f"frames_{rate}"] = dict(fp.read_table("ark:a.ark"))["a"]
            arrays[f"state_{rate}"] = np.frombuffer(stream.save(), np.uint8)
    np.savez_compressed(TESTS / "golden/stages/online_resampling.npz", **arrays)


if __name__ == "__main__":
    main()
