"""The input of a live job: one stream of audio, or a table whose entries are chunks of many streams."""

import contextlib
from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io.audio.live import LiveAudio
from featpipe.io.files.input import open_input
from featpipe.io.rows import piece_rows
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import is_rspecifier
from featpipe.jobs.channels import channel_problem
from featpipe.jobs.job import Job
from featpipe.jobs.live.settings import LiveOptions

BACKLOG_VALUES = 1 << 18  # The most of a single stream, if that much has arrived, to compute at once
END = np.empty((0, 0), np.float32)


class Chunk(NamedTuple):
    key: str
    data: NDArray[Any] = END  # Samples at Kaldi's scale, or frames. With none, the stream ends.
    rate: int = 0
    where: str = ""
    problem: str = ""  # Why it cannot be used, which leaves a hole in its stream
    more: bool = False  # The next chunk can be had without waiting.
    step: int = 0  # If set, it stands for several chunks of this many rows, which are computed at once.


Chunks: TypeAlias = Generator[Chunk, None, None]


def open_chunks(job: Job, source: str, options: LiveOptions, sample_rate: float) -> Chunks:
    """`sample_rate` is that of the first stage, or 0 if it takes frames. Nothing is opened until a chunk is taken."""
    if is_rspecifier(source):
        for flag in options.changed().keys() & {"key", "raw"}:
            raise OptionError(f"--{flag} is for a single stream of audio, and {source} is a table")
        return _of_table(job, source, "audio" if sample_rate else "matrix", options.channel)
    if not sample_rate:
        raise OptionError(f"the first stage takes features, so INPUT must be an rspecifier, such as ark:{source}")
    return _of_audio(job, source, options, options.raw_rate or round(sample_rate))


def _of_audio(job: Job, name: str, options: LiveOptions, raw_rate: int) -> Chunks:
    with open_input(name, allow_commands=job.options.allow_commands) as source:
        audio = LiveAudio(source, options.raw, rate=raw_rate, channels=options.raw_channels)
        channel = _channel(source.name, audio.channels, options.channel)
        step = max(1, round(options.chunk_ms * audio.rate / 1000))
        count = step * max(1, BACKLOG_VALUES // (step * audio.channels))
        while len(samples := audio.read(count)[:, channel]):
            # The chunks before a NaN still give their frames.
            parts = [samples] if np.isfinite(samples).all() else np.split(samples, range(step, len(samples), step))
            yield from (Chunk(options.key, part, audio.rate, source.name, step=step) for part in parts)
    if not options.state:
        yield Chunk(options.key)


def _of_table(job: Job, rspecifier: str, kind: str, channel: int) -> Chunks:
    with TableReader(rspecifier, kind, allow_commands=job.options.allow_commands) as reader:
        for entry in reader:
            try:
                for chunk in _of_entry(entry, channel):
                    yield chunk._replace(more=reader.ready())
            except DataError as error:
                if not reader.spec.permissive:
                    raise
                yield Chunk(entry.key, problem=str(error))


def _of_entry(entry: Entry, channel: int) -> Chunks:
    """A long entry comes in pieces, so that memory stays bounded."""
    with contextlib.closing(entry.open()) as rows:
        length, columns = rows.shape
        if not length * columns:
            yield Chunk(entry.key)
            return
        taken = _channel(f"{entry.where}, {entry.key}", columns, channel) if rows.rate else slice(None)
        dtype, step = np.int16 if rows.dtype == np.int16 else np.float32, piece_rows(columns)
        for start in range(0, length, step):
            data = np.empty((min(step, length - start), columns), dtype)
            rows.read_into(data, start)
            yield Chunk(entry.key, data[:, taken], rows.rate, entry.where)


def _channel(name: str, channels: int, wanted: int) -> int:
    if problem := channel_problem(name, channels, wanted):
        raise DataError(f"{name}: {problem}")
    return max(wanted, 0)
