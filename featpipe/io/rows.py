"""A matrix, vector or recording whose header has been read, and whose rows can be read in any pieces."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.io import limits
from featpipe.io.files.buffers import Store
from featpipe.io.files.spool import Spool

FLOAT, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Rows:
    """`shape` is (rows, columns), (samples, channels) or, for a vector, (length,). `rate` is 0 unless it is audio."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rate: int = 0

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        """Fill the C-contiguous `out` with len(out) rows from `start` on, as its type. One column may come as 1-D."""
        raise NotImplementedError

    def read(self) -> NDArray[Any]:
        """All the rows at once. A matrix past the limit for that is refused."""
        if not self.rate:
            limits.check_matrix_bytes(math.prod(self.shape) * self.dtype.itemsize)
        out = np.empty(self.shape, self.dtype)
        self.read_into(out)
        return out

    def pieces(self, dtype: np.dtype[Any] | None = None) -> Iterator[NDArray[Any]]:
        """All the rows in order, a few megabytes at a time."""
        step = piece_rows(math.prod(self.shape[1:]))
        for start in range(0, self.shape[0], step):
            piece = np.empty(
                (min(step, self.shape[0] - start), *self.shape[1:]), self.dtype if dtype is None else dtype
            )
            self.read_into(piece, start)
            yield piece

    def close(self) -> None:
        """Release the file or memory behind the rows."""

    def __enter__(self) -> "Rows":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check_span(self, out: NDArray[Any], start: int) -> None:
        if not 0 <= start <= self.shape[0] - len(out) or out.size != len(out) * math.prod(self.shape[1:]):
            raise IndexError(f"rows of shape {out.shape} from {start} are not within the shape {self.shape}")


def piece_rows(columns: int) -> int:
    """How many rows of float32 to convert at a time."""
    return max(1, limits.PIECE_BYTES // (4 * max(1, columns)))


def convert_into(out: NDArray[Any], values: NDArray[Any]) -> None:
    """Copy with conversion. A double too large for float32 becomes an infinity, which later checks report."""
    with np.errstate(all="ignore"):
        out[...] = values.reshape(out.shape)


class ArrayRows(Rows):
    def __init__(self, array: NDArray[Any], rate: int = 0) -> None:
        self._array, self.shape, self.dtype, self.rate = array, array.shape, array.dtype, rate

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        convert_into(out, self._array[start : start + len(out)])


class StoredRows(Rows):
    """Plain values of the type `stored`, in either byte order, row after row from the start of `store`."""

    def __init__(self, store: Store, shape: tuple[int, ...], stored: np.dtype[Any], rate: int = 0) -> None:
        self._store, self.shape, self._stored, self.rate = store, shape, stored, rate
        self.dtype = stored if stored.isnative else stored.newbyteorder()

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        if not start and out.shape == self.shape and out.dtype == self._stored:
            self._store.read_into(out, 0)
            return
        self.check_span(out, start)
        values = out if out.dtype == self._stored else np.empty(out.shape, self._stored)
        self._store.read_into(values, start * math.prod(self.shape[1:]) * self._stored.itemsize)
        if values is not out:
            convert_into(out, values)

    def close(self) -> None:
        self._store.close()


class PartRows(Rows):
    """`count` rows of `whole` from `first` on, and perhaps only some columns. If `owned`, `whole` closes with it."""

    def __init__(
        self, whole: Rows, first: int, count: int, columns: slice | None = None, *, owned: bool = False
    ) -> None:
        self._whole, self._first, self._columns, self._owned = whole, first, columns, owned
        self.shape = (count, *whole.shape[1:]) if columns is None else (count, len(range(whole.shape[1])[columns]))
        self.dtype, self.rate = whole.dtype, whole.rate

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        if self._columns is None and start >= 0 and start + len(out) <= self.shape[0]:
            self._whole.read_into(out, self._first + start)
            return
        self.check_span(out, start)
        step = piece_rows(self._whole.shape[1])
        for first in range(0, len(out), step):
            part = out[first : first + step]
            wide = np.empty((len(part), self._whole.shape[1]), out.dtype)
            self._whole.read_into(wide, self._first + start + first)
            convert_into(part, wide[:, self._columns])

    def close(self) -> None:
        if self._owned:
            self._whole.close()


def spooled(pieces: Iterable[NDArray[Any]]) -> Rows:
    """The rows of all the pieces, taken now and kept in a spool."""
    spool, dtype = Spool(), FLOAT
    shape: tuple[int, ...] = (0, 0)
    for piece in pieces:
        spool.write(np.ascontiguousarray(piece))
        shape, dtype = (shape[0] + len(piece), *piece.shape[1:]), piece.dtype
    return StoredRows(spool, shape, dtype)
