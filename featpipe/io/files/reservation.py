"""Allocating a file's disk space while a job waits. On a RAM disk, allocation is a third of the time of writing."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

from featpipe.io.files.atomic import PartialFile

STEP_BYTES = 32 << 20
SHARE_OF_FREE = 0.1  # The size is a guess, and must not crowd out other jobs.


@contextlib.contextmanager
def reserving(file: object, nbytes: int) -> Iterator[None]:
    """If `file` is a PartialFile, reserve as much of `nbytes` as there is time for during the block.

    Publishing gives back the rest.
    """
    # Unlike posix_fallocate, this fails where it is not supported, and does not write to every block instead.
    fallocate = getattr(ctypes.CDLL(None), "fallocate", None)
    if not (isinstance(file, PartialFile) and fallocate and nbytes >= STEP_BYTES):
        yield
        return
    ended = threading.Event()

    def grow() -> None:
        disk = os.fstatvfs(file.fileno())
        size, file.is_padded = min(nbytes, int(SHARE_OF_FREE * disk.f_bavail * disk.f_frsize)), True
        for start in range(0, size, STEP_BYTES):
            span = map(ctypes.c_int64, (start, min(STEP_BYTES, size - start)))
            if ended.is_set() or fallocate(file.fileno(), 0, *span):
                return

    helper = threading.Thread(target=grow, name="featpipe", daemon=True)
    helper.start()
    try:
        yield
    finally:
        ended.set()
        helper.join()
