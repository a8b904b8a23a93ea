"""Cutting segments out of features."""

import math

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import ABSENT, TABLE_JOB, Lookup, Unusable, as_floats, floats
from featpipe.common.options import Options, option
from featpipe.io.files.lines import read_lines, words
from featpipe.io.formats.segments import TO_THE_END, BadSegment, Segment, parse_segment
from featpipe.io.rows import PartRows, Rows, piece_rows
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Cutting(Options):
    frame_length: int = option(25, "Length of a frame, in milliseconds.", low=1, high=60_000)
    frame_shift: int = option(10, "Step from one frame to the next, in milliseconds.", low=1, high=60_000)
    snip_edges: bool = option(True, "Leave out the last frames, which reach past the segment's end.")
    min_segment_length: float = option(0.1, "Skip segments no longer than this, in seconds.", low=0, high=1e9)
    max_overshoot: float = option(0.0, "Trim a segment that ends less than this many seconds late.", low=0, high=1e9)


class Cutter:
    """Segments that follow one another in a recording are read and written together."""

    def __init__(self, options: Cutting, feats: Lookup, writer: TableWriter) -> None:
        self._feats, self._writer, self._shift = feats, writer, options.frame_shift
        self._snipped = math.ceil(options.frame_length / self._shift) - 1 if options.snip_edges else 0
        self._too_late = max(1, self._frames(options.max_overshoot))
        self._too_few = self._frames(options.min_segment_length)
        self._recording = ""
        self._rows: Rows = ABSENT
        self._waiting: list[tuple[str, int, int]] = []  # The key, the first row from `_first` on, and the rows
        self._first = self._stop = self._most = 0  # The rows that waiting segments cover, and their limit

    def cut(self, segment: Segment) -> None:
        if segment.recording != self._recording:
            self.flush()
            self._recording = ""  # The rows so far are closed even if the next are not found.
            self._rows, self._recording = self._feats.find(segment.recording), segment.recording
            self._most = piece_rows(self._rows.shape[1])
        first, count = self._span(segment.start, segment.end)
        if not self._first <= first <= self._stop + count or first + count > self._first + self._most:
            self.flush()
        if count > self._most:
            self._writer.write_rows(segment.key, as_floats(PartRows(self._rows, first, count)))
            return
        if not self._waiting:
            self._first = self._stop = first
        self._waiting.append((segment.key, first - self._first, count))
        self._stop = max(self._stop, first + count)

    def flush(self) -> None:
        if self._waiting:
            keys, starts, sizes = zip(*self._waiting, strict=True)
            self._writer.write_batch(keys, floats(self._rows, self._first, self._stop - self._first), sizes, starts)
            self._waiting.clear()

    def _frames(self, seconds: float) -> int:
        return math.floor(seconds * 1000 / self._shift + 0.5)

    def _span(self, start: float, end: float) -> tuple[int, int]:
        """The first row and the number of rows."""
        if end == TO_THE_END:
            raise Unusable("an end of -1 is for audio only; give the time")
        length, first, stop = self._rows.shape[0], self._frames(start), self._frames(end) - self._snipped
        if first >= length:
            raise Unusable(f"it starts at frame {first}, but there are only {length}")
        if stop - length >= self._too_late:
            raise Unusable(f"it ends at frame {stop}, but there are only {length}; see --max-overshoot")
        count = min(stop, length) - first
        if count <= self._too_few:
            raise Unusable(f"it has only {max(count, 0)} frames; see --min-segment-length")
        return first, count


@command("FEATS-RSPECIFIER SEGMENTS FEATS-WSPECIFIER", Cutting, TABLE_JOB, example="scp:feats.scp segments ark:cut.ark")
def extract_feature_segments(call: Call) -> int:
    """Cut segments out of features.

    Each line of SEGMENTS is a new key, the key to cut from, and a start and an end in seconds.
    """
    source, segments, sink = call.args
    with Job(call[JobOptions]) as job:
        writer = job.writer(sink, "matrix")
        cutter = Cutter(call[Cutting], Lookup(job, source), writer)
        for number, line in read_lines(segments, allow_commands=job.options.allow_commands):
            try:
                cutter.cut(parse_segment(line))
            except (BadSegment, Unusable) as reason:
                job.skip(words(line, 1)[0], f"{segments} line {number}: {reason}")
            else:
                job.done()
        cutter.flush()
    return job.status
