"""The segments that a Kaldi segments file cuts from the recordings of another source."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io.audio.segments import Recording, SegmentRules, is_seekable, segment_entry
from featpipe.io.corpora.kaldi import table_estimate, table_fingerprint
from featpipe.io.corpora.records import open_listed
from featpipe.io.corpora.source import SAMPLE, Estimate, Listing, Reading, Source, count_lines
from featpipe.io.files.input import open_input
from featpipe.io.files.key_map import KeyMap
from featpipe.io.files.lines import Lines, read_lines, words
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.segments import TO_THE_END, BadSegment, parse_segment
from featpipe.io.formats.values import Opener
from featpipe.io.places import Places
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry

# Lines of ASCII with plain times, all without a channel or all with one. A block of them is split in one call.
_USUAL = r"[!-~]++[ \t]++[!-~]++(?:[ \t]++[0-9]{1,9}+(?:\.[0-9]{0,30}+)?+){2}"
_USUAL_BLOCKS = {4: re.compile(rf"(?:{_USUAL}\n)*+"), 5: re.compile(rf"(?:{_USUAL}[ \t]++[0-9]{{1,4}}+\n)*+")}


class Segments(Source):
    """`recordings` is an rspecifier or a source of whole files. With `any_channels`, a line need not name a channel."""

    def __init__(self, rxfilename: str, reading: Reading, recordings: str | Source, *, any_channels: bool) -> None:
        super().__init__(rxfilename, reading)
        self._recordings, self._any_channels, self._rules = recordings, any_channels, SegmentRules()
        self._find: Callable[[str], Entry | None]
        if isinstance(recordings, str):
            table = RandomAccess(recordings, "audio", allow_commands=reading.allow_commands, raw=reading.raw)
            self._find = self.resources.enter_context(table).entry
        else:
            self._find = _WholeFiles(self.resources.enter_context(recordings)).entry
        self._lines = Lines(self.resources.enter_context(open_input(rxfilename, allow_commands=reading.allow_commands)))
        self._latest: tuple[str | None, Recording | Entry | None, str] = None, None, ""
        self._is_piped = isinstance(recordings, str) and not is_file(table.spec.name)

    def take(self, count: int, nbytes: int) -> Listing | None:
        numbers, lines = self._lines.take(count)
        if not lines:
            return None
        keys, names, times = _columns(lines)
        recordings: list[Recording | Entry | None] = []
        locations: list[str] = []
        for name, run in itertools.groupby(names):
            if name != self._latest[0]:
                if nbytes <= 0 and recordings:
                    self._lines.give_back(len(lines) - (end := len(recordings)))
                    numbers, lines, keys, times = numbers[:end], lines[:end], keys[:end], times[:end]
                    break
                entry = self._find(name) if name else None
                self._latest = name, *_recording(entry)
                nbytes -= entry.nbytes if entry and self._is_piped else 0  # What a pipe gave is in memory.
            recordings += [self._latest[1]] * (length := len(list(run)))
            locations += [self._latest[2]] * length
        places = Places.of(locations)
        places.segments = times
        for row in np.flatnonzero((times[:, 1] <= times[:, 0]) & (times[:, 1] != TO_THE_END)).tolist():
            places.files[row] = ""
        entries = list(zip(numbers, lines, recordings, strict=True))
        return Listing(keys, places, entries, self._entry, locations, details=lines)

    def estimate(self) -> Estimate:
        whole = self._recordings
        recordings = table_estimate(whole, self.reading) if isinstance(whole, str) else whole.estimate()
        if not is_file(self.name):
            return recordings._replace(utterances=0)
        count, times = (
            count_lines(self.name),
            _columns([x for _, x in itertools.islice(read_lines(self.name), SAMPLE)])[2],
        )
        seconds = (times[:, 1] - times[:, 0])[times[:, 1] > times[:, 0]]
        hours = float(count * seconds.mean() / 3600) if len(seconds) else recordings.hours
        return recordings._replace(utterances=count, hours=hours)

    def fingerprint(self) -> object:
        whole = self._recordings
        return table_fingerprint(whole) if isinstance(whole, str) else whole.fingerprint()

    def _entry(self, number: int, line: str, recording: Recording | Entry | None) -> Entry:
        recording = Recording(recording) if isinstance(recording, Entry) else recording
        return segment_entry(f"{self.name} line {number}", line, recording, self._rules, self._any_channels)


def _recording(entry: Entry | None) -> tuple[Recording | Entry | None, str]:
    """What its segments are cut from, and its location."""
    if entry is None:
        return None, ""
    location = entry.location or ""
    return entry if is_seekable(location) else Recording(entry), location


def _columns(lines: list[str]) -> tuple[list[str], list[str], NDArray[np.float64]]:
    """The keys, the recordings, and each start, end and channel. A line that is rejected gets an empty span."""
    text, times = "\n".join([*lines, ""]), np.tile([0.0, 0.0, -1.0], (len(lines), 1))
    for width, block in _USUAL_BLOCKS.items():
        if block.fullmatch(text):
            fields = text.split()
            for column in range(2, width):
                times[:, column - 2] = np.fromiter(map(float, fields[column::width]), np.float64, len(lines))
            return fields[::width], fields[1::width], times
    for row, line in enumerate(lines):
        with contextlib.suppress(BadSegment):
            times[row] = parse_segment(line)[2:]
    starts = [[*words(line, 2), ""] for line in lines]
    return [start[0] for start in starts], [start[1] for start in starts], times


class _WholeFiles:
    """The recordings of a folder or a manifest, by key."""

    def __init__(self, source: Source) -> None:
        opener = Opener("audio", allow_commands=False, raw=source.reading.raw)
        self._open = opener if source.name == "-" else functools.partial(open_listed, opener)
        self._known = KeyMap[tuple[str, str, DataError | None]](source.reading.threads)  # Where, the file, its damage
        while listing := source.take(1 << 14, 1):
            places = listing.places
            if places.contents is not None or places.segments is not None or places.offsets.max() >= 0:
                raise OptionError(f"--segments cuts whole files, and {source.name} holds other utterances")
            for entry in map(listing.entry, range(len(listing))):
                if not self._known.add(key := entry.key, (entry.where, entry.location or "", entry.damage)):
                    earlier = self._known[key][0]
                    raise DataError(f"{earlier} and {entry.where} share the key {key}, so segments cannot name one")

    def entry(self, key: str) -> Entry | None:
        if not (known := self._known.get(key)):
            return None
        where, file, damage = known
        return Entry(key, where, damage or functools.partial(self._open, file), file)
