import math
import sys
from typing import Any

import numpy as np

from featpipe.common.arrays import origin_of
from featpipe.errors import DataError, OptionError
from featpipe.ops.call import OpCall, overlap, view_of
from featpipe.ragged import Ragged


def reverse(ragged: Ragged, out: Any = None, *, device: str | None = None) -> Ragged:
    """Each sequence with its rows in the opposite order, and the same offsets. The elements may be of any type.

    `out` is an array like `ragged.data` that does not overlap it.
    """
    if not isinstance(ragged, Ragged):
        raise DataError(f"expected a Ragged, not a {type(ragged).__name__}; one sequence is Ragged(x, [0, len(x)])")
    ragged.check()
    out = out.data if isinstance(out, Ragged) else out
    if out is not None and origin_of(out).torch and out.dtype != ragged.data.dtype:
        raise OptionError(f"out must be {ragged.data.dtype}, not {out.dtype}")
    with OpCall(ragged.data, device) as call:
        data = view_of(_as_bits(ragged.data), "the data")
        if data.dtype.hasobject:
            raise DataError("the data must be plain values, not Python objects")
        result = destination = None if out is None else call.destination(_as_bits(out), "out", data.shape, data.dtype)
        if destination is not None and overlap(data, destination):
            raise OptionError("out overlaps the input, and reverse cannot work in place")
        if result is None or not call.reaches(result):
            result = call.backend.empty(data.shape, data.dtype)
        if data.size:
            shape = len(data), math.prod(data.shape[1:])
            rows, into = (array.reshape(shape).view(np.uint8) for array in (call.backend.upload(data), result))
            call.operation("reverse").reverse(rows, ragged.offsets, into)
        if out is not None:
            call.store(result, destination)
        else:
            out = call.origin.wrap(result)
            out = out.view(ragged.data.dtype) if call.origin.torch else out
    return Ragged.of_result(out, ragged.offsets.copy(), ragged.failed.copy())


def _as_bits(array: Any) -> Any:
    """PyTorch has small types, such as bfloat16, that NumPy and CuPy lack."""
    if not origin_of(array).torch or array.element_size() > 2:
        return array
    torch = sys.modules["torch"]
    return array.detach().view(torch.int16 if array.element_size() == 2 else torch.uint8)
