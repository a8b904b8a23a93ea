#!/usr/bin/env python3
"""Remake tests/golden/interrupted-manifests.tar.xz: jobs on manifests that failed at their end, with journal version 2.

scripts/golden/manifest_journals.py PATH/TO/THAT/RELEASE/bin/featpipe
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile

GOLDEN = Path(__file__).resolve().parents[2] / "tests/golden"
FAILS = "--write-num-frames=ark,t:| cat > /dev/null; exit 1"


def main() -> None:
    release = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        soundfile.write("a.wav", np.tile(np.arange(100, dtype=np.int16), 80), 16000)
        for name, seconds in ("whole", 0.48), ("shorter", 0.4):
            Path(f"{name}.jsonl").write_text(json.dumps({"audio_filepath": "a.wav", "duration": seconds}) + "\n")
            for file in "a.wav", f"{name}.jsonl":
                os.utime(file, (0, 0))  # A tar keeps no nanoseconds.
            words = ["run", "--resume=true", "--device=cpu", FAILS, f"{name}.jsonl", f"ark:{name}.ark", "fbank"]
            assert subprocess.run([release, *words]).returncode == 255
        with tarfile.open(GOLDEN / "interrupted-manifests.tar.xz", "w:xz") as saved:
            saved.add(".")


if __name__ == "__main__":
    main()
