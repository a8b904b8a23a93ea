"""Kaldi's three compressed forms of a matrix. Each starts with a token, the least value, the span, and the shape.

CM2 and CM3 spread 16-bit or 8-bit codes evenly over the span, row after row. CM gives each column four 16-bit marks
(Kaldi's "percentiles": the least value, the lower and upper quartiles, and the greatest), and then, column after
column, 8-bit codes that are spread over the three intervals between them. `quantise.py` has the arithmetic.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common import messages
from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, Store
from featpipe.io.files.spool import Spool
from featpipe.io.matrices import quantise
from featpipe.io.rows import FLOAT, Rows, StoredRows, convert_into, piece_rows

HEADER = struct.Struct("<ffii")
CODE_TYPES: dict[bytes, np.dtype[Any]] = {b"CM": np.dtype("u1"), b"CM2": np.dtype("<u2"), b"CM3": np.dtype("u1")}
FORMS = {b"FM": 1, b"CM": 2, b"CM2": 3, b"CM3": 4, b"DM": 5}  # As `compression.h` numbers them.
CANNOT_COMPRESS = "a matrix that holds a NaN, an infinity or values too far apart cannot be compressed"
FEW_ROWS = 8  # Up to this many rows, the automatic method avoids the marks of CM.
MARK_BYTES = 8  # For each column of CM.
# Each --compression-method but the automatic one: its token and, if that is fixed, its least value and span.
METHODS: dict[int, tuple[bytes, tuple[float, float] | None]] = {
    2: (b"CM", None),
    3: (b"CM2", None),
    4: (b"CM2", (-32768.0, 65535.0)),
    5: (b"CM3", None),
    6: (b"CM3", (0.0, 255.0)),
    7: (b"CM3", (0.0, 1.0)),
}


def check_method(method: int) -> None:
    if method != 1 and method not in METHODS:
        raise OptionError(f"--compression-method must be from 1 to 7, not {method}")


def form_for(method: int, rows: int) -> tuple[bytes, tuple[float, float] | None]:
    """The entry of `METHODS` that applies to a matrix of that many rows."""
    return METHODS[method if method > 1 else 2 if rows > FEW_ROWS else 3]


def check_range(least: float, greatest: float, fixed: tuple[float, float], *, clips: bool) -> None:
    """Refuse values outside a method's fixed range or, with `clips`, warn of them."""
    if least < fixed[0] or greatest > sum(fixed):
        values, bounds = f"values from {least:g} to {greatest:g}", f"{fixed[0]:g} .. {sum(fixed):g}"
        if not clips:
            raise DataError(f"{values} would be clipped to {bounds}; choose the --compression-method 1, 2, 3 or 5")
        messages.warn(f"{values} are clipped to {bounds} by this --compression-method", topic="clipping in compression")


def compress(matrix: NDArray[np.float32] | Rows, method: int, *, clips: bool = False) -> Iterable[Buffer]:
    """Compress a matrix that is not empty. One that is refused raises DataError before any bytes are returned."""
    rows, columns = matrix.shape
    token, fixed = form_for(method, rows)
    least, span = _range(matrix, fixed, clips)
    header = b"\0B" + token + b" " + HEADER.pack(least, span, rows, columns)
    if isinstance(matrix, Rows):
        return _compress_in_pieces(matrix, header, token, least, span)
    if token == b"CM":
        return [header, *quantise.to_columns(matrix, least, span)]
    return [header, quantise.to_even(matrix, least, span, CODE_TYPES[token])]


def _range(matrix: NDArray[np.float32] | Rows, fixed: tuple[float, float] | None, clips: bool) -> tuple[float, float]:
    ends = [(_least(piece), float(piece.max())) for piece in _pieces(matrix)]
    least = min((low for low, _ in ends), key=lambda low: (low, math.copysign(1, low)))
    greatest = max(high for _, high in ends)
    if not all(high - low <= float(np.finfo(np.float32).max) for low, high in [*ends, (least, greatest)]):
        raise DataError(CANNOT_COMPRESS)
    if fixed:
        check_range(least, greatest, fixed, clips=clips)
        return fixed
    if least == greatest:
        greatest = float(np.float32(min(least + (1 + abs(least)), float(np.finfo(np.float32).max))))
    return least, float(np.float32(greatest - least)) or 1.0


def _least(values: NDArray[np.float32]) -> float:
    """-0.0 counts as less than 0.0, so that the header does not depend on the order in which values are compared."""
    return float(values.min()) or (-0.0 if np.signbit(values).any() else 0.0)


def _pieces(matrix: NDArray[np.float32] | Rows) -> Iterator[NDArray[np.float32]]:
    return matrix.pieces(FLOAT) if isinstance(matrix, Rows) else iter([matrix])


def _compress_in_pieces(matrix: Rows, header: bytes, token: bytes, least: float, span: float) -> Iterator[Buffer]:
    yield header
    if token != b"CM":
        yield from (quantise.to_even(piece, least, span, CODE_TYPES[token]) for piece in _pieces(matrix))
        return
    with Spool() as waiting:  # All the marks come before any codes.
        for marks, codes in _column_groups(matrix, least, span):
            waiting.write(codes)
            yield marks
        yield from StoredRows(waiting, (len(waiting),), CODE_TYPES[token]).pieces()


def _column_groups(matrix: Rows, least: float, span: float) -> Iterator[tuple[Buffer, Buffer]]:
    """The marks and codes of a few columns at a time. They are regrouped in a spool, to read the matrix only once."""
    rows, columns = matrix.shape
    width, step = max(1, limits.SPOOL_MEMORY_BYTES // (4 * rows)), piece_rows(columns)
    with Spool() as tiles:
        for piece in _pieces(matrix):
            for left in range(0, columns, width):
                tiles.write(np.ascontiguousarray(piece[:, left : left + width]))
        for left in range(0, columns, width):
            group = np.empty((rows, min(width, columns - left)), FLOAT)
            for top in range(0, rows, step):
                tile = group[top : top + step]
                tiles.read_into(tile, 4 * (top * columns + left * len(tile)))
            yield quantise.to_columns(group, least, span)


def body_bytes(token: bytes, rows: int, columns: int) -> int:
    return rows * columns * CODE_TYPES[token].itemsize + (MARK_BYTES * columns if token == b"CM" else 0)


class CompressedRows(Rows):
    """A compressed matrix, expanded as it is read. `store` holds the bytes after its header."""

    dtype = FLOAT

    def __init__(self, store: Store, token: bytes, least: float, span: float, shape: tuple[int, int]) -> None:
        self._store, self._token, self._range, self.shape = store, token, (least, span), shape

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        if not out.size:
            return
        values = (out if out.dtype == FLOAT else np.empty(out.shape, FLOAT)).reshape(-1, self.shape[1])
        (self._read_columns if self._token == b"CM" else self._read_even)(values, start)
        if out.dtype != FLOAT:
            convert_into(out, values)

    def close(self) -> None:
        self._store.close()

    def _read_even(self, out: NDArray[np.float32], start: int) -> None:
        codes = np.empty(out.shape, CODE_TYPES[self._token])
        self._store.read_into(codes, start * codes[0].nbytes)
        quantise.from_even(codes, *self._range, out)

    def _read_columns(self, out: NDArray[np.float32], start: int) -> None:
        rows, columns = self.shape
        marks, codes = np.empty((columns, 4), np.uint16), np.empty((columns, len(out)), np.uint8)
        self._store.read_into(marks, 0)
        if len(out) == rows:
            self._store.read_into(codes, marks.nbytes)
        else:
            for column in range(columns):
                self._store.read_into(codes[column], marks.nbytes + column * rows + start)
        quantise.from_columns(marks, codes, *self._range, out)
