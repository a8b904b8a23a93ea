"""A buffer that moves from memory to a temporary file as it grows. The file has no name, so it is never left behind."""

import os
import threading

from featpipe.errors import OutputError, ResourceError, input_error
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, File, bytes_of


class Spool:
    """A `Store` to which one thread appends, and which any thread may meanwhile read. A forked child may only read."""

    def __init__(self) -> None:
        self._memory, self._size = bytearray(), 0
        self._file: File | None = None
        self._lock = threading.Lock()  # Memory cannot grow, or move to the file, during a read.

    def __len__(self) -> int:
        return self._size

    def write(self, buffer: Buffer) -> None:
        view = bytes_of(buffer)
        if self._file or self._size + len(view) > limits.SPOOL_MEMORY_BYTES:
            _write_at(self.as_file(), view, self._size)
        else:
            with self._lock:
                self._memory += view
        self._size += len(view)

    def read_into(self, array: Buffer, offset: int) -> None:
        view = bytes_of(array)
        if not 0 <= offset <= self._size - len(view):
            raise IndexError(f"{len(view)} bytes from {offset} are not within a spool of {self._size}")
        with self._lock:
            if (file := self._file) is None:
                view[:] = memoryview(self._memory)[offset : offset + len(view)]
                return
        file.read_into(view, offset)

    def as_file(self) -> File:
        """Move the contents to the file now, as a library that takes a descriptor needs."""
        with self._lock:
            if self._file is None:
                _write_at(file := _temporary_file(), memoryview(self._memory), 0)
                self._file, self._memory = file, bytearray()
            return self._file

    def close(self) -> None:
        self._memory, self._file, self._size = bytearray(), None, 0

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _temporary_file() -> File:
    import tempfile

    try:
        os.close(os.open(os.devnull, os.O_RDONLY))  # With no free descriptor, tempfile would blame the folders instead.
        with tempfile.TemporaryFile(buffering=0) as temporary:
            return File(os.dup(temporary.fileno()), "a temporary file")
    except OSError as error:
        raise _failure(error) from None


def _write_at(file: File, view: memoryview, offset: int) -> None:
    try:
        while view:
            count = os.pwrite(file.fd, view, offset)
            view, offset = view[count:], offset + count
    except OSError as error:
        raise _failure(error) from None


def _failure(error: OSError) -> OSError:
    if isinstance(shortage := input_error("cannot make a temporary file", error), ResourceError):
        return shortage
    return OutputError(f"cannot write a temporary file: {error.strerror}; set TMPDIR to a folder with room")
