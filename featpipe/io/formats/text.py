"""Matrices and vectors as text: numbers between brackets, a row to a line. `text.c` does the same work faster."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import Input
from featpipe.io.files.lines import STRAY_RETURN, shown
from featpipe.io.files.spool import Spool
from featpipe.io.rows import DOUBLE, ArrayRows, Rows, StoredRows

MAX_NUMBER_BYTES = 16  # The longest that a float32 prints, "-1.234567e+38 ", and some to spare.
_SHORT = re.compile(rb"([^\]\r\n]{0,4096})\]")  # One short line, such as a vector, needs no spool.
_CLOSING = re.compile(rb"\]")
_NUMBER_AFTER_RETURN = re.compile(rb"\r[ \t]*[^\s;\]]")
_ROW_END = re.compile(rb"[\n;\]]")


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


def read_text_rows(source: Input, *, vector: bool) -> Rows:
    """Read doubles up to the closing bracket; the opening one has been read. A long matrix goes to a spool."""
    if short := source.match(_SHORT):
        values, columns = _parse(short[1], 0, 0)
        return ArrayRows(values.reshape(_shape(len(values), columns, vector)).copy())
    spool, columns = Spool(), 0
    while True:
        text = source.read_until(_CLOSING, limits.PIECE_BYTES // 8)
        text += source.read_until(_ROW_END, limits.MAX_LINE_BYTES)
        end = source.read(1)
        if b"\r" in text and _NUMBER_AFTER_RETURN.search(text):  # Taken as a space, it would join two rows.
            raise DataError(STRAY_RETURN)
        values, columns = _parse(text, columns, len(spool) // 8)
        if not end:
            raise DataError("the data ends before the closing ]")
        if not _ROW_END.match(end):
            raise DataError(f"a row is longer than the limit of {limits.MAX_LINE_BYTES} bytes")
        spool.write(values)
        if end == b"]":
            break
    return StoredRows(spool, _shape(len(spool) // 8, columns, vector), DOUBLE)


def _shape(count: int, columns: int, vector: bool) -> tuple[int, ...]:
    if vector and count != columns:
        raise DataError(f"expected a vector, but this is a matrix of {count // columns} rows")
    return (count,) if vector else (count // max(1, columns), columns)


def parse_number(word: bytes) -> float:
    try:
        if b"_" not in word:  # Python would take 1_000.
            return float(word)
    except ValueError:
        pass
    raise DataError(f"{shown(word)} is not a number")


def _parse(text: bytes, columns: int, before: int) -> tuple[NDArray[np.float64], int]:
    """Parse whole rows into their values and width. If the C parser meets a fault, Python finds and explains it."""
    if kernels := native.load():
        values, width = np.empty(len(text) // 2 + 1), np.array([columns], np.int64)
        if (count := kernels.parse_rows(text + b"\0", len(text), values, width)) >= 0:
            return values[:count], int(width[0])
    numbers: list[float] = []
    for line in _ROW_END.split(text):
        row = [parse_number(word) for word in line.split()]
        if row and columns and len(row) != columns:
            number = (before + len(numbers)) // columns + 1
            raise DataError(f"row {number} has {len(row)} numbers, but the rows before it have {columns}")
        columns = columns or len(row)
        numbers += row
    return np.array(numbers, np.float64), columns
