"""The one batch type: packed rows and offsets. Nothing is padded."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import Array, to_numpy
from featpipe.errors import OptionError


class Ragged:
    """Sequences of different lengths, one after another: item `i` is `data[offsets[i]:offsets[i + 1]]`.

    `data` is a NumPy, CuPy or PyTorch array of samples or of rows. `offsets` and `failed` are NumPy arrays. In a
    result, `failed` marks the items that held a NaN or an infinity; their rows mean nothing.
    """

    __slots__ = ("data", "failed", "offsets")

    def __init__(self, data: Array, offsets: Any) -> None:
        offsets = to_numpy(offsets)
        if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or not len(offsets):
            raise OptionError("offsets must be integers, one more than the batch has items")
        offsets = offsets.astype(np.int64)
        if offsets[0] != 0 or offsets[-1] != len(data) or (offsets[1:] < offsets[:-1]).any():
            raise OptionError(f"offsets must rise from 0 to the length of the data, {len(data)}")
        self.data = data
        self.offsets: NDArray[np.int64] = offsets
        self.failed = np.zeros(len(offsets) - 1, bool)

    @classmethod
    def of_result(cls, data: Array, offsets: NDArray[np.int64], failed: NDArray[np.bool_]) -> "Ragged":
        """From parts that need no check."""
        ragged = cls.__new__(cls)
        ragged.data, ragged.offsets, ragged.failed = data, offsets, failed
        return ragged

    def check(self) -> None:
        """Kernels trust the offsets, and a caller may have replaced `data` since they were checked."""
        if self.offsets.item(-1) != len(self.data):
            raise OptionError(f"the offsets end at {self.offsets[-1]}, but the data has the length {len(self.data)}")

    @property
    def lengths(self) -> NDArray[np.int64]:
        self.check()
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Array:
        index = range(len(self))[index]
        return self.data[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self.data[start:end] for start, end in itertools.pairwise(self.offsets.tolist()))

    def __repr__(self) -> str:
        return f"Ragged({len(self)} items, data of shape {tuple(self.data.shape)})"


def offsets_of(lengths: Any) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(np.asarray(lengths, np.int64), out=offsets[1:])
    return offsets
