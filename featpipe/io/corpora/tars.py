"""Tar shards, as WebDataset and WeNet make them. Members are read where they lie."""

import functools
import gzip
import os
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from featpipe import native
from featpipe.errors import DataError, input_error
from featpipe.io import limits
from featpipe.io.corpora.folders import key_of, suffix_of
from featpipe.io.corpora.records import Record, RecordSource
from featpipe.io.files.spool import Spool
from featpipe.io.tables.specifiers import named_as_audio, named_as_raw

_MOST_ZEROS = 1 << 15  # Programs pad the end with about 10 kB.
_AT_ONCE, _NAME_BYTES = 2048, 512  # The second is as in tars.c.


class Tar(RecordSource):
    def records(self) -> Iterator[Record]:
        is_wanted = functools.cache(named_as_raw if self.reading.raw else named_as_audio)
        is_zipped, count = not self.name.lower().endswith(".tar"), 0
        opener: Any = gzip.open if is_zipped else open
        try:
            with opener(self.name, "rb") as file:
                for name, offset, length in _members(file, natively=not is_zipped):
                    if not is_wanted(suffix_of(name)) or name.rpartition("/")[2][0] == ".":
                        continue
                    key, where = key_of(name.removeprefix("./"), whole_path=True), f"{self.name} member {name}"
                    count += 1
                    if length < 0:
                        yield Record(key, where, problem="it is a link or a sparse file, which cannot be read in place")
                    else:
                        contents = _contents(file, offset, length) if is_zipped else None
                        yield Record(key, where, self.name, None, None, offset, length, contents)
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(
                f"{self.name} is damaged, cut off or not what its suffix says, after {count} recordings: {error}"
            ) from None
        except OSError as error:
            raise input_error(f"cannot read {self.name}", error) from None
        if not count:
            raise DataError(f"{self.name} holds no audio files")

    def count(self, sample: Sequence[Record]) -> int:
        sampled = sample[-1].offset + sample[-1].length if sample else 1
        return max(len(sample), len(sample) * os.path.getsize(self.name) // sampled)


class _Header(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end. A whole archive ends with a block of zeros."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            member, archive.zeros = super().fromtarfile(archive), 0
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.zeros = getattr(archive, "zeros", 0) + tarfile.BLOCKSIZE
            if archive.zeros > _MOST_ZEROS:
                raise tarfile.ReadError(
                    f"there are only zeros at byte {archive.offset}, as in an unfinished download"
                ) from None
            raise
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EmptyHeaderError) and getattr(archive, "zeros", 0) > 0:  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset}") from None
        return member


def _members(file: IO[bytes], *, natively: bool) -> Iterator[tuple[str, int, int]]:
    """The name, offset and length of all but folders. The length is -1 if the bytes do not lie at the offset."""
    kernels, position = native.load() if natively else None, np.zeros(2, np.int64)
    spans, names = np.empty((2, _AT_ONCE), np.int64), np.empty(_AT_ONCE * _NAME_BYTES, np.uint8)
    while kernels and (count := kernels.index_tar(file.fileno(), _AT_ONCE, position, spans, names)):
        found = str(names[: position[1]].data, "utf-8", "surrogateescape").split("\0")
        yield from zip(found[:count], *spans[:, :count].tolist(), strict=True)
    file.seek(int(position[0]))
    with tarfile.open(fileobj=file, mode="r:", tarinfo=_Header, ignore_zeros=True, encoding="utf-8") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # Or memory would grow with the shard.
            if not member.isdir():
                yield member.name, member.offset_data, member.size if member.isreg() and not member.issparse() else -1


def _contents(file: IO[bytes], offset: int, length: int) -> bytes | Spool:
    file.seek(offset)
    if length <= limits.SPOOL_MEMORY_BYTES:
        contents: bytes | Spool = file.read(length)
    else:
        contents = spool = Spool()
        while piece := file.read(min(length - len(spool), limits.PIECE_BYTES)):
            spool.write(piece)
    if len(contents) < length:
        raise EOFError("a member ends early")
    return contents
