"""Reading one matrix or vector, in whichever form it has, at an input's current position."""

import math
import re
import struct
from typing import Any

import numpy as np

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.buffers import Store
from featpipe.io.files.input import Input
from featpipe.io.files.lines import quoted, skip_bom
from featpipe.io.rows import DOUBLE, FLOAT, ArrayRows, Rows, StoredRows

AUDIO_MARKS = (b"RIFF", b"RIFX", b"RF64", b"fLaC", b"NIST", b"OggS", b"ID3", b"FORM")
SPHINX_COLUMNS = 13
_INTEGERS = "these are integers, such as alignments, posteriors or lengths"
_OTHER_OBJECTS = {b"\4": _INTEGERS, b"<": "this is a model or another Kaldi object"}  # By their first byte
_SIZES = struct.Struct("<bibi")
_USUAL_HEADER = re.compile(rb"\0BFM (\x04....\x04....)", re.DOTALL)


class NotOneMatrix(DataError):
    """An archive that stands where a single matrix or vector should."""


def read_exactly(source: Input, count: int) -> bytes:
    data = source.read(count)
    if len(data) < count:
        raise DataError("the data is cut off inside an entry")
    return data


def is_binary(source: Input) -> bool:
    """Whether Kaldi's binary mark comes next. If so, it is consumed."""
    if source.peek(1) != b"\0":
        return False
    if (mark := read_exactly(source, 2)) != b"\0B":
        raise DataError(f"expected Kaldi's binary mark, not {quoted(mark)}")
    return True


def read_matrix_rows(source: Input) -> Rows:
    if header := source.match(_USUAL_HEADER):
        return _plain_matrix(source, header[1], FLOAT)
    return read_unmarked(source, is_binary(source))


def read_vector_rows(source: Input) -> Rows:
    return read_unmarked(source, is_binary(source), vector=True)


def read_unmarked(source: Input, binary: bool, *, vector: bool = False) -> Rows:
    """Read a matrix or vector that has no binary mark of its own, as inside a model, where the mark comes once."""
    if not binary:
        return _read_text(source, vector)
    token = read_exactly(source, 3)
    stored = FLOAT if token[:1] == b"F" else DOUBLE
    if token in (b"FM ", b"DM ") and not vector:
        return _plain_matrix(source, read_exactly(source, _SIZES.size), stored)
    if token in (b"FV ", b"DV ") and vector:
        four, length = struct.unpack("<bi", read_exactly(source, 5))
        if four == 4:
            limits.check_shape(length, 1)
            return stored_rows(source, (length,), stored)
    elif token == b"CM " or (token in (b"CM2", b"CM3") and read_exactly(source, 1) == b" "):
        if vector:
            raise DataError("expected a vector, but this is a compressed matrix")
        return _read_compressed(source, token.strip())
    elif token in (b"FM ", b"DM ", b"FV ", b"DV "):
        raise DataError("expected a vector, but this is a matrix" if vector else "expected a matrix, not a vector")
    found = _OTHER_OBJECTS.get(token[:1]) or f"its header starts with {quoted(token)}"
    raise DataError(f"expected a {'vector' if vector else 'matrix'}, but {found}")


def read_htk_rows(source: Input) -> Rows:
    rows, _, row_bytes, kind = struct.unpack(">iihH", read_exactly(source, 12))
    is_compressed, has_checksum, integer_kinds = kind & 0o2000, kind & 0o10000, (0, 5, 10)
    if is_compressed or kind & 0o77 in integer_kinds or row_bytes <= 0 or row_bytes % 4:
        raise DataError("expected an HTK file of features that are not compressed")
    limits.check_shape(rows, row_bytes // 4)
    matrix = stored_rows(source, (rows, row_bytes // 4), np.dtype(">f4"))
    source.skip(2 if has_checksum else 0)
    return matrix


def read_sphinx_rows(source: Input) -> Rows:
    (count,) = struct.unpack("<i", read_exactly(source, 4))
    if count < 0 or count % SPHINX_COLUMNS:
        raise DataError(f"expected a Sphinx file of {SPHINX_COLUMNS} columns, but it states {count} values")
    return stored_rows(source, (count // SPHINX_COLUMNS, SPHINX_COLUMNS), FLOAT)


def _plain_matrix(source: Input, sizes: bytes, stored: np.dtype[Any]) -> Rows:
    four, rows, also_four, columns = _SIZES.unpack(sizes)
    if not four == also_four == 4:
        raise DataError(f"expected the size of a matrix, not {quoted(sizes)}")
    limits.check_shape(rows, columns)
    return stored_rows(source, (rows if columns else 0, columns), stored)


def stored_rows(source: Input, shape: tuple[int, ...], stored: np.dtype[Any]) -> Rows:
    """Take the plain values that come next."""
    return StoredRows(_take(source, math.prod(shape) * stored.itemsize, shape), shape, stored)


def _take(source: Input, size: int, shape: tuple[int, ...]) -> Store:
    store = source.take(size)
    if len(store) < size:
        stated = " x ".join(map(str, shape))
        raise DataError(f"the data is cut off: {stated} values take {size} bytes, but only {len(store)} follow")
    return store


def _read_compressed(source: Input, token: bytes) -> Rows:
    from featpipe.io.matrices.compressed import HEADER, CompressedRows, body_bytes

    least, span, rows, columns = HEADER.unpack(read_exactly(source, HEADER.size))
    limits.check_shape(rows, columns)
    if not columns:
        if source.peek(1) == b"\0":  # Kaldi writes an empty one with four bytes too many.
            source.skip(4)
        return ArrayRows(np.empty((0, 0), FLOAT))
    store = _take(source, body_bytes(token, rows, columns), (rows, columns))
    return CompressedRows(store, token, least, span, (rows, columns))


def _read_text(source: Input, vector: bool) -> Rows:
    from featpipe.io.matrices.text import read_text_rows

    skip_bom(source)
    wanted = "a vector" if vector else "a matrix"
    if not source.skip_space():
        raise DataError(f"the data ends where {wanted} should start")
    found = source.read_some(1)
    if found == b"[":
        return read_text_rows(source, vector=vector)
    found += source.read_some(200)
    if found.startswith(AUDIO_MARKS):
        raise DataError(
            f"expected {wanted}, but this is audio; compute its features first, as compute-fbank-feats does"
        )
    key, *rest = found.split(None, 1)
    if rest and rest[0].startswith((b"\0B", b"[", b"RIFF")):
        raise NotOneMatrix(
            f"expected a single {wanted[2:]}, but this is an archive (the key {quoted(key)} comes first); "
            "read it with ark:, or name one entry by its offset, as in feats.ark:5"
        )
    if re.fullmatch(rb"[\d \t\r]+", found.partition(b"\n")[0]):
        raise DataError(f"expected {wanted} in [ ], but {_INTEGERS}")
    raise DataError(f"expected {wanted}, not {quoted(found)}")
