"""The base of a layout that finds its utterances one at a time. It only has to yield a `Record` for each."""

import contextlib
import functools
import itertools
import os
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from featpipe.errors import DataError, FeatpipeError
from featpipe.io import limits
from featpipe.io.audio.segments import Recording, SegmentRules, cut, is_seekable
from featpipe.io.corpora.source import SAMPLE, Estimate, Listing, Reading, Source
from featpipe.io.files.buffers import Held, Store
from featpipe.io.files.input import StoreInput, open_input
from featpipe.io.files.stamps import file_stamps, is_file
from featpipe.io.formats.segments import Segment
from featpipe.io.formats.values import Opener, reader_of
from featpipe.io.places import Places
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry


class Record(NamedTuple):
    """An utterance: a whole `file`, a `segment` of it, `length` bytes at an `offset`, or `contents` in memory."""

    key: str
    where: str  # For messages, such as "train.json line 8"
    file: str = ""
    segment: tuple[float, float, int] | None = None  # Start and end in seconds (-1: the end), and channel (-1: any)
    speaker: str | None = None  # The value of the field that --speaker-field names
    offset: int = -1
    length: int = -1
    contents: Any = None  # Bytes or a memoryview; or a Store, if they are too many for memory
    problem: str = ""  # Why it cannot be read


class RecordSource(Source):
    """A relative `file` is looked for in each of `folders`, which end in a slash, and then in the current one."""

    folders: Sequence[str] = ()

    def __init__(self, name: str, reading: Reading) -> None:
        super().__init__(name, reading)
        self._opener = Opener("audio", allow_commands=False, raw=reading.raw)
        self._records = self._completed_records()
        self.resources.callback(self._close_records)
        self._next: Record | FeatpipeError | None = None  # What ended the last listing
        self._recording = functools.lru_cache(1)(self._new_recording)  # Neighbouring segments share a read.

    def records(self) -> Iterator[Record]:
        """A generator. Damage after which nothing can be trusted raises DataError."""
        raise NotImplementedError

    def count(self, sample: Sequence[Record]) -> int:
        """Roughly how many records there are, given the first few."""
        raise NotImplementedError

    def take(self, count: int, nbytes: int) -> Listing | None:
        if not (records := self._alike(count, nbytes)):
            return None
        keys, _, names, segments, speakers, offsets, lengths, contents, problems = map(list, zip(*records, strict=True))
        files = self.found(names) if contents[0] is None else names
        usable = [file if not problem else "" for file, problem in zip(files, problems, strict=True)]
        places = Places(usable, np.array(offsets, np.int64), np.array(lengths, np.int64))
        if segments[0]:
            places.segments = np.array(segments, np.float64)
        if contents[0] is not None:
            places.contents = [value if isinstance(value, bytes | memoryview) else b"" for value in contents]
        shared = [None if is_seekable(x) else self._recording(x) for x in files] if segments[0] else [None] * len(keys)
        entries, details = list(zip(records, files, shared, strict=True)), list(zip(segments, offsets, strict=True))
        named = speakers if self.reading.speaker_field else None
        return Listing(keys, places, entries, self._entry, files, details, named)

    def estimate(self) -> Estimate:
        if not is_file(self.name):
            return Estimate()
        sample = list(self._sample())
        sizes = file_stamps(self.found([record.file for record in sample]))[:, 0].tolist()
        known = [
            (x.where, x.length) if x.length >= 0 else (x.file, max(0, n)) for x, n in zip(sample, sizes, strict=True)
        ]
        estimate = Estimate.from_sample(self.count(sample), known)
        if spans := [x.segment[1] - x.segment[0] for x in sample if x.segment and x.segment[1] > 0]:
            return estimate._replace(hours=estimate.utterances * sum(spans) / len(spans) / 3600)
        return estimate

    def _sample(self) -> Iterator[Record]:
        """The first records without their contents, and fewer if those are large."""
        room = limits.SPOOL_MEMORY_BYTES
        for record in itertools.islice(self._completed_records(), SAMPLE):
            if not record.problem:
                yield record._replace(contents=None)
            if record.contents is not None and (room := room - record.length) <= 0:
                break

    def _completed_records(self) -> Generator[Record, None, None]:
        """Contents come from a file, by default the source's own, whose changes a resumed job must notice."""
        for record in self.records():
            if record.contents is not None and record.length < 0:
                record = record._replace(file=record.file or self.name, length=len(record.contents))
            yield record

    def _close_records(self) -> None:
        with contextlib.suppress(ValueError):  # If the job has failed, another thread may still be reading.
            self._records.close()

    def _alike(self, count: int, nbytes: int) -> list[Record]:
        """The next records that can share a listing: all are segments or none, and all are in memory or none."""
        first, self._next = self._next, None
        if isinstance(first, FeatpipeError):
            raise first
        if not (first := first or next(self._records, None)):
            return []
        records, is_whole, is_in_file = [first], first.segment is None, first.contents is None
        nbytes -= 0 if is_in_file else first.length
        try:
            while len(records) < count and nbytes > 0 and (record := next(self._records, None)):
                if (record.segment is None) != is_whole or (record.contents is None) != is_in_file:
                    self._next = record
                    break
                records.append(record)
                nbytes -= 0 if is_in_file else record.length
        except FeatpipeError as error:
            self._next = error
        return records

    def found(self, names: list[str]) -> list[str]:
        files, missing = list(names), [row for row, name in enumerate(names) if name[:1] not in ("/", "")]
        for folder in self.folders if missing else ():
            tried = [folder + names[row] for row in missing]
            exists = (file_stamps(tried)[:, 0] >= 0).tolist()
            for row, path in itertools.compress(zip(missing, tried, strict=True), exists):
                files[row] = path
            missing = [row for row, is_there in zip(missing, exists, strict=True) if not is_there]
        return files

    def _entry(self, record: Record, file: str, recording: Recording | None) -> Entry:
        if record.problem:
            return Entry(record.key, record.where, DataError(f"{record.where}, {record.key}: {record.problem}"))
        return Entry(record.key, record.where, functools.partial(self._open, record, file, recording), file)

    def _open(self, record: Record, file: str, recording: Recording | None) -> Rows:
        if record.segment:
            recording = recording or self._new_recording(file)
            return cut(recording, Segment(record.key, file, *record.segment), SegmentRules(min_segment_length=0), True)
        if record.contents is None and record.offset < 0:
            return open_listed(self._opener, file)
        store: Store = Held(record.contents) if isinstance(record.contents, bytes | memoryview) else record.contents
        if record.contents is None:
            with open_input(f"{file}:{record.offset}", allow_commands=False) as container:
                store = container.take(record.length)
        return reader_of("audio", in_archive=False, raw=self.reading.raw)(StoreInput(store, record.where))

    def _new_recording(self, file: str) -> Recording:
        return Recording(Entry(file, self.name, functools.partial(open_listed, self._opener, file)))


def open_listed(opener: Opener, file: str) -> Rows:
    """A file that something other than an scp names."""
    if file.endswith("|"):
        raise DataError(f"'{file}' is a command, and only an scp may run one")
    return opener(os.path.join(os.curdir, file) if file == "-" or file[0] == "|" else file)
