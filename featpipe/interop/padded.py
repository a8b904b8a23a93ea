"""Padded batches with lengths, to and from `Ragged`, for NumPy, CuPy and PyTorch arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.padding import padded, unpadded
from featpipe.common.arrays import namespace, origin_of, to_numpy
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.errors import DataError, OptionError
from featpipe.execution.executor import Executor
from featpipe.execution.program import Program, keys_and_speakers
from featpipe.ragged import Ragged, offsets_of


def from_padded(batch: Any, lengths: Any = None) -> Ragged:
    """The first `lengths[i]` samples or rows of each `batch[i]`. Without `lengths` nothing is padding."""
    origin = origin_of(batch)
    with origin.ordered():
        array = origin.unwrap(batch)
        offsets = offsets_of(_sizes(array.shape, lengths))
        return Ragged(origin.wrap(unpadded(array, offsets)), offsets)


def to_padded(ragged: Ragged | Sequence[Any], value: float = 0.0, *, length: int | None = None) -> tuple[Any, Any]:
    """A batch of shape (items, `length` or the longest, ...) and its lengths, from a Ragged or a list of arrays."""
    if isinstance(ragged, list | tuple):
        ragged = _joined(ragged)
    if not isinstance(ragged, Ragged):
        raise OptionError(f"expected a Ragged or a list of arrays, not a {type(ragged).__name__}")
    if ragged.failed.any():
        index = int(ragged.failed.argmax())
        raise DataError(f"item {index} of the batch cannot be used: {NOT_FINITE_REASON}, or has failed otherwise")
    origin, longest = origin_of(ragged.data), int(ragged.lengths.max(initial=0))
    if length is not None and length < longest:
        raise OptionError(f"length={length} would cut an item of {longest}")
    with origin.ordered():
        batch, lengths = padded(
            origin.unwrap(ragged.data), ragged.offsets, longest if length is None else length, value
        )
        return origin.wrap(batch), origin.wrap(lengths)


def run_padded(
    program: Program,
    batch: Any,
    lengths: Any,
    *,
    keys: Any,
    seeds: NDArray[np.int64] | None,
    sample_rate: float | None,
    value: float,
    length: int | None,
) -> tuple[Any, Any]:
    """`to_padded` of a pipeline's call on `from_padded`, but audio is read where it lies, and the host does less."""
    origin = origin_of(batch)
    backend = program.backend_for(origin)
    with origin.ordered():
        array = origin.unwrap(batch)
        sizes, (count, stride) = _sizes(array.shape, lengths), array.shape[:2]
        data, gain = program.prepare(array.reshape(count * stride, *array.shape[2:]))
        keys, signal = keys_and_speakers(count, keys, None)[0], program.signal_of(data, sample_rate)
        with backend.active():
            result = Executor(program, backend).run(
                backend.upload(data), sizes, signal, keys=keys, gain=gain, stride=stride, seeds=seeds, waits=False
            )
            rows, longest = result.data, int(result.sizes.max(initial=0)) if length is None else length
            if len(rows) == count * longest:
                output, frames = rows.reshape(count, longest, *rows.shape[1:]), backend.upload(result.sizes)
            else:
                output, frames = padded(rows, offsets_of(result.sizes), longest, value)
        output, frames = origin.wrap(program.shaped(output)), origin.wrap(frames)
        result._replace(flags=backend.download(result.flags)).check(keys)  # Last, so that the GPU works meanwhile
        return output, frames


def _sizes(shape: tuple[int, ...], lengths: Any) -> NDArray[np.int64]:
    if len(shape) not in (2, 3):
        raise OptionError(f"expected the shape (batch, samples) or (batch, frames, dim), not {shape}")
    count, longest = shape[:2]
    sizes = np.full(count, longest) if lengths is None else to_numpy(lengths)
    if (
        sizes.shape != (count,)
        or sizes.dtype.kind not in "iu"
        or (count and not 0 <= sizes.min() <= sizes.max() <= longest)
    ):
        fractions = ", not fractions of the longest" if sizes.dtype.kind == "f" else ""
        raise OptionError(
            f"a batch of shape {shape} has its items on axis 0 and time on axis 1, "
            f"so lengths must be {count} whole numbers from 0 to {longest}{fractions}"
        )
    return sizes.astype(np.int64, copy=False)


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
