"""The index of a corpus: a file that ranks map into memory and so share.

It holds a record of JSON for each utterance, then the columns, then a footer of JSON that says where they are.
"""

import functools
import json
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.jobs.batch.batching import REPEATED

MAGIC = b"featpipe index\n\0"
VERSION = 1
UNUSABLE = -1  # In place of a size
_TAIL = struct.Struct("<QII")  # The footer's bytes, a checksum of the columns and the footer, and the version
_COLUMNS = {"ends": "<i8", "sizes": "<i8", "hashes": "<u8", "rates": "<u4", "blocks": "<u4", "nbytes": "<u4"}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=str).encode


class Record(NamedTuple):
    """One utterance. Its audio is what `location` names, or `length` bytes at `offset` in that, or a row of a group."""

    key: str
    where: str  # For messages
    location: str  # A file, a URL without its credentials, or what an scp says
    offset: int
    length: int
    group: Sequence[int] | None  # A row group or a zip's member, and the row in it
    span: Sequence[float] | None  # The start, end, channel and kind of a `Segment`
    effects: Sequence[Sequence[Any]]  # The fields of each `Sox`
    first: int  # The span's first sample in its recording, or -1 if a part of that cannot be read cheaply
    speaker: str | None
    fields: dict[str, Any]
    problem: str  # Why it could not be measured. An unusable one with no problem repeats a key.


class Index:
    """Columns with a value for each utterance, and `facts` about the whole."""

    ends: NDArray[np.int64]  # Where its record ends in the file
    sizes: NDArray[np.int64]  # Its samples or frames, or UNUSABLE
    hashes: NDArray[np.uint64]  # Of its key. Stages draw from these.
    rates: NDArray[np.uint32]  # Samples or frames a second
    blocks: NDArray[np.uint32]  # Utterances that are read together have the same number.
    nbytes: NDArray[np.uint32]  # What it takes in its block, or 0 if it is read alone

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        if os.pread(file.fileno(), len(MAGIC), 0) != MAGIC:
            raise DataError(f"{name} is not an index; make one with `featpipe index INPUT FILE`")
        self._data = data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = len(data) - _TAIL.size
        footer_bytes, checksum, version = _TAIL.unpack_from(data, end)
        try:
            self.facts: dict[str, Any] = json.loads(data[max(0, end - footer_bytes) : end])
            if version != VERSION:
                raise DataError(f"{name} has format version {version}, and this featpipe reads {VERSION}; upgrade it")
            start, count = self.facts["columns_at"], self.facts["count"]
        except DataError:
            raise
        except (ValueError, TypeError, KeyError):
            raise self._damage() from None
        if zlib.crc32(memoryview(data)[start:end]) != checksum:
            raise self._damage()
        for column, dtype in _COLUMNS.items():
            setattr(self, column, values := np.frombuffer(data, dtype, count, start))
            start += values.nbytes

    @functools.cached_property
    def unusable(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.sizes == UNUSABLE)

    @functools.cached_property
    def digest(self) -> int:
        """Of the keys and the lengths alone, so a copy of the corpus has the same."""
        return checksum_of(self.hashes, self.sizes, self.rates)

    def field(self, name: str, source: str) -> str:
        """What the records call a field of `source`. As in a manifest, the letter case may differ."""
        known: list[str] = self.facts["fields"]
        if stored := [x for x in known if x == name] or [x for x in known if x.lower() == name.lower()]:
            return stored[0]
        if name.lower() in map(str.lower, self.facts.get("withheld", ())):
            raise OptionError(f"{source} leaves out {name}, whose URLs may hold credentials; name it in --fields")
        others = f"there are {', '.join(known)}" if known else "a manifest, shards or a data directory can have labels"
        raise OptionError(f"no utterance of {source} has the field {name}; {others}")

    def problems(self, rows: NDArray[Any]) -> list[DataError]:
        """Why each of these rows is unusable."""
        return [DataError(x.problem or REPEATED, where=x.where, key=x.key) for x in self.records(rows)]

    def records(self, rows: NDArray[Any]) -> list[Record]:
        starts = np.where(rows > 0, self.ends[rows.astype(np.int64) - 1], len(MAGIC))
        lines = map(self._data.__getitem__, map(slice, starts.tolist(), self.ends[rows].tolist()))
        try:
            return list(map(Record._make, json.loads(b"[%b]" % b",".join(lines))))
        except (ValueError, TypeError):
            raise self._damage() from None

    def _damage(self) -> DataError:
        return DataError(f"the index {self.name} is damaged or cut off; delete it, and make it again")


def checksum_of(*arrays: NDArray[Any]) -> int:
    return functools.reduce(lambda checksum, array: zlib.crc32(array.data, checksum), arrays, 0)


def is_index(name: str) -> bool:
    with open(name, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


class IndexWriter:
    """Records are written as they come. The caller gathers the columns, less `ends`, and gives them to `finish`."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._size = write, len(MAGIC)
        self._ends: list[NDArray[np.int64]] = []
        write(MAGIC)

    def add(self, records: Iterable[Record]) -> None:
        lines = [_encode(record) + "\n" for record in records]  # They are ASCII, so a character is a byte.
        self._write("".join(lines).encode())
        self._ends.append(self._size + np.cumsum(list(map(len, lines))))
        self._size = int(self._ends[-1][-1])

    def finish(self, columns: dict[str, NDArray[Any]], facts: dict[str, Any]) -> None:
        columns = {**columns, "ends": np.concatenate(self._ends)}
        self._write(gap := b"\n" * (-self._size % 8))
        footer = _encode({**facts, "count": len(columns["ends"]), "columns_at": self._size + len(gap)}).encode()
        checksum = 0
        for name, dtype in _COLUMNS.items():
            self._write(values := columns[name].astype(dtype, copy=False).tobytes())
            checksum = zlib.crc32(values, checksum)
        self._write(footer + _TAIL.pack(len(footer), zlib.crc32(footer, checksum), VERSION))
