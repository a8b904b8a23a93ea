"""Kaldi's tables as sources: an scp, an archive, and either in the order of a list of keys."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator

from featpipe.errors import FeatpipeError
from featpipe.io import limits
from featpipe.io.corpora.source import (
    HOUR_BYTES,
    SAMPLE,
    EntrySource,
    Estimate,
    Reading,
    Source,
    Unlisted,
    count_lines,
    require_file,
)
from featpipe.io.files.buffers import Buffer, File, Held, bytes_of
from featpipe.io.files.input import FileInput, PipeInput, StoreInput, open_input
from featpipe.io.files.lines import Lines
from featpipe.io.files.opener import InputFile
from featpipe.io.files.stamps import file_digest, is_file
from featpipe.io.formats.values import Opener, reader_of
from featpipe.io.listing import Listing
from featpipe.io.tables.archive_index import MAX_ENTRIES, index_file, index_pipe
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry, TableReader, script_entry
from featpipe.io.tables.specifiers import parse_rspecifier

UNSEEN_BYTES = HOUR_BYTES // 360  # Ten seconds, for an utterance that a command gives
_KEY_AND_REST = re.compile(r"([^ \t\f\v\n]+)[ \t\f\v]*(.*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class ScpSource(Source):
    """An scp. A block of its lines is taken apart at once."""

    def __init__(self, rspecifier: str, reading: Reading) -> None:
        super().__init__(rspecifier, reading)
        self._opener = Opener(reading.kind, reading.allow_commands, reading.raw)
        name = parse_rspecifier(rspecifier).name
        self._input = self.resources.enter_context(open_input(name, allow_commands=reading.allow_commands))
        self._lines = Lines(self._input)
        self._damage: FeatpipeError | None = None
        self._file = InputFile(name) if is_file(name) else None
        self._archives: dict[str, InputFile | None] = {}  # Those that its lines point into

    def take(self, count: int, nbytes: int) -> Listing | None:
        if self._damage:
            raise self._damage
        numbers, lines = self._lines.take(count)
        if self._file:
            self._file.check_unchanged(self._input.fd)
        if not lines:
            return None
        keys, locations = map(list, zip(*_KEY_AND_REST.findall("\n".join(lines)), strict=True))
        entries = list(zip(numbers, lines, strict=True))
        if _CONTROL.search("".join(keys)) or 4 * max(map(len, keys)) > limits.MAX_KEY_BYTES:
            for row, arguments in enumerate(entries):
                try:
                    self._entry(*arguments)
                except FeatpipeError as error:
                    if not row:
                        raise
                    self._damage = error
                    del keys[row:], locations[row:], entries[row:]
                    break
        listing = Listing.of(locations, keys, entries=entries, make_entry=self._entry)
        if self._file:  # An scp from a pipe may point into an archive that is still being written.
            names = set(itertools.compress(listing.files, (listing.offsets >= 0).tolist()))
            self._archives.update({x: InputFile(x) if is_file(x) else None for x in names if x not in self._archives})
            listing.containers = list(filter(None, map(self._archives.get, names)))
        return listing

    def estimate(self) -> Estimate:
        return table_estimate(self.name, self.reading)

    def _entry(self, number: int, line: str) -> Entry:
        return script_entry(f"{self._input.name} line {number}", line, self._opener)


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
    if kind == "matrix" and os.path.isfile(entry.location.rpartition(":")[0]):
        with contextlib.suppress(FeatpipeError), entry.open() as rows:
            return 4 * rows.shape[0] * rows.shape[1]
    return UNSEEN_BYTES


Reordered = ReorderedSource
