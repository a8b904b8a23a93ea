"""NumPy's file of one array: alone, as a member of an .npz, or as an entry of an ESPnet archive."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import BytesInput, Input, StoreInput
from featpipe.io.formats import espnet
from featpipe.io.matrices.matrix import read_exactly, stored_rows
from featpipe.io.rows import DOUBLE, FLOAT, ArrayRows

MARK = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000  # As in NumPy
# For each kind of table, the dimensions of its arrays and what a message calls them
_WANTED = {
    "matrix": (2, "a matrix of shape (frames, dim)"),
    "vector": (1, "a vector"),
    "ints": (1, "a vector of integers"),
    "int": (0, "a single integer"),
    "float": (0, "a single number"),
}


def parse_npy(data: bytes, name: str) -> NDArray[Any]:
    """A view of `data`. Unlike `np.load`, it never allocates from an untrusted header."""
    shape, by_columns, dtype = _read_header(source := BytesInput(data, name))
    if dtype.hasobject:
        raise DataError(f"{name} holds Python objects; pass the arrays one by one, as np.savez(name, **arrays)")
    return np.frombuffer(data, dtype, math.prod(shape), source.tell()).reshape(shape, order="F" if by_columns else "C")


def read_npy(source: Input, kind: str) -> Any:
    """A value of a table of that kind: Rows for a matrix or a vector, else the value itself."""
    if source.peek(3) == espnet.NPY:
        source = StoreInput(espnet.take_body(source, espnet.NPY), source.name)
    (shape, by_columns, stored), (dimensions, wanted) = _read_header(source), _WANTED[kind]
    if len(shape) != dimensions or stored.kind not in "fiub":
        found = "Python objects" if stored.hasobject else f"{stored} of shape {shape}"
        raise DataError(f"expected {wanted}, but the NumPy array holds {found}")
    limits.check_shape(*(*shape, 1, 1)[:2])
    if kind in ("matrix", "vector"):
        shape = shape if shape[-1] else (0,) * dimensions
        # An array that was saved transposed has to be read whole.
        rows = stored_rows(source, shape[::-1] if by_columns else shape, stored)
        rows = ArrayRows(rows.read().T) if by_columns else rows
        rows.dtype = DOUBLE if stored.itemsize > 4 else FLOAT
        return rows
    values = stored_rows(source, shape or (1,), stored).read()
    if kind != "float" and ((stored.kind == "f" and values.size) or (values.astype(np.int32) != values).any()):
        raise DataError(f"expected integers of 32 bits, but the array holds {stored}")
    return values.astype(np.int32) if kind == "ints" else values.item()


def _read_header(source: Input) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the values go column after column, and their type."""
    start = read_exactly(source, 8)
    is_first_version = start[6] == 1
    length = read_exactly(source, 2 if is_first_version else 4)
    if not start.startswith(MARK) or (size := int.from_bytes(length, "little")) > _MAX_HEADER_BYTES:
        raise DataError("the header of the NumPy array is damaged")
    text, format = read_exactly(source, size), np.lib.format
    parse = format.read_array_header_1_0 if is_first_version else format.read_array_header_2_0
    try:
        return parse(io.BytesIO(length + text))
    except (MemoryError, ImportError, OSError):
        raise
    except Exception:  # It is read as a Python literal, which fails in many ways.
        raise DataError("the header of the NumPy array is damaged") from None
