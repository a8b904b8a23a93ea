"""What the functions share: choosing the device, and moving arguments to it and results back."""

import functools
import importlib
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from featpipe.backends import backend_for, device_name
from featpipe.common.arrays import Array, namespace, origin_of, without_gradient
from featpipe.errors import DataError, OptionError
from featpipe.ragged import Ragged

_module = functools.cache(importlib.import_module)


class OpCall:
    """A block in which work is queued where it belongs. `array` is the function's main argument."""

    def __init__(self, array: Any, device: str | None) -> None:
        self.origin = origin_of(array)
        self.backend = backend_for(device_name(device), self.origin)

    def __enter__(self) -> Self:
        self._ordered, self._active = self.origin.ordered(), self.backend.active()
        self._ordered.__enter__()
        self._active.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._active.__exit__(*failure)
        self._ordered.__exit__(*failure)

    def operation(self, name: str) -> Any:
        return _module(f"featpipe.backends.{self.backend.name}.{name}")

    def numbers(self, array: Any, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An argument of any real type, as `dtype` on the device."""
        return self.take(numbers_of(array, name, shape), dtype)

    def take(self, view: Array, dtype: DTypeLike) -> Array:
        """Contiguous, as `dtype`, on the device."""
        array = view if self.reaches(view) else self.backend.upload(view)
        return array if array.dtype == dtype else array.astype(dtype)

    def destination(self, array: Any, name: str, shape: tuple[int, ...] | None, dtype: DTypeLike) -> Array:
        """A view of an array that the caller wants written."""
        if origin_of(array) != self.origin or not hasattr(array, "dtype"):
            raise OptionError(f"{name} must be the same kind of array as the input, on the same device")
        view = view_of(array, name)
        converted = view.itemsize != array.itemsize  # As bfloat16 is, into a copy
        if converted or view.dtype != dtype or shape not in (None, view.shape):
            wanted = f"{np.dtype(dtype)}" + ("" if shape is None else f" of shape {shape}")
            raise OptionError(f"{name} must be {wanted}, not {array.dtype} of shape {view.shape}")
        if isinstance(view, np.ndarray) and not view.flags.writeable:
            raise OptionError(f"{name} is read-only")
        return view

    def reaches(self, array: Array | None) -> bool:
        """Whether a kernel can write straight into `array`."""
        return array is not None and self.backend.holds(array) and array.flags.c_contiguous

    def store(self, result: Array, destination: Array) -> None:
        if result is not destination:
            destination[...] = self.origin._replace(torch=False).wrap(result)


def view_of(array: Any, name: str) -> Array:
    if isinstance(array, Ragged):
        raise DataError(f"{name} must be an array; of a Ragged, pass its .data")
    without_gradient(array)
    try:
        return origin_of(array).unwrap(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"{name} cannot be used as an array: {error}") from None


def numbers_of(array: Any, name: str, shape: tuple[int, ...]) -> Array:
    view = view_of(array, name)
    if view.shape != shape or view.dtype.kind not in "fiu":
        raise DataError(f"{name} must be numbers of shape {shape}, not {view.dtype} of shape {view.shape}")
    return view


def overlap(one: Array, other: Array) -> bool:
    """Of two arrays in the same memory."""
    module = namespace(one)
    if not module.may_share_memory(one, other):
        return False
    return (one.flags.c_contiguous and other.flags.c_contiguous) or bool(module.shares_memory(one, other))
