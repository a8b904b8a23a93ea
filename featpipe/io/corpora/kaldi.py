"""Kaldi's tables as sources: an scp, an archive, and either in the order of a list of keys."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator

from featpipe.errors import FeatpipeError
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import (
    HOUR_BYTES,
    SAMPLE,
    EntrySource,
    Estimate,
    Source,
    Unlisted,
    check_line_count,
    count_lines,
    require_file,
)
from featpipe.io.files.buffers import Buffer, File, Held, bytes_of
from featpipe.io.files.input import FileInput, PipeInput, StoreInput
from featpipe.io.files.opener import InputFile
from featpipe.io.files.stamps import file_digest, is_file
from featpipe.io.formats.values import reader_of
from featpipe.io.listing import Listing
from featpipe.io.tables.archive_index import MAX_ENTRIES, index_file, index_pipe
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import parse_rspecifier

UNSEEN_BYTES = HOUR_BYTES // 360  # Ten seconds, for an utterance that a command gives


class ScpSource(Source):
    """An scp, whose lines are taken apart a block at a time."""

    def __init__(self, rspecifier: str, reading: Reading) -> None:
        super().__init__(rspecifier, reading)
        check_line_count(parse_rspecifier(rspecifier).name)
        reader = TableReader(rspecifier, reading.kind, allow_commands=reading.allow_commands, raw=reading.raw)
        self._reader = self.resources.enter_context(reader)
        self._file = InputFile(reader.spec.name) if is_file(reader.spec.name) else None
        self._archives = SeenArchives()

    def take(self, count: int, nbytes: int) -> Listing | None:
        numbers, keys, locations = self._reader.take_lines(count)
        if self._file:
            self._file.check_unchanged(self._reader.source.fd)
        if not keys:
            return None
        entries = list(zip(numbers, keys, locations, strict=True))
        listing = Listing.of(locations, keys, entries=entries, make_entry=self._reader.listed)
        listing.allows_commands = self.reading.allow_commands
        if self._file:  # An scp from a pipe may point into an archive that is still being written.
            listing.containers = self._archives.of(listing)
        return listing

    def estimate(self) -> Estimate:
        return table_estimate(self.name, self.reading)


class SeenArchives:
    """The archives that an scp points into, each as it was when a line first named it."""

    def __init__(self) -> None:
        self._seen = functools.cache(lambda name: InputFile(name) if is_file(name) else None)

    def of(self, listing: Listing) -> list[InputFile]:
        names = set(itertools.compress(listing.files, (listing.offsets >= 0).tolist()))
        return list(filter(None, map(self._seen, names)))


class ArchiveSource(EntrySource):
    """An archive, in a file or from a pipe, or a folder of .npy files."""

    def __init__(self, rspecifier: str, reading: Reading) -> None:
        reader = TableReader(rspecifier, reading.kind, allow_commands=reading.allow_commands, raw=reading.raw)
        super().__init__(rspecifier, reading, iter(reader), reader.ready)
        self.resources.enter_context(reader)
        self._input, self._read = reader.source, reader_of(reading.kind, in_archive=True)
        self._file = InputFile(reader.spec.name) if reader.spec.kind == "ark" and is_file(reader.spec.name) else None

    def take(self, count: int, nbytes: int) -> Listing | None:
        """Plain entries are found natively. The reader takes the others, and explains any damage."""
        source = self._input
        if isinstance(source, PipeInput) and not (self._damage or self.reading.raw):
            return self._take_from_pipe(source, count, nbytes) or super().take(count, nbytes)
        if not (self._file and isinstance(source, FileInput) and source.fd is not None):
            return super().take(count, nbytes)
        listing = self._take_from_file(source, source.fd, count) or super().take(count, nbytes)
        self._file.check_unchanged()
        if listing:
            listing.containers = [self._file]
        return listing

    def _take_from_file(self, source: FileInput, fd: int, count: int) -> Listing:
        index = index_file(fd, source.tell(), self.reading.kind, min(count, MAX_ENTRIES * 4))
        source.skip(index.end - source.tell())
        entries = list(zip(index.keys, index.starts.tolist(), index.offsets.tolist(), strict=True))
        files, entry = [source.name] * len(entries), functools.partial(self._entry, source.file)
        return Listing(index.keys, files, index.offsets, index.lengths, entries=entries, make_entry=entry)

    def _take_from_pipe(self, pipe: PipeInput, count: int, nbytes: int) -> Listing:
        def entry(key: str, start: int, value: Buffer) -> Entry:
            return Entry(key, f"{pipe.name} byte {start}", lambda: self._read(StoreInput(Held(value), pipe.name)))

        base = pipe.tell()
        index, block = index_pipe(pipe, self.reading.kind, min(count, MAX_ENTRIES), nbytes)
        spans = map(slice, index.offsets.tolist(), (index.offsets + index.lengths).tolist())
        contents = list(map(bytes_of(block).__getitem__, spans))
        entries = list(zip(index.keys, (base + index.starts).tolist(), contents, strict=True))
        return Listing.of([""] * len(entries), index.keys, contents=contents, entries=entries, make_entry=entry)

    def _entry(self, file: File, key: str, start: int, offset: int) -> Entry:
        return Entry(key, f"{file.name} byte {start}", lambda: self._read(FileInput(file, 0, file.name, offset)))

    def estimate(self) -> Estimate:
        return table_estimate(self.name, self.reading)

    def fingerprint(self) -> object:
        return table_fingerprint(self.name)


class ReorderedSource(EntrySource):
    """The entries of a table that `keys` names, in that order."""

    def __init__(self, rspecifier: str, reading: Reading, keys: Iterable[str]) -> None:
        table = RandomAccess(rspecifier, reading.kind, allow_commands=reading.allow_commands, raw=reading.raw)
        super().__init__(rspecifier, reading, _named(table, keys), table.ready)
        self.resources.enter_context(table)
        self._is_scp = table.spec.kind == "scp"

    def take(self, count: int, nbytes: int) -> Listing | None:
        if listing := super().take(count, nbytes):
            listing.allows_commands = self._is_scp and self.reading.allow_commands
        return listing

    def estimate(self) -> Estimate:
        return table_estimate(self.name, self.reading)


def table_fingerprint(rspecifier: str) -> object:
    """An scp needs none: each utterance has its location."""
    spec = parse_rspecifier(rspecifier)
    if spec.kind != "ark":
        return None
    require_file(spec.name)
    return file_digest(spec.name)


def table_estimate(rspecifier: str, reading: Reading) -> Estimate:
    spec = parse_rspecifier(rspecifier)
    if not is_file(spec.name):
        return Estimate()
    with TableReader(rspecifier, reading.kind, allow_commands=False, raw=reading.raw) as reader:
        sample = [(entry.location or "", _size(entry, reading.kind)) for entry in itertools.islice(reader, SAMPLE)]
    if spec.kind == "scp":
        return Estimate.from_sample(count_lines(spec.name), sample)
    nbytes, sampled = os.path.getsize(spec.name), sum(size for _, size in sample)
    return Estimate(len(sample) * nbytes // max(1, sampled), nbytes / HOUR_BYTES)


def _named(table: RandomAccess, keys: Iterable[str]) -> Iterator[Entry]:
    for key in keys:
        yield table.entry(key) or Entry(key, table.name, Unlisted(f"{table.name} has no entry for it"))


def _size(entry: Entry, kind: str) -> int:
    if entry.location is None:
        return entry.nbytes
    if os.path.isfile(entry.location):
        return os.path.getsize(entry.location)
    if entry.location.endswith("|"):
        from featpipe.io.recipes.parsing import parse

        if (command := parse(entry.location, kind)) and os.path.isfile(file := command.files()[0]):
            return os.path.getsize(file)
    if kind == "matrix" and os.path.isfile(entry.location.rpartition(":")[0]):
        with contextlib.suppress(FeatpipeError), entry.open() as rows:
            return 4 * rows.shape[0] * rows.shape[1]
    return UNSEEN_BYTES
