"""Matrices and vectors as text: numbers between brackets, a row to a line. `text.c` does the same work faster."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import Input
from featpipe.io.files.lines import STRAY_RETURN, quoted
from featpipe.io.rows import DOUBLE, ArrayRows, Rows, spooled

MAX_NUMBER_BYTES = 16  # The longest that a float32 prints, "-1.234567e+38 ", and some to spare.
_CHUNK_BYTES = 1 << 19  # Parsed at a time, with the rest of the row in which they end
_CLOSING, _ROW_END = re.compile(rb"\]"), re.compile(rb"[\n;\]]")
_NUMBER_AFTER_RETURN = re.compile(rb"\r[ \t]*[^\s;]")


def text_rows(array: NDArray[Any]) -> bytes:
    """The text between the brackets. A float32 gets Kaldi's 7 digits, and a double all that it needs."""
    if not array.size:
        return b""
    if array.dtype == DOUBLE:
        lines = ("".join(f"{value!r} " for value in row).replace(".0 ", " ") for row in array.tolist())
        return "".join(f"\n  {line}" for line in lines).encode()
    array = np.ascontiguousarray(array, np.float32)
    if kernels := native.load():
        text = np.empty(array.size * MAX_NUMBER_BYTES + 3 * len(array) + MAX_NUMBER_BYTES, np.uint8)
        return text[: kernels.print_rows(array, text, *array.shape)].tobytes()
    line = b"\n  " + b"%.7g " * array.shape[1]
    return b"".join(line % tuple(row) for row in array.tolist())


def parse_number(word: bytes) -> float:
    try:
        if b"_" not in word:  # Python would take 1_000.
            return float(word)
    except ValueError:
        pass
    raise DataError(f"{quoted(word)} is not a number")


def read_text_rows(source: Input, *, vector: bool) -> Rows:
    """Read doubles up to the closing bracket; the opening one has been read."""
    rows = spooled(_chunks(source))
    if vector and rows.shape[0] > 1:
        raise DataError(f"expected a vector, but this is a matrix of {rows.shape[0]} rows")
    return ArrayRows(rows.read().reshape(-1)) if vector else rows


def _chunks(source: Input) -> Iterator[NDArray[np.float64]]:
    yield np.empty((0, 0))  # Also an empty matrix is one of doubles.
    count, columns, end = 0, 0, b""
    while end != b"]":
        text = source.read_until(_CLOSING, _CHUNK_BYTES) + source.read_until(_ROW_END, limits.MAX_LINE_BYTES)
        if not (end := source.read(1)):
            raise DataError("the data ends before the closing ]")
        if not _ROW_END.match(end):
            raise DataError(f"a row is longer than the limit of {limits.MAX_LINE_BYTES} bytes")
        if b"\r" in text and _NUMBER_AFTER_RETURN.search(text):  # Taken as a space, it would join two rows.
            raise DataError(STRAY_RETURN)
        if len(chunk := _parse_rows(text, count, columns)):
            yield chunk
            count, columns = count + len(chunk), chunk.shape[1]


def _parse_rows(text: bytes, count: int, columns: int) -> NDArray[np.float64]:
    """They follow `count` rows of `columns` numbers. If the C parser meets a fault, Python finds and explains it."""
    if kernels := native.load():
        values, width = np.empty(len(text) // 2 + 1), np.array([columns], np.int64)
        if (size := kernels.parse_rows(text + b"\n\0", len(text) + 1, values, width)) >= 0:
            return values[:size].reshape(-1, width[0] or 1)
    rows = [list(map(parse_number, words)) for line in _ROW_END.split(text) if (words := line.split())]
    for number, row in enumerate(rows, count + 1):
        if len(row) != (columns := columns or len(row)):
            raise DataError(f"row {number} has {len(row)} numbers, but the rows before it have {columns}")
    return np.array(rows)
