"""Sizes, times and digests of files, by which a change to one is noticed."""

import contextlib
import os
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from featpipe import native

HASHED_BYTES = 256 << 20  # A larger file is known by its size and time.
_OFFSET_AND_RANGE = re.compile(r"(:\d+)?(\[[\d:,]*\])?$")
_WORD = re.compile(r"""(?:\\.|[^\s|;&<>()'"`\[\]])+""")
# What a command writes to, and its programs' absolute paths, which lead to other files on other machines
_PASSED_OVER = re.compile(r">+\s*[^\s|;&]+|(?:^|[|;&])\s*/\S+")


def is_file(name: str) -> bool:
    """Whether `name` can be read again, by any process."""
    return name != "-" and not name.startswith(("/dev/std", "/dev/fd/", "/proc/")) and os.path.isfile(name)


def file_stamps(names: Sequence[str]) -> NDArray[np.int64]:
    """A row for each name: its size, and its time of modification in nanoseconds. Both are -1 if there is no file."""
    stamps = np.full((len(names), 2), -1, np.int64)
    joined = os.fsencode("\0".join([*names, ""]))
    if (kernels := native.load()) and joined.count(0) == len(names):
        kernels.file_stamps(joined, len(names), stamps)
        return stamps
    for stamp, name in zip(stamps, names, strict=True):
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(name)
            stamp[:] = status.st_size, status.st_mtime_ns
    return stamps


def file_digest(name: str) -> object:
    """Of a regular file's contents."""
    import hashlib

    if os.path.getsize(name) > HASHED_BYTES:
        return file_stamps([name]).tolist()
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_at(locations: Sequence[str | None]) -> list[str]:
    """What the lines of an scp name, less any offset and range."""
    return [_OFFSET_AND_RANGE.sub("", x, 1) if x and x[-1] in "]0123456789" else x or "" for x in locations]


def location_stamps(locations: Sequence[str | None]) -> list[list[int]]:
    """`file_stamps` of `files_at`, with one look at each file."""
    names = files_at(locations)
    distinct = list(dict.fromkeys(names))
    return list(map(dict(zip(distinct, file_stamps(distinct).tolist(), strict=True)).__getitem__, names))


def names_in_command(command: str) -> list[str]:
    """The words of a shell command that may be the names of files that it reads.

    They are looked for inside quotes and specifiers too, as in `--impulse-response="cat a.wav |"` and `ark:feats.ark`.
    """
    command = _PASSED_OVER.sub(" ", os.path.expandvars(command).replace("\0", " "))
    quoted = re.findall(r'"([^"]*)"', command) + re.findall(r"'([^']*)'", command)
    words = [word.replace("\\", "") for word in _WORD.findall(command)]
    parts = [part for word in words for part in re.split("[=,:]", word)]
    return list(filter(None, map(os.path.expanduser, dict.fromkeys([*quoted, *words, *parts]))))


def command_stamps(command: str) -> dict[str, list[int]]:
    """`file_stamps` of the files that a shell command names. Empty ones hold no audio, and may be its markers."""
    names = names_in_command(command)
    stamps = zip(names, file_stamps(names).tolist(), strict=True)
    return {name: stamp for name, stamp in stamps if stamp[0] > 0 and is_file(name)}


def tail_checksum(name: str, end: int) -> int:
    """Of the last few thousand bytes before `end`, or -1 if the file does not reach that far."""
    import zlib

    with contextlib.suppress(FileNotFoundError), open(name, "rb", buffering=0) as file:
        if len(tail := os.pread(file.fileno(), count := min(end, 4096), end - count)) == count:
            return zlib.crc32(tail)
    return -1
