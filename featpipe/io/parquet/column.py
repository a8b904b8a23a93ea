"""The values of a column of bytes, one at a time, in any of Parquet's encodings."""

import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, Held, Store, pieces_of
from featpipe.io.files.spool import Spool, SpoolSpan
from featpipe.io.parquet.decompression import PageReader
from featpipe.io.parquet.footer import schema_of
from featpipe.io.parquet.integers import Malformed, deltas, runs
from featpipe.io.parquet.pages import Page, describe_chunk, find_pages

Value = memoryview | Spool  # A large value is in a spool's temporary file.
_PLAIN, _LENGTHS_FIRST, _SHARED_PREFIXES, _INDICES = 0, 6, 7, (2, 8)  # The encodings


def read_values(name: str, footer: Any, row_group: int, column: int) -> Iterator[Value | None]:
    """One value for each row. `footer` is the file's metadata, as pyarrow reads it."""
    chunk = describe_chunk(name, footer, row_group, column)
    max_level = schema_of(footer).column(column).max_definition_level
    with open(name, "rb") as file:
        pages = list(find_pages(file, chunk))
        indexed = _indexed(file, pages, max_level)
        for page in itertools.filterfalse(lambda page: page.is_dictionary, pages):
            reader = PageReader(file, page.blocks)
            levels = _levels(reader, page, max_level)
            values = _values(reader, page.encoding, count := levels.count(max_level), indexed)
            yield from values if count == page.rows else (next(values) if x == max_level else None for x in levels)
            if page.encoding == _PLAIN and any(map(any, _pieces(reader, reader.left))):  # Some writers pad with zeros.
                raise Malformed("a page holds more values than it has rows")


def _levels(reader: PageReader, page: Page, max_level: int) -> bytes:
    """A row whose level is not the highest is null."""
    if not max_level:
        return bytes(page.rows)
    packed = reader.read(_length(reader)) if page.levels is None else page.levels
    levels = bytes(runs(io.BytesIO(packed).read, max_level.bit_length(), page.rows))
    if max(levels, default=0) > max_level:
        raise Malformed("a row has a level that the schema lacks")
    return levels


def _values(reader: PageReader, encoding: int, count: int, indexed: Iterator[Value]) -> Iterator[Value]:
    if encoding == _PLAIN:
        yield from _plain(reader, count)
    elif encoding in _INDICES:
        yield from itertools.islice(indexed, count)
    elif encoding == _LENGTHS_FIRST:
        yield from (_value(reader, length) for length in deltas(reader.read, count))
    elif encoding == _SHARED_PREFIXES:
        prefixes, lengths = deltas(reader.read, count), deltas(reader.read, count)
        value: Value = memoryview(b"")
        for prefix, length in zip(prefixes, lengths, strict=True):
            if prefix > len(value):
                raise Malformed("a value shares more bytes with the one before it than that has")
            shared = pieces_of(_store(value), 0, prefix)
            value = _joined(itertools.chain(shared, _pieces(reader, length)), prefix + length)
            # Whoever reads a spool closes it, and the next value may need this one.
            yield _joined(pieces_of(value), len(value)) if isinstance(value, Spool) else value
    else:
        raise Malformed(f"a page has the unknown encoding {encoding}")


def _plain(reader: PageReader, count: int) -> Iterator[Value]:
    while count:
        yield _value(reader, _length(reader))
        yield from (ready := reader.read_ready(count - 1))
        count -= 1 + len(ready)


def _indexed(file: IO[bytes], pages: list[Page], max_level: int) -> Iterator[Value]:
    """The values of all the rows that give an index into the dictionary, which is the first page.

    Writers list each value once, as a rule in the order of first use. So the dictionary is read in step with the rows,
    and only a value that a later row needs is kept.
    """
    indices: list[int] = []
    for page in pages:
        if page.encoding in _INDICES and not page.is_dictionary:
            reader = PageReader(file, page.blocks)
            if count := _levels(reader, page, max_level).count(max_level):
                width = reader.read(1)[0]
                indices += runs(io.BytesIO(reader.read(reader.left)).read, width, count)
    if not pages[0].is_dictionary or max(indices, default=-1) >= pages[0].rows:
        raise Malformed("a row refers to a value that the dictionary lacks")
    listed = _plain(PageReader(file, pages[0].blocks), pages[0].rows)
    yield from listed if indices == list(range(len(indices))) else _looked_up(listed, indices)


def _looked_up(listed: Iterator[Value], indices: list[int]) -> Iterator[Value]:
    numbered, uses, spool = enumerate(listed), Counter(indices), Spool()
    kept: dict[int, SpoolSpan] = {}
    for index in indices:
        uses[index] -= 1
        if index in kept:
            yield _joined(pieces_of(kept[index]), len(kept[index]))
            continue
        for number, value in numbered:
            if uses[number]:
                kept[number] = SpoolSpan.appended(spool, pieces_of(_store(value)))
            if number == index:
                yield value
                break


def _length(reader: PageReader) -> int:
    return int.from_bytes(reader.read(4), "little")


def _value(reader: PageReader, length: int) -> Value:
    if _is_large(length) and length <= reader.left:
        return _joined(_pieces(reader, length), length)
    return reader.read(length)


def _is_large(length: int) -> bool:
    """The limit is half the usual one, since a job holds several values at once, and the dictionary's spool too."""
    return length > limits.SPOOL_MEMORY_BYTES // 2


def _pieces(reader: PageReader, length: int) -> Iterator[Buffer]:
    return (reader.read(min(limits.PIECE_BYTES, left)) for left in range(length, 0, -limits.PIECE_BYTES))


def _store(value: Value) -> Store:
    return value if isinstance(value, Spool) else Held(value)


def _joined(pieces: Iterable[Buffer], length: int) -> Value:
    if not _is_large(length):
        return memoryview(b"".join(pieces))
    spool = Spool()
    spool.as_file()
    for piece in pieces:
        spool.write(piece)
    return spool
