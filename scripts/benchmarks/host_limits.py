"""What bounds a job on this host, as a program: host_limits.py PROCESSES copy|decode WAV_SCP OUT

`copy` reads each file and writes as many bytes. `decode` has libsndfile decode each, and drops the samples.
"""

import multiprocessing
import os
import sys
from pathlib import Path


def copy(paths: list[str], out: str) -> None:
    buffer = memoryview(bytearray(1 << 22))
    with open(f"{out}.{os.getpid()}", "wb", buffering=0) as sink:
        for path in paths:
            with open(path, "rb", buffering=0) as source:
                while count := source.readinto(buffer):
                    sink.write(buffer[:count])


def decode(paths: list[str], out: str) -> None:
    import soundfile

    for path in paths:
        soundfile.read(path, dtype="int16" if path.endswith(".flac") else "float32")


if __name__ == "__main__":
    count, work = int(sys.argv[1]), {"copy": copy, "decode": decode}[sys.argv[2]]
    listed = [line.split(maxsplit=1)[1] for line in Path(sys.argv[3]).read_text().splitlines()]
    work([], sys.argv[4])  # Its imports are then done once, before the fork.
    start = multiprocessing.get_context("fork").Process
    processes = [start(target=work, args=(listed[index::count], sys.argv[4])) for index in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
