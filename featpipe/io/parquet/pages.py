"""Finds the pages of a column, by their headers."""

import os
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from featpipe.io.parquet.decompression import Block
from featpipe.io.parquet.integers import Malformed, signed_varint, varint

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3  # The kinds of page
# From pyarrow's names in a footer, where it has none for Hadoop's LZ4, to those that it takes as arguments
_CODECS = {"UNCOMPRESSED": None, "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "SNAPPY": "snappy"}
_CODECS |= dict.fromkeys(["LZ4", "LZ4_RAW", "UNKNOWN"], "lz4_raw")


class Page(NamedTuple):
    is_dictionary: bool
    rows: int  # Or a dictionary's values
    encoding: int
    levels: bytes | None  # They say which rows are null. None if they are compressed with the values, in front.
    blocks: list[Block]


def find_pages(file: IO[bytes], chunk: Any) -> Iterator[Page]:
    """`chunk` is what the footer says of one column in one row group."""
    if chunk.compression not in _CODECS:
        raise Malformed(f"the codec {chunk.compression} is not supported")
    file.seek(max(0, min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)))
    left = chunk.num_values
    while left > 0:
        page = _page(file, _CODECS[chunk.compression], dict(_thrift_numbers(file)))
        left -= 0 if page.is_dictionary else page.rows
        file.seek(page.blocks[-1].offset + page.blocks[-1].stored_bytes)
        yield page
    if left:
        raise Malformed("the pages hold more rows than the footer says")


def _page(file: IO[bytes], codec: str | None, header: dict[tuple[int, ...], int]) -> Page:
    """The numbers are those of the fields of PageHeader in parquet.thrift."""

    def field(*numbers: int) -> int:
        if not 0 <= (value := header.get(numbers, -1)) < 2**31:
            raise Malformed(f"the page header before byte {file.tell()} is wrong")
        return value

    kind, nbytes, stored = field(1), field(2), field(3)
    if kind == _DICTIONARY:
        return Page(True, field(7, 1), field(7, 2), None, _blocks(file, codec, stored, nbytes))
    if kind == _DATA:
        return Page(False, field(5, 1), field(5, 2), None, _blocks(file, codec, stored, nbytes))
    if kind != _DATA_V2 or field(8, 6) or (size := field(8, 5)) > min(stored, nbytes):
        raise Malformed(f"the page at byte {file.tell()} is of no known kind")
    levels, codec = file.read(size), codec if header.get((8, 7), True) else None
    return Page(False, field(8, 1), field(8, 4), levels, _blocks(file, codec, stored - size, nbytes - size))


def _blocks(file: IO[bytes], codec: str | None, stored_bytes: int, nbytes: int) -> list[Block]:
    """Hadoop's LZ4 has two sizes before each block. Some writers name that codec but leave the sizes out."""
    whole, blocks = Block(codec, file.tell(), stored_bytes, nbytes), []
    position, end = whole.offset, whole.offset + stored_bytes
    while codec == "lz4_raw" and position < end and len(sizes := os.pread(file.fileno(), 8, position)) == 8:
        size, stored = struct.unpack(">II", sizes)
        blocks.append(Block(codec, position + 8, stored, size))
        position += 8 + stored if stored else stored_bytes
    return blocks if blocks and position == end and sum(block.nbytes for block in blocks) == nbytes else [whole]


def _thrift_numbers(file: IO[bytes], *within: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """The integers and flags of a compact Thrift struct, each with the numbers of the fields that lead to it."""
    number = 0
    while tag := int.from_bytes(file.read(1)):
        step, kind = divmod(tag, 16)
        number = number + step if step else signed_varint(file.read)
        if kind in (1, 2):  # True, false
            yield (*within, number), kind == 1
        elif kind in (4, 5, 6):  # Integers
            yield (*within, number), signed_varint(file.read)
        elif kind == 8:  # Bytes, such as the least and the greatest value, which may be whole recordings
            file.seek(varint(file.read) % 2**32, os.SEEK_CUR)
        elif kind == 12 and len(within) < 4:  # A struct
            yield from _thrift_numbers(file, *within, number)
        else:
            raise Malformed(f"the page header before byte {file.tell()} is wrong")
