"""Bytes that can be read at any offset, from any thread: a part of a file, or a buffer."""

import ctypes
import os
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from featpipe.errors import DataError, input_error
from featpipe.io import limits

Buffer = Any  # Bytes, a memoryview or a C-contiguous array.


class Store(Protocol):
    """The stored bytes of one value."""

    def __len__(self) -> int: ...

    def read_into(self, array: Buffer, offset: int) -> None:
        """Fill all of `array` with the bytes from `offset` on."""

    def close(self) -> None: ...


def bytes_of(buffer: Buffer) -> memoryview:
    """A flat view of the same memory."""
    view = memoryview(buffer)
    if not view.nbytes:
        return memoryview(bytearray())
    try:
        return view.cast("B")
    except (TypeError, ValueError):  # A memoryview casts only native types.
        return np.frombuffer(buffer, np.uint8).data


def address_of(buffer: Buffer) -> int:
    """For native code. ctypes is ten times as quick as NumPy at this, but takes only what can be written."""
    if not (view := memoryview(buffer)).nbytes:
        return 0
    if view.readonly:
        return np.frombuffer(view, np.uint8).ctypes.data
    return ctypes.addressof(ctypes.c_char.from_buffer(view))


def pieces_of(store: Store, start: int = 0, end: int | None = None) -> Iterator[bytearray]:
    end = len(store) if end is None else end
    for offset in range(start, end, limits.PIECE_BYTES):
        store.read_into(piece := bytearray(min(limits.PIECE_BYTES, end - offset)), offset)
        yield piece


class File:
    """An open descriptor. Many entries may share it, so it is closed when the last reference goes."""

    __slots__ = ("fd", "name")

    def __init__(self, fd: int, name: str) -> None:
        self.fd, self.name = fd, name

    def fill(self, view: memoryview, offset: int) -> int:
        """Fill `view` unless the file ends first; returns the count."""
        done = 0
        try:
            while done < len(view) and (count := os.preadv(self.fd, [view[done:]], offset + done)):
                done += count
        except OSError as error:
            raise input_error(f"cannot read {self.name}", error) from None
        return done

    def read_into(self, array: Buffer, offset: int) -> None:
        if self.fill(view := bytes_of(array), offset) < len(view):
            raise DataError(f"{self.name} became shorter while it was being read")

    def read(self, offset: int, count: int) -> bytes:
        """`count` bytes from `offset` on, or fewer at the end."""
        try:
            return os.pread(self.fd, count, offset)
        except OSError as error:
            raise input_error(f"cannot read {self.name}", error) from None

    def __del__(self, close: Any = os.close) -> None:  # The module's names may be gone at exit.
        if self.fd >= 0:
            close(self.fd)


CLOSED = File(-1, "a file that has been closed")


class ByteRange:
    """A `Store` of `size` bytes of a file or another store, from `start` on. Closing it leaves the whole open."""

    __slots__ = ("_size", "_start", "_whole")

    def __init__(self, whole: File | Store, start: int, size: int) -> None:
        self._whole, self._start, self._size = whole, start, size

    def __len__(self) -> int:
        return self._size

    def read_into(self, array: Buffer, offset: int) -> None:
        self._whole.read_into(array, self._start + offset)

    def close(self) -> None:
        self._whole = CLOSED


class Held:
    """A `Store` of bytes in memory."""

    __slots__ = ("_view",)

    def __init__(self, buffer: Buffer) -> None:
        self._view = bytes_of(buffer)

    def __len__(self) -> int:
        return len(self._view)

    def read_into(self, array: Buffer, offset: int) -> None:
        view = bytes_of(array)
        view[:] = self._view[offset : offset + len(view)]

    def close(self) -> None:
        self._view = memoryview(b"")
