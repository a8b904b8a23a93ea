"""The tools that copy, cut and measure audio."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.listings import Listings
from featpipe.cli.tools.matrices import TABLE_JOB
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io.audio.reading import read_audio, stated_duration
from featpipe.io.audio.segments import SegmentRules, segment_entries
from featpipe.io.audio.wav_writing import NotFinite, as_pcm16, wav_header
from featpipe.io.files.input import open_input
from featpipe.io.formats.objects import write_file
from featpipe.io.formats.segments import BadSegment
from featpipe.io.formats.values import Opener
from featpipe.io.headers import wav_seconds
from featpipe.io.places import picked
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Measuring(Options):
    read_entire_file: bool = option(False, "Read all the audio, rather than trust a length that its header states.")


@command("WAV-RSPECIFIER SEGMENTS WAV-WSPECIFIER", SegmentRules, TABLE_JOB, example="scp:wav.scp segments ark:cut.ark")
def extract_segments(call: Call) -> int:
    """Cut segments out of recordings, as 16-bit WAV.

    Each line of SEGMENTS is a new key, the key of a recording, a start and an end in seconds (-1 for the recording's
    end) and, if the recording has several channels, one of them, counting from 0.
    """
    source, segments, sink = call.args
    with Job(call[JobOptions]) as job:
        recordings, allowed = job.lookup(source, "audio"), job.options.allow_commands
        entries = segment_entries(segments, recordings.entry, call[SegmentRules], allow_commands=allowed)
        _copy(job, entries, sink, permissive=recordings.spec.permissive)
    return job.status


@command("INPUT OUTPUT", TABLE_JOB, example="scp:wav.scp ark:wav.ark\ntake.flac take.wav")
def wav_copy(call: Call) -> int:
    """Copy audio of any format as 16-bit WAV.

    INPUT and OUTPUT are both tables, or both single files.
    """
    source, sink = call.args
    with Job(call[JobOptions]) as job:
        if is_rspecifier(source) != is_wspecifier(sink):
            raise OptionError(f"{source} and {sink} must both be tables, with ark: or scp:, or both be single files")
        if is_rspecifier(source):
            reader = job.reader(source, "audio")
            _copy(job, reader, sink, permissive=reader.spec.permissive)
        else:
            rows = job.hold(Opener("audio", job.options.allow_commands)(source))
            pieces = (as_pcm16(piece, source) for piece in rows.pieces())
            write_file(
                sink, itertools.chain([wav_header(rows.shape[0], rows.shape[1], rows.rate)], pieces), job.outputs
            )
            job.done()
    return job.status


@command("WAV-RSPECIFIER DURATION-WSPECIFIER", Measuring, TABLE_JOB, example="scp:wav.scp ark,t:utt2dur")
def wav_to_duration(call: Call) -> int:
    """Write the duration of each recording, in seconds."""
    (source, sink), entire = call.args, call[Measuring].read_entire_file
    with Job(call[JobOptions]) as job:
        listings, writer = Listings(job, source, "audio"), job.writer(sink, "float")
        measure = functools.partial(_duration, entire=entire, allow_commands=job.options.allow_commands)
        total, least, most = 0.0, np.inf, 0.0
        for listing in listings:
            seconds = np.zeros(len(listing)) if entire else wav_seconds(listing.places)
            for row in np.flatnonzero(seconds == 0).tolist():
                seconds[row] = listings.read(listing.entry(row), measure)  # One that is skipped becomes a NaN.
            usable = np.flatnonzero(seconds >= 0)
            writer.write_many(picked(listing.keys, usable), known := seconds[usable].tolist())
            job.done(len(known))
            total, least, most = total + sum(known), min([least, *known]), max([most, *known])
        if job.num_done:
            messages.log(f"{total / 3600:.4g} hours; mean {total / job.num_done:g} s, from {least:g} to {most:g} s")
    return job.status


def _duration(entry: Entry, entire: bool, allow_commands: bool) -> float:
    if entire or not (entry.location and entry.location.endswith("|")):
        with entry.open() as rows:
            return (sum(map(len, rows.pieces())) if entire else rows.shape[0]) / rows.rate
    try:  # A command need not be kept running for the sake of samples that no one wants.
        with open_input(entry.location, allow_commands=allow_commands) as source:
            if seconds := stated_duration(source):
                return seconds
            with read_audio(source, in_archive=False) as rows:
                return rows.shape[0] / rows.rate
    except DataError as error:
        raise DataError(f"{entry.where}, {entry.key}: {error}") from None


def _copy(job: Job, entries: Iterable[Entry], wspecifier: str, *, permissive: bool) -> None:
    writer = job.writer(wspecifier, "audio")
    for entry in entries:
        try:
            with entry.open() as rows:
                writer.write_rows(entry.key, rows)
        except DataError as error:
            if not (permissive or isinstance(error, BadSegment | NotFinite)):
                raise
            job.skip(entry.key, error)
        else:
            job.done()
