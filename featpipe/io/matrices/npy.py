"""NumPy's file of one array: alone, as a member of an .npz, or as an entry of an ESPnet archive."""

import io
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.buffers import Store
from featpipe.io.files.input import BytesInput, Input, StoreInput
from featpipe.io.formats import espnet
from featpipe.io.matrices.matrix import read_exactly
from featpipe.io.rows import DOUBLE, FLOAT, Rows, StoredRows, convert_into

MARK = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000  # As in NumPy


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]


def parse_npy(data: bytes, name: str) -> NDArray[Any]:
    """A view of `data`. Unlike `np.load`, it never allocates from an untrusted header."""
    shape, by_columns, dtype = _read_header(source := BytesInput(data, name))
    if dtype.hasobject:
        raise DataError(f"{name} holds Python objects; pass the arrays one by one, as np.savez(name, **arrays)")
    return np.frombuffer(data, dtype, math.prod(shape), source.tell()).reshape(shape, order="F" if by_columns else "C")


def read_matrix_rows(source: Input) -> Rows:
    return _read_rows(source, 2, "a matrix of shape (frames, dim)")


def read_vector_rows(source: Input) -> Rows:
    return _read_rows(source, 1, "a vector")


def read_ints(source: Input) -> NDArray[np.int32]:
    values = _read_array(source, 1, "a vector of integers")
    if (values.dtype.kind == "f" and values.size) or (values.astype(np.int32) != values).any():
        raise DataError(f"expected integers of 32 bits, but the array holds {values.dtype}")
    return values.astype(np.int32)


def read_number(source: Input) -> int | float:
    return _read_array(source, 0, "a single number").item()


READERS: dict[str, Callable[[Input], Any]] = {
    "matrix": read_matrix_rows,
    "vector": read_vector_rows,
    "ints": read_ints,
    "int": read_number,
    "float": read_number,
}


def _read_array(source: Input, dimensions: int, wanted: str) -> NDArray[Any]:
    header, store = _take_values(source, dimensions, wanted)
    store.read_into(values := np.empty(math.prod(header.shape), header.dtype), 0)
    return values


def _read_rows(source: Input, dimensions: int, wanted: str) -> Rows:
    header, store = _take_values(source, dimensions, wanted)
    shape = header.shape if header.shape[-1] else (0,) * dimensions
    if header.dtype in (FLOAT, DOUBLE) and not header.by_columns:
        return StoredRows(store, shape, header.dtype)
    return _ConvertedRows(store, header._replace(shape=shape))


class _ConvertedRows(Rows):
    """Another type of number, such as float16, or an array that was saved transposed."""

    def __init__(self, store: Store, header: _Header) -> None:
        self._store, self._header, self.shape = store, header, header.shape
        self.dtype = DOUBLE if header.dtype.itemsize > 4 else FLOAT

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        shape, by_columns, stored = self._header
        if not by_columns or len(shape) == 1:
            StoredRows(self._store, shape, stored).read_into(out, start)
            return
        self.check_span(out, start)
        columns = np.empty((shape[1], len(out)), stored)
        for index, column in enumerate(columns):
            self._store.read_into(column, (index * shape[0] + start) * stored.itemsize)
        convert_into(out, columns.T)

    def close(self) -> None:
        self._store.close()


def _take_values(source: Input, dimensions: int, wanted: str) -> tuple[_Header, Store]:
    if source.peek(3) == espnet.NPY:
        source = StoreInput(espnet.take_body(source, espnet.NPY), source.name)
    shape, _, dtype = header = _read_header(source)
    if len(shape) != dimensions or dtype.kind not in "fiub":
        found = "Python objects" if dtype.hasobject else f"{dtype} of shape {shape}"
        raise DataError(f"expected {wanted}, but the NumPy array holds {found}")
    limits.check_shape(*(*shape, 1, 1)[:2])
    size = math.prod(shape) * dtype.itemsize
    if len(store := source.take(size)) < size:
        raise DataError(f"the NumPy array is cut off after {len(store)} of its {size} bytes")
    return header, store


def _read_header(source: Input) -> _Header:
    start = read_exactly(source, 8)
    is_first_version = start[6] == 1
    length = read_exactly(source, 2 if is_first_version else 4)
    if not start.startswith(MARK) or (size := int.from_bytes(length, "little")) > _MAX_HEADER_BYTES:
        raise DataError("the header of the NumPy array is damaged")
    text, format = read_exactly(source, size), np.lib.format
    parse = format.read_array_header_1_0 if is_first_version else format.read_array_header_2_0
    try:
        return _Header(*parse(io.BytesIO(length + text)))
    except (MemoryError, ImportError, OSError):
        raise
    except Exception:  # It is read as a Python literal, which fails in many ways.
        raise DataError("the header of the NumPy array is damaged") from None
