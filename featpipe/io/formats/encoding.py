"""Encodes a value as the bytes that follow its key in an archive, or fill a file. Binary ones start with `\\0B`."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer
from featpipe.io.files.lines import NOT_IN_KEY
from featpipe.io.matrices.text import text_rows
from featpipe.io.rows import FLOAT, Rows

BINARY = b"\0B"
_FLOAT = struct.Struct("<3sf")
_MATRIX_HEADER = struct.Struct("<5sbibi")
MATRIX_HEADER_BYTES = _MATRIX_HEADER.size


def matrix_header(rows: int, columns: int, dtype: DTypeLike) -> bytes:
    """The 15-byte header of a plain matrix. Any empty matrix is written as 0 x 0, as Kaldi requires."""
    if not rows or not columns:
        rows = columns = 0
    limits.check_shape(rows, columns)
    return _MATRIX_HEADER.pack(b"\0BDM " if np.dtype(dtype).itemsize == 8 else b"\0BFM ", 4, rows, 4, columns)


def vector_header(length: int, dtype: DTypeLike) -> bytes:
    return (b"\0BDV " if np.dtype(dtype).itemsize == 8 else b"\0BFV ") + _int32(length)


def compressed(matrix: NDArray[Any] | Rows, method: int) -> Iterable[Buffer]:
    """Encode a matrix with one of Kaldi's compression methods. A NaN or an infinity raises DataError at once."""
    from featpipe.io.matrices.compressed import compress

    rows = matrix if isinstance(matrix, Rows) else np.ascontiguousarray(matrix, FLOAT)
    # Kaldi cannot read past the empty compressed matrix that it writes itself, but every reader takes a plain one.
    return compress(rows, method) if all(rows.shape) else [matrix_header(0, 0, FLOAT)]


def encode(value: Any, kind: str, binary: bool) -> list[Buffer]:
    """A matrix or vector of doubles is written as doubles, and any other as float32."""
    match kind:
        case "matrix":
            matrix = _floats(value, kind)
            if not matrix.size:
                return [matrix_header(0, 0, matrix.dtype) if binary else b" [ ]\n"]
            if not binary:
                return [b" [", text_rows(matrix), b"]\n"]
            return [matrix_header(len(matrix), matrix.shape[1], matrix.dtype), matrix]
        case "vector":
            vector = _floats(value, kind)
            if not binary:
                return [b" [ " + text_rows(vector[None]).lstrip() + b"]\n"]
            return [vector_header(len(vector), vector.dtype), vector]
        case "int":
            return [BINARY + _int32(value) if binary else b"%d \n" % value]
        case "float":
            return encode_floats([value], binary)
        case "ints":
            if not binary:
                return [b"".join(b"%d " % number for number in value) + b"\n"]
            return [BINARY + b"".join(map(_int32, [len(value), *value]))]
        case "token":
            return [_word(value) + b"\n"]
        case "tokens":
            return [b"".join(_word(token) + b" " for token in value) + b"\n"]
    raise OptionError(f"a table of the kind {kind!r} cannot be written")


def encode_floats(values: Sequence[Any], binary: bool) -> list[Buffer]:
    """One buffer for each number, which is rounded to float32."""
    singles = np.array(values, np.float32).tolist()
    return [_FLOAT.pack(b"\0B\4", x) for x in singles] if binary else [b"%.7g \n" % x for x in singles]


def real_array(value: Any, kind: str) -> NDArray[Any]:
    """Check that `value` is an array of real numbers of that `kind`, which is matrix or vector."""
    array = np.asarray(value)
    if array.ndim != (2 if kind == "matrix" else 1) or array.dtype.kind not in "fiub":
        raise DataError(f"expected a {kind} of real numbers, not {array.dtype} of shape {array.shape}")
    return array


def _floats(value: Any, kind: str) -> NDArray[Any]:
    array = real_array(value, kind)
    return np.ascontiguousarray(array, np.float64 if array.dtype.char == "d" else np.float32)


def _int32(value: Any) -> bytes:
    try:
        return struct.pack("<bi", 4, value)
    except struct.error:
        raise DataError(f"{value!r} is not a 32-bit integer") from None


def _word(token: str) -> bytes:
    data = token.encode("utf-8", "surrogateescape")
    if not data or NOT_IN_KEY.search(data):
        raise DataError(f"{token!r} is not one word")
    return data
