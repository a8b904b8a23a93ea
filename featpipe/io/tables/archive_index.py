"""Finding many entries of a binary archive in one native call.

It never raises. It stops at whatever is not a binary matrix or a plain WAV, and the caller reads that with
`TableReader`, which also explains any damage.
"""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, bytes_of
from featpipe.io.files.input import PipeInput

MAX_ENTRIES = 4096
_MAX_BLOCK_BYTES = 15 << 20  # The allocator reuses blocks up to about this size, and maps larger ones afresh.
_WINDOW_BYTES = 512  # As in archive_index.c, which takes no longer key.


class ArchiveIndex(NamedTuple):
    keys: list[str]
    starts: NDArray[np.int64]  # The byte at which each key starts.
    offsets: NDArray[np.int64]  # The byte at which each value starts.
    lengths: NDArray[np.int64]  # The bytes of each value.
    rows: NDArray[np.int64]  # For audio, these are samples and channels.
    columns: NDArray[np.int64]
    rates: NDArray[np.int64]  # Of 16-bit mono WAV, whose samples are the last bytes of its value. Otherwise 0.
    end: int  # The byte after the last of these entries.
    wanted: int  # If the next entry is only cut off, it needs at least this many bytes from `end` on. Otherwise 0.


def index_file(fd: int, start: int, kind: str, max_entries: int = MAX_ENTRIES) -> ArchiveIndex:
    """The entries of a regular file from the byte `start` on. `kind` is matrix or audio."""
    return _index(None, fd, os.fstat(fd).st_size, start, kind, max_entries)


def index_block(block: Buffer, kind: str, start: int = 0, max_entries: int = MAX_ENTRIES) -> ArchiveIndex:
    """The same for bytes in memory, such as those that a pipe has given so far."""
    view = bytes_of(block)
    return _index(view, -1, len(view), start, kind, max_entries)


def index_pipe(pipe: PipeInput, kind: str, max_entries: int, nbytes: int) -> tuple[ArchiveIndex, memoryview]:
    """Take whole entries from a pipe, up to about `nbytes` of them, and return their index and the indexed block.

    It waits for the first entry and for one that has begun to arrive, but no longer. The rest stays in the pipe.
    """
    if not pipe.buffered():
        head = memoryview(bytearray(_WINDOW_BYTES))
        pipe.unread(head[: pipe.read_arrived(head, 1)])
    first = index_block(pipe.buffered(), kind, max_entries=1)
    needed = first.end or first.wanted
    if not 0 < needed <= limits.SPOOL_MEMORY_BYTES:
        return first, pipe.buffered()
    # What is read in vain is copied twice more, so the block holds only as many entries like the first as are wanted.
    block = np.empty(max(needed, min(nbytes, needed * max_entries, _MAX_BLOCK_BYTES)), np.uint8).data
    size = end = 0
    while size < needed <= len(block):
        size += pipe.read_arrived(block[size:], needed - size)
        if size < needed:
            break
        arrived = index_block(block[:size], kind, end, max_entries)
        end, needed = arrived.end, arrived.end + arrived.wanted
    index = index_block(block[:size], kind, max_entries=max_entries)
    pipe.unread(block[index.end : size])
    return index, block


def _index(block: memoryview | None, fd: int, size: int, start: int, kind: str, room: int) -> ArchiveIndex:
    table, labels = np.empty((6, room), np.int64), np.empty(room * _WINDOW_BYTES, np.uint8)
    count, summary = 0, np.array([start, 0, 0], np.int64)
    if kind in ("matrix", "audio") and start >= 0 and (kernels := native.load()):
        count = kernels.index_archive(block, fd, size, start, kind == "audio", room, table, labels, summary)
    end, wanted, label_bytes = summary.tolist()
    keys = str(labels[:label_bytes].data, "utf-8", "surrogateescape").split(" ")[:-1]
    starts, offsets, lengths, rows, columns, rates = table[:, :count]
    return ArchiveIndex(keys, starts, offsets, lengths, rows, columns, rates, end, wanted)
