"""Zip files of recordings, which are read as tar shards are."""

import zipfile
from collections.abc import Iterator

from featpipe.errors import DataError
from featpipe.io.corpora.samples import Member, Samples
from featpipe.io.corpora.source import Reading
from featpipe.io.corpora.utterances import Utterance, check_held_size
from featpipe.io.files.opener import InputFile


def zip_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    shard = InputFile(name)
    try:
        with shard.open() as file, zipfile.ZipFile(file) as archive:
            by_offset = {info.header_offset: info for info in archive.infolist() if not info.is_dir()}

            def read(offset: int, count: int) -> bytes:
                with archive.open(by_offset[offset]) as member:  # Reading to its end verifies its checksum.
                    return member.read(count)

            members = [Member(info.filename, offset, info.file_size) for offset, info in by_offset.items()]
            samples = Samples(shard, reading, lambda member, count: read(member.offset, count))
            for utterance in samples.utterances([members]):
                if not utterance.problem:
                    check_held_size(utterance.length, utterance.where)
                    utterance.contents = read(utterance.offset, utterance.length + 1)
                yield utterance
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise shard.damage(error) from None
    except RuntimeError as error:  # A password, or a kind of compression that Python lacks
        raise DataError(f"{shard.shown} has to be unpacked first: {error}") from None
