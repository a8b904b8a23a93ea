"""Take an archive's room while the GPU starts. In a RAM disk, that is a third of the time that writing takes."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator

from featpipe.io.files.atomic import partial_name
from featpipe.io.files.output import write_error
from featpipe.io.tables.writer import TableWriter

STEP_BYTES = 32 << 20
MOST_BYTES = 2 << 30  # A start does not last for more.
SHARE_OF_FREE = 0.1  # The size is a guess, and must not crowd out other jobs.


class Reservation:
    """For the archive of a `writer` that has written nothing yet. It does nothing where the system cannot."""

    def __init__(self, writer: TableWriter, nbytes: int) -> None:
        self._writer, self._nbytes = writer, min(nbytes, MOST_BYTES)
        self._path = partial_name(os.path.realpath(writer.spec.ark or ""), resumable=False)
        self._is_made = self._stopped = False

    @contextlib.contextmanager
    def growing(self) -> Iterator[None]:
        """Reserve as much as there is time for during the block."""
        thread = threading.Thread(target=self._grow, name="featpipe", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped = True
            thread.join()

    def trim(self) -> None:
        """Give back what was not used. Call it when all is written."""
        if self._is_made:
            try:
                os.truncate(self._path, self._writer.position())
            except OSError as error:
                raise write_error(self._writer.spec.ark or "", error) from None

    def _grow(self) -> None:
        if sys.platform != "linux":
            return
        # Unlike posix_fallocate, it fails where it is not supported, and does not write to every block instead.
        fallocate = ctypes.CDLL(None).fallocate
        fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64
        with contextlib.suppress(OSError), open(self._path, "r+b", buffering=0) as file:
            disk = os.fstatvfs(file.fileno())
            size = min(self._nbytes, int(SHARE_OF_FREE * disk.f_bavail * disk.f_frsize))
            self._is_made = True
            for start in range(0, size, STEP_BYTES):
                if self._stopped or fallocate(file.fileno(), 0, start, min(STEP_BYTES, size - start)):
                    break
