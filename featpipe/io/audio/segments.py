"""Cutting a part out of a recording: a segment by the rules of Kaldi's extract-segments, or a manifest's span."""

import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np

from featpipe import native
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io.audio.recording import Recording
from featpipe.io.files.lines import read_lines, words
from featpipe.io.formats.segments import KALDI_SEGMENT, SPAN_SAMPLES, TO_THE_END, BadSegment, Segment, parse_segment
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry

# loader.c has these three too.
_WHOLE_SECONDS, _WHOLE_LOSSY_SECONDS = 0.05, 0.15  # A span whose length is so near the file's is the whole file.
_SPAN_OVERSHOOT_SECONDS = 0.5


class SegmentRules(Options):
    min_segment_length: float = option(0.1, "Skip segments shorter than this, in seconds.", low=0, high=1e9)
    max_overshoot: float = option(0.5, "Trim a segment that ends up to this many seconds late.", low=0, high=1e9)


def segment_entries(
    rxfilename: str, find: Callable[[str], Entry | None], rules: SegmentRules, *, allow_commands: bool
) -> Iterator[Entry]:
    """An entry for each line of a segments file, from the recordings that `find` gives by key.

    Consecutive segments of a recording share one read of it. Opening a line that is rejected raises BadSegment.
    """
    recording: SharedRecording | None = None
    for number, line in read_lines(rxfilename, allow_commands=allow_commands):
        fields = words(line, 2)
        if fields[1:] and (recording is None or recording.key != fields[1]):
            recording = SharedRecording(entry) if (entry := find(fields[1])) else None
        yield segment_entry(f"{rxfilename} line {number}", line, recording, rules, any_channels=False)


def segment_entry(
    where: str, line: str, recording: "SharedRecording | None", rules: SegmentRules, any_channels: bool
) -> Entry:
    """For one line, and the recording that it names, if there is one.

    With `any_channels`, a line that names no channel gives them all.
    """
    key = words(line, 1)[0]
    try:
        segment = parse_segment(line)
        if recording is None:
            raise BadSegment(f"there is no recording {segment.recording}")
    except BadSegment as error:
        return Entry(key, where, error.located(where, key))
    return Entry(key, where, functools.partial(cut, recording, segment, rules, any_channels))


class SharedRecording:
    """Read when its first segment is, by whichever thread that is, and let go with its last."""

    def __init__(self, entry: Entry) -> None:
        self.key, self._entry = entry.key, entry
        self._outcome: Rows | DataError | None = None
        self._lock = threading.Lock()

    def rows(self) -> Rows:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._entry.open()
                except DataError as error:
                    self._outcome = error.located()  # A copy has no traceback, which would hold the file open.
        if isinstance(self._outcome, DataError):
            raise type(self._outcome)(self._outcome.cause)
        return self._outcome


def cut(recording: SharedRecording, segment: Segment, rules: SegmentRules, any_channels: bool) -> Rows:
    whole, name = Recording.of(recording.rows()), recording.key
    is_span, channels = segment.kind != KALDI_SEGMENT, whole.shape[1]
    first, last = _span_bounds(whole, name, segment) if is_span else _segment_bounds(whole, name, segment, rules)
    if segment.channel >= channels:
        raise BadSegment(f"it names channel {segment.channel}, and the last of {name} is {channels - 1}")
    if segment.channel < 0 and channels > 1 and not any_channels:
        raise DataError(f"{name} has {channels} channels; name one, counting from 0, as the fifth field")
    columns = slice(segment.channel, segment.channel + 1) if segment.channel >= 0 and channels > 1 else None
    return whole.part(first, last - first, columns)


def _segment_bounds(whole: Recording, name: str, segment: Segment, rules: SegmentRules) -> tuple[int, int]:
    length = whole.shape[0]
    duration = np.float32(length) / np.float32(whole.rate)  # Kaldi's precision, so that each cut falls on its sample
    seconds, latest = float(duration), float(duration + np.float32(rules.max_overshoot))
    if segment.start > seconds or segment.end > latest:
        cause = f"it runs from {segment.start:g} to {segment.end:g} s, and {name} lasts {seconds:g}"
        raise BadSegment(f"{cause}; {whole.flaw}" if whole.flaw else cause)
    end = seconds if segment.end == TO_THE_END else min(segment.end, seconds)
    if end - segment.start < (least := float(np.float32(rules.min_segment_length))):
        raise BadSegment(f"it lasts only {end - segment.start:g} s, and --min-segment-length is {least:g}")
    return min(int(segment.start * whole.rate + 0.5), length), min(int(end * whole.rate + 0.5), length)


def _span_bounds(whole: Recording, name: str, span: Segment) -> tuple[int, int]:
    """A span as long as the file may start anywhere, since a clip often keeps the times that it had in its source."""
    length, rate = whole.shape[0], whole.rate
    unit = 1 if span.kind == SPAN_SAMPLES else rate
    start, end = span.start * unit, length if span.end == TO_THE_END else span.end * unit
    slack = (_WHOLE_LOSSY_SECONDS if whole.is_lossy else _WHOLE_SECONDS) * rate + 0.5
    if span.end != TO_THE_END and abs(end - start - length) <= slack:
        return 0, length
    # If the file has a flaw, that is the likely cause of a late end, and is what the user will be told.
    ends_in_time = end <= length + _SPAN_OVERSHOOT_SECONDS * rate + 0.5 or whole.flaw
    if not (0 <= start <= end and (start < length or not start) and ends_in_time):
        cause = f"its span runs from {start / rate:g} to {end / rate:g} s, and {name} lasts {length / rate:g}"
        raise BadSegment(f"{cause}; {whole.flaw or '--spans=false takes whole files'}")
    return int(start + 0.5), int(min(end + 0.5, length))


def is_cut_by(span_seconds: float, seconds: float, location: str) -> bool:
    """Whether a span leaves out a part of a recording of these `seconds`. Only its name tells whether that is lossy."""
    is_lossless = location.lower().endswith((".wav", ".flac", ".sph"))
    return seconds - span_seconds > (_WHOLE_SECONDS if is_lossless else _WHOLE_LOSSY_SECONDS) + 1e-4


def is_seekable(location: str) -> bool:
    """Whether a segment is read without the rest of its recording, so that segments need not share one read of it."""
    return location.endswith(".wav") or (location.endswith(".flac") and native.load() is not None)
