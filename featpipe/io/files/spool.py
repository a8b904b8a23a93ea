"""Where data waits: in memory up to a limit, then in a temporary file that has no name and so cannot be left behind."""

import os
import threading

from featpipe.errors import OutputError
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, File, bytes_of


class Spool:
    """Bytes that one thread appends, and that any thread may meanwhile read at any offset."""

    def __init__(self) -> None:
        self._memory = bytearray()
        self._file: File | None = None
        self._size = 0
        self._lock = threading.Lock()  # Memory cannot grow, or move to the file, during a read.

    def __len__(self) -> int:
        return self._size

    def write(self, buffer: Buffer) -> None:
        view = bytes_of(buffer)
        with self._lock:
            if self._file is None and self._size + len(view) <= limits.SPOOL_MEMORY_BYTES:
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
        import tempfile

        try:
            if self._file is None:
                with tempfile.TemporaryFile(buffering=0) as temporary:
                    self._file = File(os.dup(temporary.fileno()), "a temporary file")
                held, self._memory = self._memory, bytearray()
                self._write_to_file(memoryview(held))
            while view:
                view = view[os.write(self._file.fd, view) :]
        except OutputError:
            raise
        except OSError as error:
            raise OutputError(
                f"cannot keep a long entry in a temporary file: {error.strerror}; set TMPDIR to a folder with room"
            ) from None
