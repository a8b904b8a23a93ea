"""Padded batches with lengths, to and from `Ragged`, for NumPy, CuPy and PyTorch arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from featpipe.common.arrays import namespace, origin_of, to_numpy
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.errors import DataError, OptionError
from featpipe.ragged import Ragged, offsets_of


def from_padded(batch: Any, lengths: Any = None) -> Ragged:
    """The first `lengths[i]` samples or rows of each `batch[i]`. Without `lengths` nothing is padding."""
    origin = origin_of(batch)
    with origin.ordered():
        padded = origin.unwrap(batch)
        if padded.ndim not in (2, 3):
            raise OptionError(f"expected the shape (batch, samples) or (batch, frames, dim), not {padded.shape}")
        count, longest = padded.shape[:2]
        sizes = np.full(count, longest) if lengths is None else to_numpy(lengths)
        if sizes.shape != (count,) or sizes.dtype.kind not in "iu" or ((sizes < 0) | (sizes > longest)).any():
            fractions = ", not fractions of the longest" if sizes.dtype.kind == "f" else ""
            raise OptionError(
                f"a batch of shape {padded.shape} has its items on axis 0 and time on axis 1, "
                f"so lengths must be {count} whole numbers from 0 to {longest}{fractions}"
            )
        if (sizes == longest).all():
            data = padded.reshape(count * longest, *padded.shape[2:])
        else:
            data = namespace(padded).concatenate([padded[index, :size] for index, size in enumerate(sizes.tolist())])
        return Ragged(origin.wrap(data), offsets_of(sizes))


def to_padded(ragged: Ragged | Sequence[Any], value: float = 0.0, *, length: int | None = None) -> tuple[Any, Any]:
    """A batch of shape (items, `length` or the longest, ...) and its lengths, from a Ragged or a list of arrays."""
    if isinstance(ragged, list | tuple):
        ragged = _joined(ragged)
    if not isinstance(ragged, Ragged):
        raise OptionError(f"expected a Ragged or a list of arrays, not a {type(ragged).__name__}")
    if ragged.failed.any():
        raise DataError(f"item {int(ragged.failed.argmax())} of the batch cannot be used: {NOT_FINITE_REASON}")
    sizes, origin = ragged.lengths, origin_of(ragged.data)
    longest = int(sizes.max(initial=0))
    if length is not None and length < longest:
        raise OptionError(f"length={length} would cut an item of {longest}")
    length = longest if length is None else length
    with origin.ordered():
        data = origin.unwrap(ragged.data)
        xp = namespace(data)
        padded = xp.full((len(sizes) * length, *data.shape[1:]), value, data.dtype)
        shifts = np.arange(len(sizes)) * length - ragged.offsets[:-1]
        padded[xp.asarray(np.arange(len(data)) + np.repeat(shifts, sizes))] = data
        return origin.wrap(padded.reshape(len(sizes), length, *data.shape[1:])), origin.wrap(sizes)


def _joined(items: Sequence[Any]) -> Ragged:
    if not items:
        return Ragged(np.empty(0, np.float32), [0])
    origin = origin_of(items[0])
    if any(origin_of(item) != origin for item in items):
        raise DataError("the items of a list must be one kind of array, on one device")
    with origin.ordered():
        arrays = [origin.unwrap(item) for item in items]
        if not all(array.ndim for array in arrays) or len({array.shape[1:] for array in arrays}) > 1:
            raise DataError("the items of a list must be arrays that differ only in their length")
        return Ragged(origin.wrap(namespace(arrays[0]).concatenate(arrays)), offsets_of(list(map(len, arrays))))
