#!/usr/bin/env python3
"""Remake tests/golden/interrupted-*.tar.xz: jobs that the first release began and was killed in.

scripts/golden/journals.py PATH/TO/THAT/RELEASE/bin/featpipe
"""

import os
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile

GOLDEN = Path(__file__).resolve().parents[2] / "tests/golden"
FLAGS = "run --resume=true --device=cpu --num-threads=1 --utt2spk=ark:utt2spk"
STAGES = "fbank --num-mel-bins=4 cmvn-online"
JOBS = {
    "archives": f"{FLAGS} --shards=2 --write-stats=out/stats scp:wav.scp ark,scp:out/JOB.ark,out/feats.scp {STAGES}",
    "npy": f"{FLAGS} scp:wav.scp npy:out {STAGES}",
}
KILLS = "if mkdir killed 2>/dev/null; then kill -9 $PPID; fi; cat a.wav |"


def main() -> None:
    release, count = os.path.abspath(sys.argv[1]), 120
    for name, line in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.mkdir("out")
            noise = np.random.default_rng(0).integers(-3000, 3000, 900)
            soundfile.write("a.wav", np.tile(noise, 2).astype(np.int16), 16000)
            soundfile.write("b.wav", np.tile(noise[:700], 400).astype(np.int16), 16000)  # Makes rounds short
            sources = ["b.wav", *["a.wav"] * 3] * 2 + ["a.wav"] * (count - 9) + [KILLS]
            Path("wav.scp").write_text("".join(f"u{n:03} {source}\n" for n, source in enumerate(sources)))
            Path("utt2spk").write_text("".join(f"u{n:03} {'ABC'[n % 3]}\n" for n in range(count)))
            Path("command").write_text(line)
            assert subprocess.run([release, *shlex.split(line)]).returncode == -signal.SIGKILL
            with tarfile.open(GOLDEN / f"interrupted-{name}.tar.xz", "w:xz") as saved:
                saved.add(".")


if __name__ == "__main__":
    main()
