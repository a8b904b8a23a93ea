"""What bounds a job on this host: host_limits.py PROCESSES copy|decode|save DATA_FOLDER OUT"""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import soundfile

BUFFER, FRAMES = bytearray(1 << 20), np.ones((2000, 80), np.float32)


def copy(key: str, path: str) -> float:
    """Read a WAV file, and write as many bytes."""
    with open(path, "rb", buffering=0) as source, open(f"{sys.argv[4]}.{os.getpid()}", "ab", buffering=0) as sink:
        return sink.write(memoryview(BUFFER)[: source.readinto(BUFFER)]) / 32000


def decode(key: str, path: str) -> float:
    samples, rate = soundfile.read(path, dtype="int16" if path.endswith(".flac") else "float32")
    return len(samples) / rate


def save(key: str, path: str) -> float:
    """Write an .npy file of the size of a WAV file's features."""
    np.save(f"{sys.argv[4]}.{key}.npy", frames := FRAMES[: os.path.getsize(path) // 320])
    return len(frames) / 100


if __name__ == "__main__":
    work = {"copy": copy, "decode": decode, "save": save}[sys.argv[2]]
    listed = map(str.split, Path(sys.argv[3], "wav.scp").read_text().splitlines())
    with multiprocessing.get_context("fork").Pool(int(sys.argv[1])) as pool:
        # Each function returns the seconds of audio that it stood for, by which the work is checked.
        Path(sys.argv[4]).write_text(str(sum(pool.starmap(work, listed))))
