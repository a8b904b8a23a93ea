"""Cutting segments out of features."""

import functools
import math

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, Skip, find, repeat_check
from featpipe.common.options import Options, option
from featpipe.io.files.lines import read_lines, words
from featpipe.io.formats.segments import TO_THE_END, BadSegment, Segment, parse_segment
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Cutting(Options):
    frame_length: int = option(25, "Length of a frame, in milliseconds.", low=1, high=60_000)
    frame_shift: int = option(10, "Step from one frame to the next, in milliseconds.", low=1, high=60_000)
    snip_edges: bool = option(True, "Leave out the last frames, which reach past the segment's end.")
    min_segment_length: float = option(0.1, "Skip segments no longer than this, in seconds.", low=0, high=1e9)
    max_overshoot: float = option(0.0, "Trim a segment that ends less than this many seconds late.", low=0, high=1e9)

    def rows(self, segment: Segment, length: int) -> slice:
        """The segment's frames, among the `length` of its recording."""
        if segment.end == TO_THE_END:
            raise Skip("an end of -1 is for audio only; give the time")
        snipped = math.ceil(self.frame_length / self.frame_shift) - 1 if self.snip_edges else 0
        first, stop = self._frames(segment.start), self._frames(segment.end) - snipped
        if first >= length:
            raise Skip(f"it starts at frame {first}, but there are only {length}")
        if stop - length >= max(1, self._frames(self.max_overshoot)):
            raise Skip(f"it ends at frame {stop}, but there are only {length}; see --max-overshoot")
        if (count := min(stop, length) - first) <= self._frames(self.min_segment_length):
            raise Skip(f"it has only {max(count, 0)} frames; see --min-segment-length")
        return slice(first, first + count)

    def _frames(self, seconds: float) -> int:
        return math.floor(seconds * 1000 / self.frame_shift + 0.5)


@command("FEATS-RSPECIFIER SEGMENTS FEATS-WSPECIFIER", Cutting, TABLE_JOB, example="scp:feats.scp segments ark:cut.ark")
def extract_feature_segments(call: Call) -> int:
    """Cut segments out of features.

    Each line of SEGMENTS is a new key, the key to cut from, and a start and an end in seconds.
    """
    options, (source, segments, sink) = call[Cutting], call.args
    with Job(call[JobOptions]) as job:
        writer, table = job.writer(sink, "matrix"), job.lookup(source, "matrix", whole=True)
        recording = functools.lru_cache(1)(functools.partial(find, table))  # Its segments usually follow one another.
        check_new = repeat_check(job, segments)
        for number, line in read_lines(segments, allow_commands=job.options.allow_commands):
            try:
                segment = parse_segment(line)
                check_new(segment.key)
                feats = recording(segment.recording)
                writer.write(segment.key, feats[options.rows(segment, len(feats))])
            except (BadSegment, Skip) as reason:
                job.skip(words(line, 1)[0], reason.located(f"{segments} line {number}"))
            else:
                job.done()
    return job.status
