"""Decompresses a page a piece at a time."""

import contextlib
import io
import struct
from collections.abc import Sequence
from typing import IO, NamedTuple

import pyarrow

from featpipe import native
from featpipe.io import limits
from featpipe.io.parquet.integers import Malformed
from featpipe.io.parquet.snappy_lz4 import InC, InPython, TooFarBack

_HISTORY_BYTES = 1 << 16  # How far back LZ4 refers, and Snappy as nearly all programs write it
_MOST_WHOLE_BYTES = 32 << 20  # Up to this size a block may be decompressed whole, as when it refers further back.
_LENGTH = struct.Struct("<I")


class Block(NamedTuple):
    """Bytes that were compressed together. A page is one block, unless it has Hadoop's LZ4."""

    codec: str | None  # As pyarrow names it
    offset: int
    stored_bytes: int
    nbytes: int


class PageReader:
    """A page's bytes in order. What it returns is a view of a piece, which is never written again."""

    def __init__(self, file: IO[bytes], blocks: Sequence[Block]) -> None:
        self.left = sum(block.nbytes for block in blocks)  # What has not been read
        self._decompressors = (_Decompressor(file, block) for block in blocks)
        self._current = next(self._decompressors)
        self._piece, self._position = memoryview(b""), 0

    def read(self, count: int) -> memoryview:
        if count > self.left:
            raise Malformed(f"a value runs past the end of the page at byte {self._current.block.offset}")
        if count > (ready := len(self._piece) - self._position):
            # Pieces are large because a thread has to wait for the GIL again after each.
            self._next_piece(min(max(count - ready, 4 * limits.PIECE_BYTES), self.left - ready))
        self._position, self.left = self._position + count, self.left - count
        return self._piece[self._position - count : self._position]

    def read_ready(self, most: int) -> list[memoryview]:
        """Those of the next values, each after its length in four bytes, that lie whole in the present piece."""
        piece, position, size, values = self._piece, self._position, len(self._piece), []
        for _ in range(most):
            if position + 4 > size or (end := position + 4 + _LENGTH.unpack_from(piece, position)[0]) > size:
                break
            values.append(piece[position + 4 : end])
            position = end
        self._position, self.left = position, self.left - (position - self._position)
        return values

    def _next_piece(self, size: int) -> None:
        """It starts with the end of the last piece: what is not yet read, and what the codec may refer back to."""
        dropped = max(0, min(self._position, len(self._piece) - _HISTORY_BYTES))
        filled = len(self._piece) - dropped
        piece = memoryview(pyarrow.allocate_buffer(filled + size + 1)).cast("B")
        piece[:filled] = self._piece[dropped:]
        while filled < len(piece) - 1:
            self._current = self._current if self._current.left else next(self._decompressors)
            filled += self._current.fill(piece, filled)
        self._piece, self._position = piece[:filled], self._position - dropped


class _Decompressor:
    """pyarrow can stream every codec but Snappy and LZ4. Those it takes whole, which is far faster than Python."""

    def __init__(self, file: IO[bytes], block: Block) -> None:
        self._file, self.block, self.left = file, block, block.nbytes
        self._source: InC | InPython | pyarrow.NativeFile
        if block.codec not in ("snappy", "lz4_raw"):
            self._source = pyarrow.input_stream(self._stored(), block.codec)
        elif native.load():
            self._source = InC(file, block.offset, block.stored_bytes, block.codec == "snappy")
        elif block.nbytes > _MOST_WHOLE_BYTES:
            self._source = InPython(io.BufferedReader(self._stored()), block.codec == "snappy")
        else:
            self._source = self._whole()

    def fill(self, piece: memoryview, start: int) -> int:
        """Writes from `start` until the block ends or one byte of `piece` is left, and returns the count."""
        count = min(len(piece) - 1 - start, self.left)
        # Asking for a byte past the block makes the codec check its end and its checksum.
        if self._decompress(piece, start, start + count + (count == self.left)) != count:
            raise Malformed(f"the page at byte {self.block.offset} does not have the size that its header says")
        self.left -= count
        return count

    def _decompress(self, piece: memoryview, start: int, end: int) -> int:
        if isinstance(self._source, InC | InPython):
            with contextlib.suppress(TooFarBack):
                return self._source.fill(piece, start, end)
            if self.block.nbytes > _MOST_WHOLE_BYTES:
                raise Malformed(
                    f"the page at byte {self.block.offset} refers back more than 64 kB, which only one of up to "
                    f"{_MOST_WHOLE_BYTES >> 20} MB may; if the file is sound, write it again with zstd"
                )
            self._source = self._whole()
        return self._source.readinto(piece[start:end])

    def _stored(self) -> pyarrow.NativeFile:
        return pyarrow.OSFile(self._file.name).get_stream(self.block.offset, self.block.stored_bytes)

    def _whole(self) -> pyarrow.NativeFile:
        codec, _, stored_bytes, nbytes = self.block
        whole = pyarrow.decompress(self._stored().read_buffer(stored_bytes), nbytes, codec)
        return pyarrow.BufferReader(whole[nbytes - self.left :])
