"""One line of a Kaldi segments file: a key, a recording, a start and an end in seconds, and perhaps a channel."""

import re
from typing import NamedTuple

from featpipe.errors import DataError
from featpipe.io.files.lines import words

TO_THE_END = -1.0
# The kinds of segment, whose rules differ: a line of a segments file, and a manifest's span in either unit
KALDI_SEGMENT, SPAN_SECONDS, SPAN_SAMPLES = range(3)
_TIME = re.compile(r"[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_USUAL = re.compile(r"(\S+) (\S+) (\d{1,9}(?:\.\d*)?) (\d{1,9}(?:\.\d*)?)", re.ASCII)
_CHANNEL = re.compile(r"\+?\d{1,9}", re.ASCII)


class BadSegment(DataError):
    """A line that is rejected, which is no reason to give up the others."""


class Segment(NamedTuple):
    key: str
    recording: str
    start: float
    end: float  # Or TO_THE_END
    channel: int  # -1 if none is named
    kind: int = KALDI_SEGMENT


def parse_segment(line: str) -> Segment:
    if (usual := _USUAL.fullmatch(line)) and (start := float(usual[3])) < (end := float(usual[4])):
        return Segment(usual[1], usual[2], start, end, -1)
    fields = words(line)
    if len(fields) not in (4, 5):
        raise BadSegment(f"expected a key, a recording, a start, an end and perhaps a channel, not {len(fields)} words")
    key, recording, *times = fields[:4]
    for time in times:
        if not _TIME.fullmatch(time):
            raise BadSegment(f"{time!r:.40} is not a time in seconds, such as 12.5")
    start, end = map(float, times)
    if start < 0 or (end <= start and end != TO_THE_END):
        raise BadSegment(f"from {start:g} to {end:g} s is no span of time; an end of -1 means the recording's end")
    if fields[4:] and not _CHANNEL.fullmatch(fields[4]):
        raise BadSegment(f"{fields[4]!r:.40} is not a channel, which is a number from 0")
    return Segment(key, recording, start, end, int(fields[4]) if fields[4:] else -1)
