"""The segments that a Kaldi segments file cuts from the recordings of another source."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError, shown
from featpipe.io import limits
from featpipe.io.audio.segments import SegmentRules, SharedRecording, is_seekable, segment_entry
from featpipe.io.corpora.kaldi import SeenArchives, table_estimate, table_fingerprint
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import SAMPLE, Estimate, Source, check_line_count, count_lines
from featpipe.io.corpora.utterances import listed_opener
from featpipe.io.files.input import open_input
from featpipe.io.files.lines import Lines, read_lines, words
from featpipe.io.files.opener import InputFile, is_url
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.segments import KALDI_SEGMENT, TO_THE_END, BadSegment, parse_segment
from featpipe.io.formats.values import Opener
from featpipe.io.listing import Listing
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry

# Lines of ASCII with plain times, all without a channel or all with one. A block of them is split in one call.
_USUAL = r"[!-~]++[ \t]++[!-~]++(?:[ \t]++[0-9]{1,9}+(?:\.[0-9]{0,30}+)?+){2}"
_USUAL_BLOCKS = {4: re.compile(rf"(?:{_USUAL}\n)*+"), 5: re.compile(rf"(?:{_USUAL}[ \t]++[0-9]{{1,4}}+\n)*+")}


class SegmentsSource(Source):
    """`recordings` is an rspecifier or a source of whole files."""

    def __init__(self, rxfilename: str, reading: Reading, recordings: str | Source) -> None:
        super().__init__(rxfilename, reading)
        check_line_count(rxfilename)
        self._recordings, self._rules = recordings, SegmentRules()
        self._find: Callable[[str], Entry | None]
        if isinstance(recordings, str):
            table = RandomAccess(recordings, "audio", allow_commands=reading.allow_commands, raw=reading.raw)
            self._find = self.resources.enter_context(table).entry
        else:
            self._find = _WholeFiles(self.resources.enter_context(recordings)).entry
        self._input = self.resources.enter_context(open_input(rxfilename, allow_commands=reading.allow_commands))
        self._lines = Lines(self._input)
        self._file = InputFile(rxfilename) if is_file(rxfilename) else None
        self._latest: tuple[str | None, SharedRecording | Entry | None, str] = None, None, ""
        self._is_piped = isinstance(recordings, str) and not is_file(table.spec.name)
        self._allows_commands = isinstance(recordings, str) and table.spec.kind == "scp" and reading.allow_commands
        self._archives = SeenArchives()
        self._tables = [InputFile(table.spec.name)] if isinstance(recordings, str) and not self._is_piped else []

    def take(self, count: int, nbytes: int) -> Listing | None:
        numbers, lines = self._lines.take(count)
        if self._file:
            self._file.check_unchanged(self._input.fd)
        if not lines:
            return None
        keys, names, times = _columns(lines)
        recordings: list[SharedRecording | Entry | None] = []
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
        listing = Listing.of(locations, keys, segments=times, details=lines)
        listing.allows_commands = self._allows_commands
        listing.containers = self._tables and self._tables + self._archives.of(listing)
        listing.entries, listing.make_entry = list(zip(numbers, lines, recordings, strict=True)), self._entry
        listing.seconds = np.where(times[:, 1] > times[:, 0], times[:, 1] - times[:, 0], np.nan)
        for row in np.flatnonzero((times[:, 1] <= times[:, 0]) & (times[:, 1] != TO_THE_END)).tolist():
            listing.files[row] = ""
        return listing

    def estimate(self) -> Estimate:
        whole = self._recordings
        recordings = table_estimate(whole, self.reading) if isinstance(whole, str) else whole.estimate()
        if not is_file(self.name):
            return recordings._replace(utterances=0)
        count = count_lines(self.name)
        _, _, times = _columns([line for _, line in itertools.islice(read_lines(self.name), SAMPLE)])
        seconds = (times[:, 1] - times[:, 0])[times[:, 1] > times[:, 0]]
        hours = float(count * seconds.mean() / 3600) if len(seconds) else recordings.hours
        return recordings._replace(utterances=count, hours=hours)

    def fingerprint(self) -> object:
        whole = self._recordings
        return table_fingerprint(whole) if isinstance(whole, str) else whole.fingerprint()

    def _entry(self, number: int, line: str, recording: SharedRecording | Entry | None) -> Entry:
        recording = SharedRecording(recording) if isinstance(recording, Entry) else recording
        return segment_entry(f"{self.name} line {number}", line, recording, self._rules, self.reading.any_channels)


def _recording(entry: Entry | None) -> tuple[SharedRecording | Entry | None, str]:
    """What its segments are cut from, and its location."""
    if entry is None:
        return None, ""
    location = entry.location or ""
    return entry if is_seekable(location) and not is_url(location) else SharedRecording(entry), location


def _columns(lines: list[str]) -> tuple[list[str], list[str], NDArray[np.float64]]:
    """The keys, the recordings, and the column `segments` of a listing. A rejected line gets an empty span."""
    text, times = "\n".join([*lines, ""]), np.tile([0.0, 0.0, -1.0, KALDI_SEGMENT], (len(lines), 1))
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
        self._open = opener if source.name == "-" else listed_opener(source.reading)
        self._known: dict[str, tuple[str, str, DataError | None]] = {}  # Where it is listed, its file, its damage
        while listing := source.take(1 << 14, 1):
            if listing.contents is not None or listing.offsets.max() >= 0 or listing.effects:
                raise OptionError(f"--segments cuts whole files, and {shown(source.name)} holds other utterances")
            if listing.segments is not None and (listing.segments[:, [0, 2]] != (0, -1)).any():
                raise OptionError(
                    f"--segments cuts whole files, and {shown(source.name)} names spans; give --spans=false"
                )
            for entry in map(listing.entry, range(len(listing))):
                if earlier := self._known.get(key := entry.key):
                    raise DataError(f"{earlier[0]} and {entry.where} share the key {key}, so segments cannot name one")
                self._known[key] = entry.where, entry.location or "", entry.damage
            limits.check_key_count(len(self._known), shown(source.name))

    def entry(self, key: str) -> Entry | None:
        if not (known := self._known.get(key)):
            return None
        where, file, damage = known
        return Entry(key, where, damage or functools.partial(self._open, file), file)
