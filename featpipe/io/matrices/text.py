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
_ROW_END = re.compile(rb"[\n;]")
_NOT_SPACE, _NUMBER_END = re.compile(rb"\S"), re.compile(rb"[\s;\]]")
_MAX_WORD_BYTES = 4096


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
    """Read doubles up to the closing bracket; the opening one has been read. Many go to a spool, a piece at a time."""
    parser = _Parser(vector)
    if short := source.match(_SHORT):
        values = parser.parse(short[1] + b"\n")
        return ArrayRows(values.reshape(parser.shape()).copy())
    spool, is_closed = Spool(), False
    while not is_closed:
        text = _next_piece(source)
        is_closed = source.peek(1) == b"]"
        spool.write(parser.parse(text + b"\n" if is_closed else text))
    source.skip(1)
    return StoredRows(spool, parser.shape(), DOUBLE)


def _next_piece(source: Input) -> bytes:
    """It may end within a row, but not within a number."""
    text = source.read_until(_CLOSING, limits.PIECE_BYTES // 8)
    if source.peek(1) != b"]":
        text += source.read_until(_NOT_SPACE, _MAX_WORD_BYTES)
        text += (word := source.read_until(_NUMBER_END, _MAX_WORD_BYTES))
        if not text:
            raise DataError("the data ends before the closing ]")
        if len(word) == _MAX_WORD_BYTES:
            raise DataError(f"{shown(word)} is not a number")
    if b"\r" in text and _NUMBER_AFTER_RETURN.search(text):  # Taken as a space, it would join two rows.
        raise DataError(STRAY_RETURN)
    return text


def parse_number(word: bytes) -> float:
    try:
        if b"_" not in word:  # Python would take 1_000.
            return float(word)
    except ValueError:
        pass
    raise DataError(f"{shown(word)} is not a number")


class _Parser:
    """Parses the pieces of one matrix in turn, and checks that its rows are of one width."""

    def __init__(self, vector: bool) -> None:
        self._vector, self._count, self._columns = vector, 0, 0
        self._begun = 0  # The numbers of the row that is not finished

    def parse(self, text: bytes) -> NDArray[np.float64]:
        values = self._numbers(text)
        if not self._vector and max(self._columns, self._begun) > (limit := limits.MAX_TEXT_COLUMNS):
            raise DataError(f"a row is longer than the limit of {limit} numbers; is this a vector?")
        return values

    def shape(self) -> tuple[int, ...]:
        rows = self._count // max(1, self._columns)
        if self._vector and rows > 1:
            raise DataError(f"expected a vector, but this is a matrix of {rows} rows")
        return (self._count,) if self._vector else (rows, self._columns)

    def _numbers(self, text: bytes) -> NDArray[np.float64]:
        """If the C parser meets a fault, Python finds and explains it."""
        if kernels := native.load():
            values, state = np.empty(len(text) // 2 + 1), np.array([self._columns, self._begun], np.int64)
            if (count := kernels.parse_rows(text + b"\0", len(text), values, state, state[1:])) >= 0:
                self._count += count
                self._columns, self._begun = state.tolist()
                return values[:count]
        numbers: list[float] = []
        for index, line in enumerate(_ROW_END.split(text)):
            if index and self._begun:
                self._finish_row()
            row = [parse_number(word) for word in line.split()]
            self._count, self._begun = self._count + len(row), self._begun + len(row)
            numbers += row
        return np.array(numbers, np.float64)

    def _finish_row(self) -> None:
        if self._columns and self._begun != self._columns:
            number = (self._count - self._begun) // self._columns + 1
            raise DataError(f"row {number} has {self._begun} numbers, but the rows before it have {self._columns}")
        self._columns, self._begun = self._begun, 0
