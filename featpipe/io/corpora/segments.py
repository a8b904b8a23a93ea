"""The segments that a Kaldi segments file cuts from the recordings of another source."""

import itertools
import re
from collections.abc import Callable

import numpy as np

from featpipe.errors import OptionError
from featpipe.io.audio.segments import Recording, SegmentRules, segment_entry
from featpipe.io.corpora.kaldi import table_estimate, table_fingerprint
from featpipe.io.corpora.source import SAMPLE, Estimate, Listing, Reading, Source, count_lines
from featpipe.io.files.input import open_input
from featpipe.io.files.lines import Lines, read_lines
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.segments import TO_THE_END
from featpipe.io.places import Places
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import Entry

# A key, a recording and, if the rest is written in the usual way, a start, an end and a channel.
_WORD, _GAP, _TIME = r"([^ \t\f\v\n]+)", r"[ \t\f\v]+", r"(-1|[0-9]{1,9}(?:\.[0-9]{0,30})?)"
_LINE = re.compile(rf"{_WORD}(?:{_GAP}{_WORD})?(?:{_GAP}{_TIME}{_GAP}{_TIME}(?:{_GAP}([0-9]{{1,4}}))?$)?.*", re.M)
_SEEKABLE = (".wav", ".flac")  # A segment of these is read without the rest, so segments need not share a read.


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
            self._find = _by_key(self.resources.enter_context(recordings)).get
        self._lines = Lines(self.resources.enter_context(open_input(rxfilename, allow_commands=reading.allow_commands)))
        self._latest: tuple[str | None, Recording | Entry | None, str] = None, None, ""

    def take(self, count: int, nbytes: int) -> Listing | None:
        numbers, lines = self._lines.take(count)
        if not lines:
            return None
        keys, names, *fields = zip(*_LINE.findall("\n".join(lines)), strict=True)
        recordings: list[Recording | Entry | None] = []
        locations: list[str] = []
        for name, run in itertools.groupby(names):
            if name != self._latest[0]:
                self._latest = name, *self._recording(name)
            recordings += [self._latest[1]] * (length := len(list(run)))
            locations += [self._latest[2]] * length
        places = Places.of(locations)
        places.segments = np.array([[float(field or -1) for field in column] for column in fields]).T.copy()
        start, end = places.segments.T[:2]
        for row in np.flatnonzero((start < 0) | ((end <= start) & (end != TO_THE_END))).tolist():
            places.files[row] = ""
        entries = list(zip(numbers, lines, recordings, strict=True))
        return Listing(list(keys), places, entries, self._entry, locations, details=lines)

    def estimate(self) -> Estimate:
        whole = self._recordings
        recordings = table_estimate(whole, self.reading) if isinstance(whole, str) else whole.estimate()
        if not is_file(self.name):
            return recordings._replace(utterances=0)
        count, first = count_lines(self.name), itertools.islice(read_lines(self.name), SAMPLE)
        times = [match for _, line in first if (match := _LINE.match(line)) and match[4] not in (None, "-1")]
        seconds = [float(match[4]) - float(match[3]) for match in times]
        hours = count * sum(seconds) / len(seconds) / 3600 if seconds else recordings.hours
        return recordings._replace(utterances=count, hours=hours)

    def fingerprint(self) -> object:
        whole = self._recordings
        return table_fingerprint(whole) if isinstance(whole, str) else whole.fingerprint()

    def _recording(self, name: str) -> tuple[Recording | Entry | None, str]:
        """What its segments are cut from, and its location."""
        entry = self._find(name) if name else None
        if entry is None:
            return None, ""
        location = entry.location or ""
        return entry if location.endswith(_SEEKABLE) else Recording(entry), location

    def _entry(self, number: int, line: str, recording: Recording | Entry | None) -> Entry:
        recording = Recording(recording) if isinstance(recording, Entry) else recording
        return segment_entry(f"{self.name} line {number}", line, recording, self._rules, self._any_channels)


def _by_key(source: Source) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    while listing := source.take(1 << 16, 1):
        places = listing.places
        if places.contents is not None or places.segments is not None or places.offsets.max() >= 0:
            raise OptionError(f"--segments cuts whole files, and {source.name} holds other utterances")
        entries |= {key: listing.entry(row) for row, key in enumerate(listing.keys)}
    return entries
