"""NumPy's file of one array, alone or as a member of an .npz."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError


def parse_npy(data: bytes, name: str) -> NDArray[Any]:
    """Returns a view of `data`. Unlike `np.load`, it never allocates from an untrusted header."""
    file, npy = io.BytesIO(data), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(file)
    if dtype.hasobject:
        raise DataError(f"{name} holds Python objects; pass the arrays one by one, as np.savez(name, **arrays)")
    return np.frombuffer(data, dtype, math.prod(shape), file.tell()).reshape(shape, order="F" if by_columns else "C")
