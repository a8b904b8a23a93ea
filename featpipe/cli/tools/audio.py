"""The tools that copy, cut and measure audio."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError, OptionError
from featpipe.io.audio.checks import accepted
from featpipe.io.audio.reading import read_audio, stated_duration
from featpipe.io.audio.recording import Recording, UnusableAudio
from featpipe.io.audio.segments import SegmentRules, segment_entries
from featpipe.io.audio.settings import DamageOptions
from featpipe.io.audio.wav_writing import as_pcm16, wav_header
from featpipe.io.files.input import open_input
from featpipe.io.formats.objects import write_file
from featpipe.io.formats.segments import BadSegment
from featpipe.io.formats.values import Opener
from featpipe.io.recipes.parsing import parse
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class DurationOptions(Options):
    read_entire_file: bool = option(False, "Read all the audio, rather than trust a length that its header states.")


@command(
    "WAV-RSPECIFIER SEGMENTS WAV-WSPECIFIER",
    SegmentRules,
    DamageOptions,
    TABLE_JOB,
    example="scp:wav.scp segments ark:cut.ark",
)
def extract_segments(call: Call) -> int:
    """Cut segments out of recordings, as 16-bit WAV.

    Each line of SEGMENTS is a new key, the key of a recording, a start and an end in seconds (-1 for the recording's
    end) and, if the recording has several channels, one of them, counting from 0.
    """
    source, segments, sink = call.args
    with Job(call[JobOptions]) as job:
        recordings, allowed = job.lookup(source, "audio"), job.options.allow_commands
        entries = segment_entries(segments, recordings.entry, call[SegmentRules], allow_commands=allowed)
        _copy(job, _whole(call), entries, sink, permissive=recordings.spec.permissive)
    return job.status


@command("INPUT OUTPUT", DamageOptions, TABLE_JOB, example="scp:wav.scp ark:wav.ark\ntake.flac take.wav")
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
            _copy(job, _whole(call), reader, sink, permissive=reader.spec.permissive)
        else:
            rows = job.hold(Opener("audio", job.options.allow_commands)(source))
            pieces = _pcm16(rows, _whole(call), source)
            write_file(
                sink, itertools.chain([wav_header(rows.shape[0], rows.shape[1], rows.rate)], pieces), job.outputs
            )
            job.done()
    return job.status


@command(
    "WAV-RSPECIFIER DURATION-WSPECIFIER", DurationOptions, DamageOptions, TABLE_JOB, example="scp:wav.scp ark,t:utt2dur"
)
def wav_to_duration(call: Call) -> int:
    """Write the duration of each recording, in seconds."""
    (source, sink), whole = call.args, _whole(call)
    with Job(call[JobOptions]) as job:
        reader, writer = job.reader(source, "audio"), job.writer(sink, "float")
        entire, durations = call[DurationOptions].read_entire_file or job.options.is_strict, []
        for entry in reader:
            with _counted(job, entry, permissive=reader.spec.permissive):
                durations.append(_duration(entry, whole, entire=entire, allow_commands=job.options.allow_commands))
                writer.write(entry.key, durations[-1])
        if durations:
            total, least, most = sum(durations), min(durations), max(durations)
            messages.log(f"{total / 3600:.4g} hours; mean {total / len(durations):g} s, from {least:g} to {most:g} s")
    return job.status


def _duration(entry: Entry, whole: Callable[[Rows], Rows], *, entire: bool, allow_commands: bool) -> float:
    if entire or not (entry.location and entry.location.endswith("|")) or parse(entry.location):
        with entry.open() as rows:
            return (sum(map(len, whole(rows).pieces())) if entire else whole(rows).shape[0]) / rows.rate
    # A command need not be kept running for the sake of samples that no one wants.
    with open_input(entry.location, allow_commands=allow_commands) as source:
        if seconds := stated_duration(source):
            return seconds
        with read_audio(source, in_archive=False) as rows:
            return whole(rows).shape[0] / rows.rate


def _copy(
    job: Job, whole: Callable[[Rows], Rows], entries: Iterable[Entry], wspecifier: str, *, permissive: bool
) -> None:
    writer = job.writer(wspecifier, "audio")
    for entry in entries:
        with _counted(job, entry, permissive=permissive), entry.open() as rows:
            pieces = _pcm16(rows, whole, entry.key)
            writer.write(entry.key, (np.concatenate([np.empty((0, rows.shape[1]), np.int16), *pieces]), rows.rate))


def _pcm16(rows: Rows, whole: Callable[[Rows], Rows], key: str) -> Iterator[NDArray[np.int16]]:
    """A lossy decoder overshoots a loud original, which clipping restores. Other audio would be distorted by it."""
    wav_header(rows.shape[0], rows.shape[1], rows.rate)  # It refuses audio that no WAV file can hold.
    for piece in whole(rows).pieces():
        if piece.dtype != np.int16 and not Recording.of(rows).is_lossy and FULL_SCALE < np.abs(piece).max() < np.inf:
            raise UnusableAudio("its float samples go past 1, so 16 bits cannot hold them; `featpipe run` takes them")
        yield as_pcm16(piece, key)


def _whole(call: Call) -> Callable[[Rows], Rows]:
    """The check that a recording is whole, as the flags ask for it."""
    as_kaldi = not call[JobOptions].is_strict
    return functools.partial(accepted, allow_damaged=call[DamageOptions].allow_damaged, as_kaldi=as_kaldi)


@contextlib.contextmanager
def _counted(job: Job, entry: Entry, *, permissive: bool) -> Iterator[None]:
    """Count the entry as done or skipped. One that cannot be read ends the job, unless its table has the option p."""
    try:
        yield
    except DataError as error:
        if not (permissive or isinstance(error, BadSegment | UnusableAudio)):
            raise error.located(entry.where, entry.key) from None
        job.skip(entry.key, error.located(entry.where, entry.key))
    else:
        job.done()
