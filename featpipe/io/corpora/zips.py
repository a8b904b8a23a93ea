"""Zip files of recordings, which are read as tar shards are. Each member is a group, known by its header's offset."""

import contextlib
import functools
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from featpipe.errors import DataError, FeatpipeError
from featpipe.io.corpora.samples import Member, Samples
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import GroupReader, Utterance, check_held_size
from featpipe.io.files.opener import InputFile

_NEAR_BYTES = 4 << 20  # Less than a block of a `RemoteFile`


def zip_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    shard = InputFile(name)
    with shard.open() as file:
        archive = _Zip(shard, file)
        without_read_ahead = functools.cache(lambda: _Zip(shard, shard.open_packed()))

        def read_label(member: Member, count: int) -> bytes:
            """On a server, a jump to a distant label would drop the blocks that have been read ahead."""
            is_distant = shard.is_remote and abs(member.offset - file.tell()) > _NEAR_BYTES
            return (without_read_ahead() if is_distant else archive).read(member.offset, count)

        for utterance in Samples(shard, reading, read_label).utterances([archive.members]):
            if not utterance.problem:
                utterance.contents = archive.read(utterance.offset)
                utterance.group, utterance.offset = (utterance.offset, 0), -1
            yield utterance


def zip_groups(shard: InputFile, reading: Reading) -> GroupReader:
    archive = _Zip(shard, shard.open_packed())
    return lambda offset: [archive.read(offset)]


class _Zip:
    def __init__(self, shard: InputFile, file: IO[bytes]) -> None:
        self._shard = shard
        with self._errors():
            self._archive = zipfile.ZipFile(file)
        self._headers = {header.header_offset: header for header in self._archive.infolist() if not header.is_dir()}
        self.members = [Member(header.filename, offset, header.file_size) for offset, header in self._headers.items()]

    def read(self, offset: int, count: int | None = None) -> bytes:
        """The first `count` bytes of a member, or all. Its checksum is verified when its end is read."""
        header = self._headers[offset]
        count = header.file_size + 1 if count is None else count
        check_held_size(count, f"{self._shard.shown} member {header.filename}")
        with self._errors(), self._archive.open(header) as member:
            return member.read(count)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FeatpipeError:
            raise
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError) as error:
            raise self._shard.failure(error) from None
        except RuntimeError as error:  # A password, or a kind of compression that Python lacks
            raise DataError(f"{self._shard.shown} has to be unpacked first: {error}") from None
