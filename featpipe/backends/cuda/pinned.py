"""Page-locked host memory that is quick to get."""

import contextlib
import mmap
import os
import weakref

import numpy as np
from numpy.typing import NDArray

from featpipe.common.cupy_loader import load_cupy

HUGE_PAGE = 2 << 20


def pinned_huge_pages(size: int) -> NDArray[np.uint8] | None:
    """At least `size` bytes, which a forked child does not inherit. None where memory cannot be registered.

    CUDA's own allocator clears and locks small pages, for one thread at a time, and holds up all launches meanwhile.
    """
    runtime, size = load_cupy().cuda.runtime, -(-size // HUGE_PAGE) * HUGE_PAGE
    try:
        mapping = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE)
        mapping.madvise(mmap.MADV_DONTFORK)  # Copy-on-write would move pages from under the GPU.
    except OSError:
        return None
    with contextlib.suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(mapping, np.uint8)
    block = whole[-whole.ctypes.data % HUGE_PAGE :][:size]
    block[:: mmap.PAGESIZE] = 0  # Threads take these page faults side by side.
    try:
        runtime.hostRegister(block.ctypes.data, size, runtime.hostAllocPortable)
    except runtime.CUDARuntimeError:
        return None
    weakref.finalize(whole, _unregister, block.ctypes.data, os.getpid(), mapping).atexit = False
    return block


def _unregister(address: int, owner: int, mapping: mmap.mmap) -> None:
    """It is given the mapping so that this comes before the unmapping."""
    if os.getpid() == owner:
        load_cupy().cuda.runtime.hostUnregister(address)
