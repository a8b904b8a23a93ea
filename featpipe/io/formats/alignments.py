"""Alignments and posteriors. kaldi-io decodes the binary forms, once their extent has been checked here."""

import contextlib
import functools
import io
import os
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io.files.input import Input
from featpipe.io.formats.scalars import parse_integer, read_binary_int, read_words
from featpipe.io.matrices.matrix import is_binary, read_exactly
from featpipe.io.matrices.text import parse_number

FIELD_BYTES = 5  # Every binary number follows a byte that gives its size, 4.


@functools.cache
def kaldi_io() -> Any:
    """Import kaldi_io, hiding the warnings that it prints and undoing its changes to the environment."""
    before = {name: os.environ.get(name) for name in ("PATH", "KALDI_ROOT")}
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            import kaldi_io as package
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
    return package


def read_ints(source: Input) -> NDArray[np.int32]:
    if is_binary(source):
        return np.array(kaldi_io().read_vec_int(io.BytesIO(b"\0B" + _counted(source, 1))), np.int32)
    words = read_words(source)
    if words[:1] == [b"["] and words[-1] == b"]":
        words = words[1:-1]
    return np.array([parse_integer(word) for word in words], np.int32)


def read_posterior(source: Input) -> list[list[tuple[int, float]]]:
    """Returns a list of (index, weight) pairs for each frame."""
    if not is_binary(source):
        return _parse_posterior(read_words(source))
    count = _read_count(source)
    frames = [_counted(source, 2) for _ in range(count)]
    # kaldi-io fails on a frame without pairs, so it sees only the others.
    filled = [frame for frame in frames if len(frame) > FIELD_BYTES]
    decoded = iter(kaldi_io().read_post(io.BytesIO(b"".join([b"\0B", struct.pack("<bi", 4, len(filled)), *filled]))))
    return [next(decoded) if len(frame) > FIELD_BYTES else [] for frame in frames]


def _read_count(source: Input) -> int:
    if (count := read_binary_int(source)) < 0:
        raise DataError(f"the entry states a length of {count}")
    return count


def _counted(source: Input, fields: int) -> bytes:
    """Read a count and that many items of `fields` numbers each, and return their bytes."""
    count = _read_count(source)
    items = read_exactly(source, count * fields * FIELD_BYTES)
    if items[::FIELD_BYTES].strip(b"\4"):
        raise DataError("expected numbers of 4 bytes; is this another kind of table?")
    return struct.pack("<bi", 4, count) + items


def _parse_posterior(words: list[bytes]) -> list[list[tuple[int, float]]]:
    *frames, rest = (frame.split() for frame in b" ".join(words).split(b"]"))
    if rest or any(frame[:1] != [b"["] or len(frame) % 2 == 0 for frame in frames):
        raise DataError("expected a posterior, such as [ 12 0.7 15 0.3 ] [ 12 1 ]")
    return [list(zip(map(parse_integer, frame[1::2]), map(parse_number, frame[2::2]), strict=True)) for frame in frames]
