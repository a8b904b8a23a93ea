"""Tar shards, as WebDataset and WeNet make them. On a disk, the members of a plain tar are read where they lie."""

import io
import itertools
import os
import tarfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from featpipe import native
from featpipe.io.corpora.samples import Member, Samples
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import Utterance, check_held_size
from featpipe.io.files.opener import InputFile

_MAX_ZEROS = 1 << 15  # Programs pad the end with about 10 kB.
_AT_ONCE = 2048  # Members in one native call
_NAME_BYTES = 512  # As in tars.c
_UNPACKED_BYTES = 4 << 20  # Of a gzipped tar, at a time


def tar_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    shard = InputFile(name)
    with shard.open() as file:

        def read(member: Member, count: int) -> bytes:
            if member.contents is not None:
                return bytes(member.contents[:count])
            return os.pread(file.fileno(), min(count, member.length), member.offset)

        blocks, samples = member_blocks(shard, file), Samples(shard, reading, read)
        if samples.needs_siblings and is_read_in_place(shard):  # A label may lie anywhere, as after `tar -c`.
            blocks = iter([list(itertools.chain.from_iterable(blocks))])
        yield from samples.utterances(blocks)


def is_read_in_place(shard: InputFile) -> bool:
    """Any other tar is a stream, whose members come with their contents."""
    return bool(shard.stamp) and not (shard.is_remote or shard.is_gzipped)


def member_blocks(shard: InputFile, file: IO[bytes]) -> Iterator[list[Member]]:
    """All but folders. Native code finds a run of usual members, and then tarfile reads the one at which it stopped."""
    in_place, index = is_read_in_place(shard), _NativeIndex()
    stream: Any = io.BufferedReader(file, _UNPACKED_BYTES) if shard.is_gzipped else file
    position, start, window = 0, 0, memoryview(b"")  # The window has a stream's bytes from `start` on.
    try:
        while True:
            if in_place:
                members, position = index.of_file(file.fileno(), shard.size, position)
            else:
                if position >= start + len(window):
                    start, window = stream.seek(position), memoryview(stream.peek())
                members, position = index.of_memory(window, start, position)
            if not members:
                stream.seek(position)
                archive = tarfile.TarFile(fileobj=stream, tarinfo=_Header, ignore_zeros=True, encoding="utf-8")
                if not (header := archive.next()):
                    return
                members = [] if header.isdir() else [_member(shard, header, None if in_place else stream)]
                position = archive.offset
            yield members
    except tarfile.TarError as error:
        raise shard.failure(error) from None


def _member(shard: InputFile, header: tarfile.TarInfo, stream: IO[bytes] | None) -> Member:
    """With the contents, if there is a stream to read them from."""
    if not header.isreg() or header.issparse():
        return Member(header.name, header.offset_data, -1)
    contents = None
    if stream:
        check_held_size(header.size, f"{shard.shown} member {header.name}")
        contents = stream.read(header.size)
    if (shard.size - header.offset_data if contents is None else len(contents)) < header.size:
        raise tarfile.ReadError(f"its member {header.name} ends early")
    return Member(header.name, header.offset_data, header.size, contents)


class _NativeIndex:
    """Each method gives the usual members from a position on, and the position after them."""

    def __init__(self) -> None:
        self._kernels = native.load()
        self._spans, self._names = np.empty((2, _AT_ONCE), np.int64), np.empty(_AT_ONCE * _NAME_BYTES, np.uint8)

    def of_file(self, fd: int, size: int, position: int) -> tuple[list[Member], int]:
        names, offsets, lengths, end = self._index(None, fd, size, position)
        return list(map(Member, names, offsets, lengths)), end

    def of_memory(self, window: memoryview, start: int, position: int) -> tuple[list[Member], int]:
        """`window` has the tar's bytes from `start` on."""
        names, offsets, lengths, end = self._index(window, -1, len(window), position - start)
        found = zip(names, offsets, lengths, strict=True)
        return [Member(name, start + at, length, window[at : at + length]) for name, at, length in found], start + end

    def _index(
        self, memory: memoryview | None, fd: int, size: int, position: int
    ) -> tuple[list[str], list[int], list[int], int]:
        count, summary = 0, np.array([position, 0], np.int64)
        if self._kernels:
            count = self._kernels.index_tar(memory, fd, size, _AT_ONCE, summary, self._spans, self._names)
        end, name_bytes = summary.tolist()
        names = str(self._names[:name_bytes].data, "utf-8", "surrogateescape").split("\0")
        offsets, lengths = self._spans[:, :count].tolist()
        return names[:count], offsets, lengths, end


class _Header(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end. A whole archive ends with a block of zeros."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            member, archive.zeros = super().fromtarfile(archive), 0
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.zeros = getattr(archive, "zeros", 0) + tarfile.BLOCKSIZE
            if archive.zeros > _MAX_ZEROS:
                raise tarfile.ReadError(
                    f"there are only zeros at byte {archive.offset}, as in an unfinished download"
                ) from None
            raise
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EmptyHeaderError) and getattr(archive, "zeros", 0) > 0:  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset}") from None
        return member
