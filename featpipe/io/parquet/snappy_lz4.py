"""Decompresses a block of Snappy or LZ4 a piece at a time: by snappy_lz4.c or, where that is not built, in Python."""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np

from featpipe import native
from featpipe.io.parquet.integers import varint

_STATE_WORDS, _TOO_FAR_BACK = 7, -(1 << 20)  # As in snappy_lz4.c
Step = tuple[int, int | None]  # A number of bytes, and how far back their match lies. None makes them a literal.


class TooFarBack(Exception):
    """A match lies before the output that is at hand."""


class InC:
    def __init__(self, file: IO[bytes], offset: int, stored_bytes: int, is_snappy: bool) -> None:
        self._file, self._is_snappy, self._state = file, is_snappy, np.zeros(_STATE_WORDS, np.int64)
        self._state[:2] = offset, offset + stored_bytes

    def fill(self, out: memoryview, start: int, end: int) -> int:
        """Before `start`, `out` has the last output. The count falls short where the block ends or is damaged."""
        count = native.load().decompress_block(self._file.fileno(), self._is_snappy, self._state, out, start, end)
        if count < 0:
            raise TooFarBack if count == _TOO_FAR_BACK else OSError(-count, os.strerror(-count))
        return count


class InPython:
    def __init__(self, stored: IO[bytes], is_snappy: bool) -> None:
        self._stored, self._steps = stored, (_snappy_steps if is_snappy else _lz4_steps)(stored)
        self._rest: Step | None = None  # Of the step that the last piece ended in

    def fill(self, out: memoryview, start: int, end: int) -> int:
        at = start
        while at < end and (step := self._rest or next(self._steps, None)):
            left, distance = step
            count = min(left, end - at)
            if distance is None:
                made = self._stored.read(count)
            elif distance > at:
                raise TooFarBack
            else:
                made = bytes(out[at - distance : min(at, at - distance + count)])
                made = (made * (count // distance + 1))[:count] if distance else b""  # It may overlap its own output.
            out[at : at + len(made)], at = made, at + len(made)
            if len(made) < count:
                break
            self._rest = (left - count, distance) if count < left else None
        return at - start


def _snappy_steps(stored: IO[bytes]) -> Iterator[Step]:
    varint(stored.read)  # The size of the output
    while tag := stored.read(1):
        size, kind = divmod(tag[0], 4)
        if kind == 0:
            yield 1 + (size if size < 60 else _number(stored, size - 59)), None
        elif kind == 1:
            yield 4 + size % 8, size // 8 * 256 + _number(stored, 1)
        else:
            yield 1 + size, _number(stored, 2 if kind == 2 else 4)


def _lz4_steps(stored: IO[bytes]) -> Iterator[Step]:
    while tag := stored.read(1):
        literal, match = divmod(tag[0], 16)
        yield _lz4_length(stored, literal), None
        distance = _number(stored, 2)  # After the last literal there is none, and 0 ends the block.
        yield 4 + _lz4_length(stored, match), distance


def _lz4_length(stored: IO[bytes], length: int) -> int:
    more = 255 if length == 15 else 0
    while more == 255:
        length += (more := _number(stored, 1))
    return length


def _number(stored: IO[bytes], nbytes: int) -> int:
    return int.from_bytes(stored.read(nbytes), "little")
