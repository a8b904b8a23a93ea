"""Cutting segments out of recordings, by the rules of Kaldi's extract-segments."""

import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np

from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io.files.lines import read_lines, words
from featpipe.io.formats.segments import TO_THE_END, BadSegment, Segment, parse_segment
from featpipe.io.rows import PartRows, Rows
from featpipe.io.tables.reader import Entry


class SegmentRules(Options):
    min_segment_length: float = option(0.1, "Skip segments shorter than this, in seconds.", low=0, high=1e9)
    max_overshoot: float = option(0.5, "Trim a segment that ends up to this many seconds late.", low=0, high=1e9)


def segment_entries(
    rxfilename: str,
    find: Callable[[str], Entry | None],
    rules: SegmentRules | None = None,
    *,
    any_channels: bool = False,
    allow_commands: bool = True,
) -> Iterator[Entry]:
    """An entry for each line of a segments file, from the recordings that `find` gives by key.

    Consecutive segments of a recording share one read of it. Opening a line that is rejected raises BadSegment.
    With `any_channels`, a line that names no channel gives them all.
    """
    rules = rules or SegmentRules()
    recording: Recording | None = None
    for number, line in read_lines(rxfilename, allow_commands=allow_commands):
        fields = words(line, 2)
        if fields[1:] and (recording is None or recording.key != fields[1]):
            recording = Recording(entry) if (entry := find(fields[1])) else None
        yield segment_entry(f"{rxfilename} line {number}", line, recording, rules, any_channels)


def segment_entry(
    where: str, line: str, recording: "Recording | None", rules: SegmentRules, any_channels: bool
) -> Entry:
    """For one line, and the recording that it names, if there is one."""
    key = words(line, 1)[0]
    try:
        segment = parse_segment(line)
        if recording is None:
            raise BadSegment(f"there is no recording {segment.recording}")
    except BadSegment as error:
        return Entry(key, where, BadSegment(f"{where}, {key}: {error}"))
    return Entry(key, where, functools.partial(cut, recording, segment, rules, any_channels))


class Recording:
    """Read when its first segment is, by whichever thread that is, and let go with its last."""

    def __init__(self, entry: Entry) -> None:
        self.key, self._entry = entry.key, entry
        self._outcome: Rows | str | None = None
        self._lock = threading.Lock()

    def rows(self) -> Rows:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._entry.open()
                except DataError as error:
                    self._outcome = str(error)
        if isinstance(self._outcome, str):
            raise DataError(self._outcome)
        return self._outcome


def cut(recording: Recording, segment: Segment, rules: SegmentRules, any_channels: bool) -> Rows:
    whole = recording.rows()
    length, channels = whole.shape
    duration = np.float32(length) / np.float32(whole.rate)  # Kaldi's precision, so that each cut falls on its sample
    seconds, latest = float(duration), float(duration + np.float32(rules.max_overshoot))
    if segment.start > seconds or segment.end > latest:
        raise BadSegment(f"it runs from {segment.start:g} to {segment.end:g} s, and {recording.key} lasts {seconds:g}")
    end = seconds if segment.end == TO_THE_END else min(segment.end, seconds)
    if end - segment.start < (least := float(np.float32(rules.min_segment_length))):
        raise BadSegment(f"it lasts only {end - segment.start:g} s, and --min-segment-length is {least:g}")
    if segment.channel >= channels:
        raise BadSegment(f"it names channel {segment.channel}, and the last of {recording.key} is {channels - 1}")
    if segment.channel < 0 and channels > 1 and not any_channels:
        raise DataError(f"{recording.key} has {channels} channels; name one, counting from 0, as the fifth field")
    first, last = (min(int(time * whole.rate + 0.5), length) for time in (segment.start, end))
    columns = slice(segment.channel, segment.channel + 1) if segment.channel >= 0 and channels > 1 else None
    return PartRows(whole, first, last - first, columns)


def is_seekable(location: str) -> bool:
    """Whether a segment is read without the rest of its recording, so that segments need not share a `Recording`."""
    return location.endswith((".wav", ".flac"))
