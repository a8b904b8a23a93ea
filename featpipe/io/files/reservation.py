"""Taking files' room on the disk while a job waits for something else. In a RAM disk, that is a third of writing."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator, Sequence

from featpipe.io.files.atomic import PartialFile

STEP_BYTES = 32 << 20
SHARE_OF_FREE = 0.1  # The size is a guess, and must not crowd out other jobs.


@contextlib.contextmanager
def reserving(files: Sequence[PartialFile], nbytes: int, threads: int) -> Iterator[None]:
    """Reserve as much of `nbytes`, in all, as there is time for during the block. Publishing gives back the rest."""
    # Unlike posix_fallocate, this fails where it is not supported, and does not write to every block instead.
    fallocate = getattr(ctypes.CDLL(None), "fallocate", None)
    ended = threading.Event()

    def grow(share: Sequence[PartialFile]) -> None:
        disk = os.fstatvfs(share[0].fileno())
        size = min(nbytes, int(SHARE_OF_FREE * disk.f_bavail * disk.f_frsize)) // len(files)
        for start in range(0, size, STEP_BYTES):
            for file in share:
                file.is_padded, length = True, min(STEP_BYTES, size - start)
                if (
                    ended.is_set()
                    or not fallocate
                    or fallocate(file.fileno(), 0, *map(ctypes.c_int64, (start, length)))
                ):
                    return

    count = min(threads, len(files)) if nbytes >= STEP_BYTES else 0
    helpers = [
        threading.Thread(target=grow, args=[files[n::count]], name="featpipe", daemon=True) for n in range(count)
    ]
    for helper in helpers:
        helper.start()
    try:
        yield
    finally:
        ended.set()
        for helper in helpers:
            helper.join()
