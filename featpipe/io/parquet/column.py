"""The values of a column of bytes, one at a time, in any of Parquet's encodings."""

import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, Held, Store
from featpipe.io.files.spool import Spool
from featpipe.io.parquet.decompression import PageReader
from featpipe.io.parquet.integers import Malformed, deltas, runs
from featpipe.io.parquet.pages import Page, find_pages

Value = memoryview | Spool  # A large value is in a spool's temporary file.
_PLAIN, _LENGTHS_FIRST, _SHARED_PREFIXES, _INDICES = 0, 6, 7, (2, 8)  # The encodings


def read_values(name: str, footer: Any, row_group: int, column: int) -> Iterator[Value | None]:
    """One value for each row. `footer` is the file's metadata, as pyarrow reads it."""
    chunk, max_level = footer.row_group(row_group).column(column), footer.schema.column(column).max_definition_level
    if chunk.num_values != footer.row_group(row_group).num_rows:
        raise Malformed("its columns differ in length")
    with open(name, "rb") as file:
        pages = list(find_pages(file, chunk))
        dictionary = _Dictionary(file, pages, max_level)
        for page in itertools.filterfalse(lambda page: page.is_dictionary, pages):
            reader = PageReader(file, page.blocks)
            are_present = _presence(reader, page, max_level)
            values = _values(reader, page.encoding, sum(are_present), dictionary)
            yield from (next(values) if is_present else None for is_present in are_present)
            if page.encoding == _PLAIN and any(map(any, _pieces(reader, reader.left))):  # Some writers pad with zeros.
                raise Malformed("a page holds more values than it has rows")


def _presence(reader: PageReader, page: Page, max_level: int) -> bytes:
    if not max_level:
        return b"\1" * page.rows
    levels = reader.read(_length(reader)) if page.levels is None else page.levels
    levels = bytes(runs(io.BytesIO(levels).read, max_level.bit_length(), page.rows))
    if max(levels, default=0) > max_level:
        raise Malformed("a row has a level that the schema lacks")
    return bytes(level == max_level for level in levels)


def _values(reader: PageReader, encoding: int, count: int, dictionary: "_Dictionary") -> Iterator[Value]:
    if encoding == _PLAIN:
        yield from _plain(reader, count)
    elif encoding in _INDICES:
        yield from map(dictionary.take, _indices(reader, count))
    elif encoding == _LENGTHS_FIRST:
        yield from (_value(reader, length) for length in deltas(reader.read, count))
    elif encoding == _SHARED_PREFIXES:
        prefixes, lengths = deltas(reader.read, count), deltas(reader.read, count)
        value: Value = memoryview(b"")
        for prefix, length in zip(prefixes, lengths, strict=True):
            if prefix > len(value):
                raise Malformed("a value shares more bytes with the one before it than that has")
            value = _joined(itertools.chain(_pieces_at(value, 0, prefix), _pieces(reader, length)), prefix + length)
            # Whoever reads a spool closes it, and the next value may need this one.
            yield _joined(_pieces_at(value, 0, len(value)), len(value)) if isinstance(value, Spool) else value
    else:
        raise Malformed(f"a page has the unknown encoding {encoding}")


def _plain(reader: PageReader, count: int) -> Iterator[Value]:
    return (_value(reader, _length(reader)) for _ in range(count))


def _indices(reader: PageReader, count: int) -> Iterator[int]:
    width = reader.read(1)[0] if count else 0
    return runs(io.BytesIO(reader.read(reader.left)).read, width, count)


class _Dictionary:
    """Writers list each value once, as a rule in the order of first use, and the rows then give indices.

    So the list is read in step with the rows, and only a value that a later row needs is kept.
    """

    def __init__(self, file: IO[bytes], pages: list[Page], max_level: int) -> None:
        first = pages[0]
        self._listed = enumerate(_plain(PageReader(file, first.blocks), first.rows) if first.is_dictionary else ())
        self._spool = Spool()
        self._kept: dict[int, tuple[int, int]] = {}  # Offsets and lengths in the spool
        self._uses: Counter[int] = Counter()
        for page in pages:
            if page.encoding in _INDICES and not page.is_dictionary:
                reader = PageReader(file, page.blocks)
                self._uses.update(_indices(reader, sum(_presence(reader, page, max_level))))

    def take(self, index: int) -> Value:
        self._uses[index] -= 1
        if kept := self._kept.get(index):
            return _joined(_pieces_at(self._spool, *kept), kept[1])
        for number, value in self._listed:
            if self._uses[number]:
                self._kept[number] = len(self._spool), len(value)
                for piece in _pieces_at(value, 0, len(value)):
                    self._spool.write(piece)
            if number == index:
                return value
        raise Malformed("a row refers to a value that the dictionary lacks")


def _length(reader: PageReader) -> int:
    return int.from_bytes(reader.read(4), "little")


def _value(reader: PageReader, length: int) -> Value:
    return (
        _joined(_pieces(reader, length), length) if _is_large(length) and length <= reader.left else reader.read(length)
    )


def _is_large(length: int) -> bool:
    """The limit is half the usual one, since a job holds several values at once, and the dictionary's spool too."""
    return length > limits.SPOOL_MEMORY_BYTES // 2


def _pieces(reader: PageReader, length: int) -> Iterator[Buffer]:
    return (reader.read(min(limits.PIECE_BYTES, left)) for left in range(length, 0, -limits.PIECE_BYTES))


def _pieces_at(value: Value, offset: int, length: int) -> Iterator[Buffer]:
    store: Store = value if isinstance(value, Spool) else Held(value)
    for done in range(0, length, limits.PIECE_BYTES):
        store.read_into(piece := bytearray(min(limits.PIECE_BYTES, length - done)), offset + done)
        yield piece


def _joined(pieces: Iterable[Buffer], length: int) -> Value:
    if not _is_large(length):
        return memoryview(b"".join(pieces))
    spool = Spool()
    spool.as_file()
    for piece in pieces:
        spool.write(piece)
    return spool
