import math
from typing import Any, NamedTuple

import numpy as np

from featpipe.backends.reference.layer_norm import LayerNorm
from featpipe.common.arrays import Array, namespace
from featpipe.errors import DataError, OptionError
from featpipe.ops.call import OpCall, numbers_of, overlap, view_of

_FLOAT16, _FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
_REAL = float, int, np.floating


class Moments(NamedTuple):
    """Float32, with a value for each row."""

    mean: Any
    variance: Any
    inverse_std: Any  # 1 / sqrt(variance + eps)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, out: Any = None, *, device: str | None = None
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis. `out` may be `x`.

    Float16 gives float16, and any other type float32. Sums are float32 either way.
    """
    with OpCall(x, device) as call:
        rows = _Arguments(call, x, weight, bias, eps, out)
        return rows.through("normalise", None)


def layer_norm_and_moments(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, out: Any = None, *, device: str | None = None
) -> tuple[Any, Moments]:
    """The result of `layer_norm`, and the statistics of each row of `x`."""
    with OpCall(x, device) as call:
        rows = _Arguments(call, x, weight, bias, eps, out)
        moments = call.backend.empty((math.prod(rows.shape), 2), np.float64)
        result = rows.through("normalise", moments)
        mean, variance = moments.T
        with np.errstate(all="ignore"):
            values = [x.astype(np.float32).reshape(rows.shape) for x in (mean, variance, (variance + eps) ** -0.5)]
        return result, Moments(*map(call.origin.wrap, values))


def layer_norm_by_moments(
    x: Any,
    mean: Any,
    mean_square: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    out: Any = None,
    *,
    device: str | None = None,
) -> Any:
    """`layer_norm` with a given mean and mean square for each row, as when `x` is one part of wider rows.

    The variance is their difference, so give them as float64 if the mean is large.
    """
    with OpCall(x, device) as call:
        rows, moments = _Arguments(call, x, weight, bias, eps, out), []
        for name, values in [("mean", mean), ("mean_square", mean_square)]:
            moments.append(call.numbers(values, name, rows.shape, np.float64).reshape(-1))
        module = namespace(moments[0])
        moments[1] = module.maximum(moments[1] - moments[0] ** 2, 0)
        return rows.through("normalise_by", module.stack(moments, 1))


class _Arguments:
    """The checked arguments of a call."""

    def __init__(self, call: OpCall, x: Any, weight: Any, bias: Any, eps: float, out: Any) -> None:
        given = view_of(x, "x")
        if not given.ndim or not given.shape[-1] or given.dtype.kind not in "fiu":
            raise DataError(f"x must be rows of one number or more, not {given.dtype} of shape {given.shape}")
        if not isinstance(eps, _REAL) or not 0 <= eps < math.inf:
            raise OptionError(f"eps={eps}: expected a finite number, 0 or more")
        self.call, self.out, self.shape = call, out, given.shape[:-1]
        dtype = _FLOAT16 if given.dtype == _FLOAT16 else _FLOAT32
        self.x = call.take(given, dtype)
        self.destination = None if out is None else call.destination(out, "out", given.shape, dtype)
        weight = None if weight is None else numbers_of(weight, "weight", given.shape[-1:])
        bias = None if bias is None else numbers_of(bias, "bias", given.shape[-1:])
        if (weight is not None and weight.dtype != dtype) or (bias is not None and bias.dtype != dtype):
            dtype = _FLOAT32
        weight = None if weight is None else call.take(weight, dtype)
        self.spec = LayerNorm(weight, None if bias is None else call.take(bias, dtype), float(eps))

    def through(self, function: str, moments: Array | None) -> Any:
        call, x, result = self.call, self.x, self.destination
        if result is None or not call.reaches(result) or (_address(x) != _address(result) and overlap(x, result)):
            result = call.backend.empty(x.shape, x.dtype)
        matrices = (x, result) if x.ndim == 2 else (array.reshape(-1, x.shape[-1]) for array in (x, result))
        getattr(call.operation("layer_norm"), function)(self.spec, *matrices, moments)
        if self.out is None:
            return call.origin.wrap(result)
        call.store(result, self.destination)
        return self.out


def _address(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
