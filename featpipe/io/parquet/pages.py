"""Finds the pages of a column, by their headers."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import pyarrow
import pyarrow.parquet

from featpipe.io import limits
from featpipe.io.parquet import thrift
from featpipe.io.parquet.decompression import Block
from featpipe.io.parquet.integers import Malformed

# From pyarrow's names in a footer, where it has none for Hadoop's LZ4, to those that it takes as arguments
_CODECS = {"UNCOMPRESSED": None, "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "SNAPPY": "snappy"}
_CODECS |= dict.fromkeys(["LZ4", "LZ4_RAW", "UNKNOWN"], "lz4_raw")

# The fields of PageHeader in parquet.thrift, by their numbers. Each kind of page has a struct of its own in it.
_KIND, _NBYTES, _STORED_BYTES, _CRC = (1,), (2,), (3,), (4,)
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_ROWS = {_DATA: (5, 1), _DICTIONARY: (7, 1), _DATA_V2: (8, 1)}
_ENCODING = {_DATA: (5, 2), _DICTIONARY: (7, 2), _DATA_V2: (8, 4)}
_LEVELS_BYTES, _IS_COMPRESSED = (8, 5), (8, 7)


class Page(NamedTuple):
    """Before its values, a page of data has a level for each row, which says whether the row is null."""

    is_dictionary: bool
    rows: int  # Or a dictionary's values
    encoding: int
    levels: bytes | None  # Only version 2 keeps them out of the compressed blocks.
    blocks: list[Block]


def describe_chunk(name: str, footer: Any, row_group: int, column: int) -> Any:
    """What the footer says of one column in one row group."""
    # If that is damaged, asking pyarrow for it aborts the process. Having it read no rows raises an error instead.
    with pyarrow.OSFile(name) as file:
        reader = pyarrow.parquet.ParquetReader()
        reader.open(file, metadata=footer, buffer_size=1 << 12, pre_buffer=False)
        next(reader.iter_batches(0, [row_group], [column], use_threads=False), None)
    chunk = (group := footer.row_group(row_group)).column(column)
    if chunk.num_values != group.num_rows:
        raise Malformed("its columns differ in length")
    if chunk.compression not in _CODECS:
        raise Malformed(f"the codec {chunk.compression} is not supported")
    return chunk


def find_pages(file: IO[bytes], chunk: Any) -> Iterator[Page]:
    file.seek(max(0, min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)))
    left = chunk.num_values
    while left > 0:
        page = _page(file, _CODECS[chunk.compression], dict(thrift.numbers(file)))
        left -= 0 if page.is_dictionary else page.rows
        file.seek(page.blocks[-1].offset + page.blocks[-1].stored_bytes)
        yield page
    if left:
        raise Malformed("the pages hold more rows than the footer says")


def _page(file: IO[bytes], codec: str | None, header: dict[tuple[int, ...], int]) -> Page:
    def field(numbers: tuple[int, ...], most: int = 2**31 - 1) -> int:
        if not 0 <= (value := header.get(numbers, -1)) <= most:
            raise Malformed(f"the page header before byte {file.tell()} is wrong")
        return value

    kind, nbytes, stored, levels = field(_KIND), field(_NBYTES), field(_STORED_BYTES), None
    if kind not in _ROWS:
        raise Malformed(f"the page at byte {file.tell()} is of no known kind")
    if _CRC in header and _crc(file, stored) != header[_CRC] % 2**32:
        raise Malformed(f"the page at byte {file.tell()} fails its checksum")
    if kind == _DATA_V2:
        levels = file.read(size := field(_LEVELS_BYTES, min(stored, nbytes)))
        codec, stored, nbytes = codec if header.get(_IS_COMPRESSED, True) else None, stored - size, nbytes - size
    blocks = _blocks(file, codec, stored, nbytes)
    return Page(kind == _DICTIONARY, field(_ROWS[kind]), field(_ENCODING[kind]), levels, blocks)


def _crc(file: IO[bytes], nbytes: int) -> int:
    crc, start = 0, file.tell()
    for done in range(0, nbytes, limits.PIECE_BYTES):
        crc = zlib.crc32(os.pread(file.fileno(), min(limits.PIECE_BYTES, nbytes - done), start + done), crc)
    return crc


def _blocks(file: IO[bytes], codec: str | None, stored_bytes: int, nbytes: int) -> list[Block]:
    """Hadoop's LZ4 has two sizes before each block. Some writers name that codec but leave the sizes out."""
    whole, blocks = Block(codec, file.tell(), stored_bytes, nbytes), []
    position, end = whole.offset, whole.offset + stored_bytes
    while codec == "lz4_raw" and position < end and len(sizes := os.pread(file.fileno(), 8, position)) == 8:
        size, stored = struct.unpack(">II", sizes)
        blocks.append(Block(codec, position + 8, stored, size))
        position += 8 + stored if stored else stored_bytes
    return blocks if blocks and position == end and sum(block.nbytes for block in blocks) == nbytes else [whole]
