"""One utterance as a layout finds it, and the source that gathers a layout's utterances into listings."""

import contextlib
import dataclasses
import functools
import itertools
import math
import operator
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from featpipe.errors import DataError, FeatpipeError, shown
from featpipe.io import limits
from featpipe.io.audio.segments import SegmentRules, SharedRecording, cut, is_seekable
from featpipe.io.corpora.keys import key_of
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import SAMPLE, Estimate, Source, add_fields
from featpipe.io.files.buffers import Held, Store
from featpipe.io.files.input import StoreInput, open_input
from featpipe.io.files.opener import InputFile, is_url
from featpipe.io.files.stamps import file_stamps, is_file
from featpipe.io.formats.segments import SPAN_SECONDS, TO_THE_END, Segment
from featpipe.io.formats.values import Opener, reader_of
from featpipe.io.listing import Listing
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry

if TYPE_CHECKING:
    from featpipe.io.recipes.commands import Sox

Span = tuple[float, float, int, int]  # The start, end, channel and kind of a `Segment`
_WHOLE_FILE: Span = 0.0, TO_THE_END, -1, SPAN_SECONDS
_SAMPLED_BYTES = 1 << 18  # Of a manifest, to estimate its lines


@dataclasses.dataclass(slots=True)
class Utterance:
    """Its audio is the file at `location`, or `length` bytes at an `offset` in that, or `contents`."""

    key: str
    where: str  # For messages, such as "train.json line 8"
    location: str = ""  # A file or a URL
    offset: int = -1
    length: int = -1
    contents: bytes | memoryview | None = None
    container: InputFile | None = None  # The file at `location`, if it holds other utterances too
    group: tuple[int, int] | None = None  # Of one that is unpacked with others: the group, and its row in that
    effects: "tuple[Sox, ...]" = ()  # Changes of speed, rate or volume. The span is one of their result.
    span: Span | None = None
    seconds: float = math.nan  # As its list states them
    fields: Mapping[str, Any] | None = None  # At least those of `Reading.named_fields` that it has
    problem: str = ""  # Why it cannot be read
    details: tuple[object, object] = (None, -1)  # Its span and offset, which a resume journal checks
    origin: tuple[InputFile, ...] = ()  # The shard that was read to list it, and the manifest that led there, if any


Layout = Callable[[str, Reading], Iterator[Utterance]]  # Damage after which nothing can be trusted raises DataError.
GroupReader = Callable[[int], list[Any]]  # The `contents` of each row of a group again. Threads may share it.


class UtteranceSource(Source):
    """The utterances that `find` gives for some manifests or shards. A listing goes on from one into the next."""

    def __init__(
        self,
        name: str,
        reading: Reading,
        files: list[str],
        find: Callable[[list[str], Reading], Generator[Utterance, None, None]],
    ) -> None:
        super().__init__(name, reading)
        self._files, self._find, self._lister = files, find, Lister(reading)
        self._utterances = find(files, reading)
        self.resources.callback(self._close)
        self._next: Utterance | FeatpipeError | None = None  # What ended the last listing, and so comes first next time

    def take(self, count: int, nbytes: int) -> Listing | None:
        first, self._next = self._next, None
        if isinstance(first, FeatpipeError):
            raise first
        taken: list[Utterance] = []
        try:
            for utterance in itertools.chain([first] if first else [], self._utterances):
                if taken and (utterance.contents is None) != (taken[0].contents is None):
                    self._next = utterance  # Native code reads either files or memory in one call.
                    break
                taken.append(utterance)
                nbytes -= len(utterance.contents or b"")
                if len(taken) == count or nbytes <= 0:
                    break
        except FeatpipeError as error:
            if not taken:
                raise
            self._next = error
        if self.reading.finished:
            self.reading.finished.note(taken, self.reading.named_fields)
        return self._lister.listing(taken) if taken else None

    def estimate(self) -> Estimate:
        """From the first few utterances of the first file, which stands for them all."""
        name = self._files[0]
        if not (is_url(name) or is_file(name)):
            return Estimate()
        sample, room = [], limits.SPOOL_MEMORY_BYTES
        with contextlib.closing(self._find([name], self.reading._replace(threads=1))) as utterances:
            for utterance in itertools.islice(utterances, SAMPLE):
                sample += [] if utterance.problem else [utterance]
                if (room := room - len(utterance.contents or b"")) <= 0:
                    break
        sizes = file_stamps([utterance.location for utterance in sample])[:, 0].clip(0).tolist()
        known = [(x.where, x.length) if x.container else (x.location, n) for x, n in zip(sample, sizes, strict=True)]
        count = max(len(sample), _count(InputFile(name), sample)) * len(self._files)
        estimate = Estimate.from_sample(count, known)
        if seconds := [utterance.seconds for utterance in sample if utterance.span and utterance.seconds > 0]:
            return estimate._replace(hours=count * sum(seconds) / len(seconds) / 3600)
        return estimate

    def _close(self) -> None:
        with contextlib.suppress(ValueError):  # If the job has failed, another thread may still be reading.
            self._utterances.close()


class Lister:
    """Makes listings of utterances, and reads those that native code declines.

    `open_location` reads a whole file. By default it takes URLs too, and never runs a command.
    """

    def __init__(self, reading: Reading, open_location: Callable[[str], Rows] | None = None) -> None:
        self._reading, self._open_location = reading, open_location or listed_opener(reading)
        self._latest: tuple[object, SharedRecording] | None = None

    def listing(self, utterances: Sequence[Utterance]) -> Listing:
        """Either all of them have their contents, or none has."""

        def column(name: str) -> list[Any]:
            return list(map(operator.attrgetter(name), utterances))

        files = ["" if utterance.problem or utterance.effects else utterance.location for utterance in utterances]
        listing = Listing(
            keys=column("key"),
            files=files,
            offsets=np.array(column("offset"), np.int64),
            lengths=np.array(column("length"), np.int64),
            contents=None if utterances[0].contents is None else column("contents"),
            entries=list(zip(utterances, itertools.repeat(None))),
            make_entry=self._entry,
            locations=column("location"),
            details=column("details"),
            seconds=np.array(column("seconds")),
            containers=set(filter(None, column("container"))),
        )
        if any(spans := column("span")):
            numbers = itertools.chain.from_iterable([span or _WHOLE_FILE for span in spans])
            listing.segments = np.fromiter(numbers, np.float64, 4 * len(spans)).reshape(-1, 4)
            if listing.segments[:, 0].any():
                listing.entries = [(x, self._shared_recording(x) if x.span else None) for x in utterances]
        if any(effects := column("effects")):
            listing.effects = effects
        if any(groups := column("group")):
            listing.groups = np.array([group or (-1, -1) for group in groups], np.int64)
        if not (self._reading.fields or self._reading.named_fields):
            return listing
        rows = [fields or {} for fields in column("fields")]
        return add_fields(listing, self._reading, lambda name: [row.get(name) for row in rows], itertools.chain(*rows))

    def _shared_recording(self, utterance: Utterance) -> SharedRecording | None:
        """Neighbouring spans of a recording that is decoded from its start share one decoding."""
        if is_seekable(utterance.location) and not is_url(utterance.location):
            return None
        identity = utterance.location, utterance.offset, utterance.effects
        if not self._latest or self._latest[0] != identity:
            self._latest = identity, self._recording(utterance)
        return self._latest[1]

    def _recording(self, utterance: Utterance) -> SharedRecording:
        name = utterance.key if utterance.container else shown(utterance.location)
        return SharedRecording(Entry(name, utterance.where, functools.partial(self._open_whole, utterance)))

    def _entry(self, utterance: Utterance, recording: SharedRecording | None) -> Entry:
        key, where = utterance.key, utterance.where
        if utterance.problem:
            return Entry(key, where, DataError(utterance.problem, where=where, key=key))
        return Entry(key, where, functools.partial(self._open, utterance, recording), utterance.location)

    def _open(self, utterance: Utterance, recording: SharedRecording | None) -> Rows:
        if not utterance.span:
            return self._open_whole(utterance)
        segment = Segment(utterance.key, shown(utterance.location), *utterance.span)
        return cut(recording or self._recording(utterance), segment, SegmentRules(min_segment_length=0), True)

    def _open_whole(self, utterance: Utterance) -> Rows:
        if not utterance.effects:
            return self._open_stored(utterance)
        from featpipe.io.recipes.audio import with_effects

        return with_effects(self._open_stored(utterance), utterance.effects)

    def _open_stored(self, utterance: Utterance) -> Rows:
        store: Store
        if utterance.contents is not None:
            store = Held(utterance.contents)
        elif utterance.offset >= 0:
            with open_input(f"{utterance.location}:{utterance.offset}", allow_commands=False) as container:
                store = container.take(utterance.length)
        else:
            return self._open_location(utterance.location)
        return _audio(store, utterance.where, self._reading)


def one_recording(url: str, reading: Reading) -> Iterator[Utterance]:
    """The layout of a recording on a server."""
    yield Utterance(key_of(shown(url)), shown(url), url)


def one_ahead(layout: Layout, urls: list[str], reading: Reading) -> Iterator[Utterance]:
    """While one file is read from its server, a thread begins the next. That one's error still comes in its turn."""
    from concurrent.futures import ThreadPoolExecutor

    def begun(url: str) -> Iterator[Utterance]:
        utterances = layout(url, reading)
        return itertools.chain(list(itertools.islice(utterances, 1)), utterances)

    pool, current = ThreadPoolExecutor(1, "featpipe"), begun(urls[0])
    try:
        for url in urls[1:]:
            following = pool.submit(begun, url)
            yield from current
            current = following.result()
        yield from current
    finally:
        pool.shutdown(wait=False)


def listed_opener(reading: Reading) -> Callable[[str], Rows]:
    """Reads a file or a URL that something other than an scp names."""
    return functools.partial(_open_listed, Opener("audio", allow_commands=False, raw=reading.raw), reading)


def _open_listed(opener: Opener, reading: Reading, location: str) -> Rows:
    if is_url(location):
        remote = InputFile(location)
        check_held_size(remote.size, remote.shown)
        with remote.open(read_ahead=False) as file:
            return _audio(Held(file.read()), remote.shown, reading)
    if location.endswith("|"):
        raise DataError(f"'{location}' is a command, and only an scp may run one")
    return opener(os.path.join(os.curdir, location) if location == "-" or location[0] == "|" else location)


def check_held_size(nbytes: int, name: str) -> None:
    """Refuses a recording that is too large to hold in memory whole, as one that is packed or on a server must be."""
    if nbytes > (limit := limits.MAX_ROW_GROUP_BYTES):
        raise DataError(f"{name} has {nbytes} bytes, past the limit of {limit}; make it a file of its own on a disk")


def _audio(store: Store, name: str, reading: Reading) -> Rows:
    return reader_of("audio", in_archive=False, raw=reading.raw)(StoreInput(store, name))


def _count(file: InputFile, sample: Sequence[Utterance]) -> int:
    """Roughly how many utterances a shard, a list of shards or a manifest has."""
    shard = sample[0].container if sample else None
    if not shard or not sample[0].where.startswith(shard.shown):
        return _count_lines(file)
    in_shard = len(sample) * shard.size // max(1, sum(utterance.length for utterance in sample))
    return in_shard if shard.name == file.name else in_shard * _count_lines(file)


def _count_lines(file: InputFile) -> int:
    import zlib

    with contextlib.suppress(zlib.error), file.open_packed() as opened:
        start = opened.read(_SAMPLED_BYTES)
        text = zlib.decompressobj(31).decompress(start, 64 * len(start)) if file.is_gzipped else start
        return max(1, text.count(b"\n") * file.size // max(1, len(start)))
    return 0
