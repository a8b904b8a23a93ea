"""The arithmetic of compression, rounded where Kaldi's is, so that the bytes are the same. See `compressed.py`.

`quantise.c` gives the same results, and is used if it was compiled.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native

Floats = NDArray[np.float32]
Marks = NDArray[np.uint16]
Codes = NDArray[np.uint8]
# The code at each of a column's four marks.
KNOTS = np.array([0, 64, 192, 255])
_MARK = np.dtype(np.uint16)


def to_even(values: Floats, least: float, span: float, code_type: np.dtype[Any]) -> NDArray[Any]:
    if kernels := native.load():
        codes = np.empty(values.shape, code_type)
        kernels.quantise_even(values, codes, values.size, code_type.itemsize, least, span)
        return codes
    share = ((values - np.float32(least)) / np.float32(span)).clip(0, 1)
    return ((share * np.float32(np.iinfo(code_type).max)).astype(np.float64) + 0.499).astype(code_type)


def from_even(codes: NDArray[Any], least: float, span: float, out: Floats) -> None:
    with np.errstate(all="ignore"):
        np.multiply(codes, np.float32(span * (1 / np.iinfo(codes.dtype).max)), out=out)
        out += np.float32(least)


def to_columns(values: Floats, least: float, span: float) -> tuple[Marks, Codes]:
    """The marks (columns, 4) and the codes (columns, rows)."""
    rows, columns = values.shape
    marks, codes = np.empty((columns, 4), np.uint16), np.empty((columns, rows), np.uint8)
    if kernels := native.load():
        kernels.quantise_columns(values, marks, codes, rows, columns, least, span)
        return marks, codes
    values = np.ascontiguousarray(values.T)
    marks = _marks(to_even(np.sort(values)[:, _ranks(rows)], least, span, _MARK))
    codes[:] = _codes(values, _levels(marks, least, span))
    return marks, codes


def _ranks(rows: int) -> list[int]:
    return [0, rows // 4, 3 * (rows // 4), rows - 1] if rows > 4 else list(range(rows))


def _marks(found: NDArray[Any]) -> Marks:
    """They rise strictly, and leave room for those above."""
    marks = np.empty((len(found), 4), _MARK)
    for index in range(4):
        above = marks[:, index - 1] + 1 if index else 0
        marks[:, index] = np.minimum(np.maximum(found[:, index] if index < found.shape[1] else 0, above), 65532 + index)
    return marks


def _codes(values: Floats, levels: Floats) -> NDArray[np.intp]:
    interval = (values >= levels[:, 1:2]).astype(np.intp) + (values >= levels[:, 2:3])
    low, high = np.take_along_axis(levels, interval, 1), np.take_along_axis(levels, interval + 1, 1)
    steps = np.diff(KNOTS).astype(np.float32)[interval]
    with np.errstate(all="ignore"):
        place = ((values - low) / (high - low) * steps).astype(np.float64)
    place[~(place < 2**31)] = 0  # Two marks can round to one float.
    return KNOTS[interval] + (place.clip(0, steps) + 0.5).astype(np.intp)


def from_columns(marks: Marks, codes: Codes, least: float, span: float, out: Floats) -> None:
    if kernels := native.load():
        kernels.restore_columns(marks, codes, out, *out.shape, least, span)
        return
    code = np.arange(256)
    interval = np.searchsorted(KNOTS[1:], code)
    with np.errstate(all="ignore"):
        levels = _levels(marks, least, span)
        rise = np.diff(levels)[:, interval] * (code - KNOTS[interval]).astype(np.float32)
        table = (levels[:, interval] + rise * (1 / np.diff(KNOTS))[interval]).astype(np.float32)
    out[:] = np.take_along_axis(table, codes, 1).T


def _levels(marks: Marks, least: float, span: float) -> Floats:
    return np.float32(least) + np.float32(span) * np.float32(1 / 65535) * marks.astype(np.float32)
