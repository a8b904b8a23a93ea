"""Cutting segments out of features."""

import math

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, Lookup, Unusable, as_floats
from featpipe.io.files.lines import read_lines, words
from featpipe.io.formats.segments import TO_THE_END, BadSegment, parse_segment
from featpipe.io.rows import PartRows, Rows
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.options import Options, option


class Cutting(Options):
    frame_length: int = option(25, "Length of a frame, in milliseconds.", low=1, high=60_000)
    frame_shift: int = option(10, "Step from one frame to the next, in milliseconds.", low=1, high=60_000)
    snip_edges: bool = option(True, "Leave out the last frames, which reach past the segment's end.")
    min_segment_length: float = option(0.1, "Skip segments no longer than this, in seconds.", low=0, high=1e9)
    max_overshoot: float = option(0.0, "Trim a segment that ends less than this many seconds late.", low=0, high=1e9)

    def frames(self, seconds: float) -> int:
        return math.floor(seconds * 1000 / self.frame_shift + 0.5)

    def cut(self, feats: Rows, start: float, end: float) -> Rows:
        if end == TO_THE_END:
            raise Unusable("an end of -1 is for audio only; give the time")
        length, first, stop = feats.shape[0], self.frames(start), self.frames(end)
        if self.snip_edges:
            stop -= math.ceil(self.frame_length / self.frame_shift) - 1
        if first >= length:
            raise Unusable(f"it starts at frame {first}, but there are only {length}")
        if stop - length >= max(1, self.frames(self.max_overshoot)):
            raise Unusable(f"it ends at frame {stop}, but there are only {length}; see --max-overshoot")
        count = min(stop, length) - first
        if count <= self.frames(self.min_segment_length):
            raise Unusable(f"it has only {max(count, 0)} frames; see --min-segment-length")
        return as_floats(PartRows(feats, first, count))


@command("FEATS-RSPECIFIER SEGMENTS FEATS-WSPECIFIER", Cutting, TABLE_JOB, example="scp:feats.scp segments ark:cut.ark")
def extract_feature_segments(call: Call) -> int:
    """Cut segments out of features.

    Each line of SEGMENTS is a new key, the key to cut from, and a start and an end in seconds.
    """
    cutting, (source, segments, sink) = call[Cutting], call.args
    with Job(call[JobOptions]) as job:
        writer, feats = job.writer(sink, "matrix"), Lookup(job, source)
        for number, line in read_lines(segments, allow_commands=job.options.allow_commands):
            try:
                segment = parse_segment(line)
                writer.write_rows(segment.key, cutting.cut(feats.find(segment.recording), segment.start, segment.end))
            except (BadSegment, Unusable) as reason:
                job.skip(words(line, 1)[0], f"{segments} line {number}: {reason}")
            else:
                job.done()
    return job.status
