"""A buffer that moves from memory to a temporary file as it grows. The file has no name, so it is never left behind."""

import os
import threading

from featpipe.errors import OutputError, ResourceError, input_error
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, File, FileSpan, Held, Store, bytes_of, pieces_of


class Spool:
    """Bytes that one thread appends, and that any thread may meanwhile read at any offset.

    After a fork both processes go on by themselves: the child copies the file before it first appends.
    """

    def __init__(self, memory_bytes: int | None = None) -> None:
        self._memory, self._most = bytearray(), memory_bytes or limits.SPOOL_MEMORY_BYTES
        self._file: File | None = None
        self._size = 0
        self._process = 0  # The one that made the file
        self._lock = threading.Lock()  # Memory cannot grow, or move to the file, during a read.

    def __len__(self) -> int:
        return self._size

    def write(self, buffer: Buffer) -> None:
        view = bytes_of(buffer)
        with self._lock:
            if self._file is None and self._size + len(view) <= self._most:
                self._memory += view
            else:
                self._write_to_file(view)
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
        """The contents in a real file, for a library that needs a descriptor."""
        with self._lock:
            self._write_to_file(memoryview(b""))
        assert self._file
        return self._file

    def close(self) -> None:
        self._memory, self._file, self._size = bytearray(), None, 0

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write_to_file(self, view: memoryview) -> None:
        try:
            if self._file is None or self._process != os.getpid():
                earlier = Held(self._memory) if self._file is None else FileSpan(self._file, 0, self._size)
                self._file, self._memory, self._process = _temporary_copy(earlier), bytearray(), os.getpid()
            _write_at(self._file, view, self._size)
        except ResourceError:
            raise
        except OSError as error:
            if isinstance(shortage := input_error("cannot make a temporary file", error), ResourceError):
                raise shortage from None
            raise no_room(error.strerror) from None


class SpoolSpan:
    """A `Store` of `size` bytes, from `start` on, of a spool that it shares with others."""

    def __init__(self, spool: Spool, start: int, size: int) -> None:
        self._spool, self._start, self._size = spool, start, size

    def __len__(self) -> int:
        return self._size

    def read_into(self, array: Buffer, offset: int) -> None:
        self._spool.read_into(array, self._start + offset)

    def close(self) -> None:
        """The others still need the spool."""


def no_room(reason: str | None) -> OutputError:
    return OutputError(f"cannot write a temporary file: {reason}; set TMPDIR to a folder with room")


def _temporary_copy(store: Store) -> File:
    import tempfile

    os.close(os.open(os.devnull, os.O_RDONLY))  # With no free descriptor, tempfile would blame the folders instead.
    with tempfile.TemporaryFile(buffering=0) as temporary:
        file = File(os.dup(temporary.fileno()), "a temporary file")
    for number, piece in enumerate(pieces_of(store)):
        _write_at(file, memoryview(piece), number * limits.PIECE_BYTES)
    return file


def _write_at(file: File, view: memoryview, offset: int) -> None:
    while view:
        count = os.pwrite(file.fd, view, offset)
        view, offset = view[count:], offset + count
