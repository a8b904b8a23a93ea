"""Live input as chunks: those of one stream of audio, or of a table whose entries belong to many streams."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError
from featpipe.io.audio.channels import chosen_live
from featpipe.io.audio.checks import accepted
from featpipe.io.audio.live import LiveAudio
from featpipe.io.audio.recording import DamagedAudio, UnusableAudio
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.files.input import Input
from featpipe.io.limits import MAX_SAMPLE_RATE
from featpipe.io.rows import ArrayRows, piece_rows
from featpipe.io.tables.archive_index import index_block
from featpipe.io.tables.reader import Entry, TableReader

BACKLOG_VALUES = 1 << 18  # The most of a single stream that is taken at once, if that much has arrived
READ_BYTES = 2 << 20  # Of an archive, at a time


class ChunkBatch(NamedTuple):
    """Chunks that have arrived together, as columns."""

    keys: Sequence[str]
    data: Sequence[Any]  # Frames, samples, or only views of 16-bit samples' bytes. An empty chunk ends its stream.
    rates: Sequence[int]  # 0 for frames
    wheres: Sequence[str]  # For messages
    rows: int = 0  # Samples or frames in all
    nbytes: int = 0
    more: bool = False  # The next chunks can be had without waiting.
    problem: str = ""  # Why the one chunk cannot be read, which leaves a hole in its stream
    step: int = 0  # If set, the one chunk stands for several of this many samples, which are computed at once.

    @classmethod
    def one(cls, key: str, data: NDArray[Any], rate: int, where: str) -> "ChunkBatch":
        """From frames, or from samples at Kaldi's scale."""
        scaled = data / FULL_SCALE if rate and data.dtype != np.int16 else data
        return cls([key], [scaled], [rate], [where], len(data), data.nbytes)

    @classmethod
    def end(cls, key: str) -> "ChunkBatch":
        return cls([key], [b""], [0], [""])


def audio_chunks(audio: LiveAudio, key: str, options: AudioOptions, milliseconds: float) -> Iterator[ChunkBatch]:
    step = max(1, round(milliseconds * audio.rate / 1000))
    count = step * max(1, BACKLOG_VALUES // (step * audio.channels))
    try:  # The user learns of a missing choice at once, and not only when the first samples come.
        chosen_live(ArrayRows(np.empty((0, audio.channels))), options)
    except DataError as error:
        raise error.located(audio.name) from None
    while len(block := audio.read(count)):
        samples = chosen_live(ArrayRows(block), options).read()[:, 0]
        # The chunks before a NaN still give their frames.
        parts = [samples] if np.isfinite(samples).all() else np.split(samples, range(step, len(samples), step))
        yield from (ChunkBatch.one(key, part, audio.rate, audio.name)._replace(step=step) for part in parts)


def table_chunks(reader: TableReader, options: AudioOptions) -> Iterator[ChunkBatch]:
    """The reader takes any entry, and after it the plain ones of an archive are taken in bulk."""
    in_bulk, misses = reader.spec.kind == "ark" and options.channel < 1, 0
    if in_bulk:
        reader.source.read_ahead = READ_BYTES
    for entry in reader:
        try:
            for chunks in _entry_chunks(entry, options):
                yield chunks._replace(more=reader.ready())
        except DataError as error:
            if not (reader.spec.permissive or isinstance(error, DamagedAudio | UnusableAudio)):
                raise entry.located(error) from None
            yield ChunkBatch([entry.key], [b""], [0], [entry.where], problem=error.cause)
        misses += 1
        # An archive whose entries are never plain is soon tried only now and then.
        worth_trying = in_bulk and not entry.damage and (misses < 64 or not misses % 64)
        if worth_trying and (plain := _buffered_chunks(reader.source, reader.kind)):
            yield plain._replace(more=reader.ready())
            misses = 0


def _buffered_chunks(source: Input, kind: str) -> ChunkBatch | None:
    """Take the entries that are whole in the buffer, as long as they are float matrices or 16-bit mono WAV."""
    if source.fd is not None:  # A regular file never keeps us waiting, so its buffer can be filled now.
        source.peek(1)
    block, base = source.buffered(), source.tell()
    index, raw = index_block(block, kind), np.frombuffer(block, np.uint8)
    if kind == "audio":
        sizes, plain = 2 * index.rows, (index.rates > 0) & (index.rates <= MAX_SAMPLE_RATE)
    else:
        sizes = 4 * index.rows * index.columns
        plain = (raw[index.offsets + 2] == ord("F")) & (raw[index.offsets + 3] == ord("M"))
    count = len(plain) if plain.all() else int(plain.argmin())
    if not count:
        return None
    ends, name = (index.offsets + index.lengths)[:count], source.name
    spans = zip((ends - sizes[:count]).tolist(), ends.tolist(), strict=True)
    data: list[Any] = [block[start:end] for start, end in spans]
    if kind != "audio":
        shapes = zip(index.rows.tolist(), index.columns.tolist(), strict=True)
        data = [np.ndarray(shape, "<f4", x) if x else x for x, shape in zip(data, shapes, strict=False)]
    wheres = [f"{name} byte {start}" for start in (base + index.starts[:count]).tolist()]
    rows, nbytes = int(index.rows[:count].sum()), source.skip(int(ends[-1]))
    return ChunkBatch(index.keys[:count], data, index.rates[:count].tolist(), wheres, rows, nbytes)


def _entry_chunks(entry: Entry, options: AudioOptions) -> Iterator[ChunkBatch]:
    """A long entry comes in pieces, so that memory stays bounded."""
    with contextlib.closing(entry.open()) as stored:
        (length, columns), rate = stored.shape, stored.rate
        rows = accepted(stored, allow_damaged=options.allow_damaged) if rate else stored
        if not length * columns:
            yield ChunkBatch.end(entry.key)
            return
        rows, step = chosen_live(rows, options) if rate else rows, piece_rows(columns)
        for start in range(0, length, step):
            data = np.empty((min(step, length - start), rows.shape[1]), np.int16 if rows.dtype == np.int16 else "f4")
            rows.read_into(data, start)
            yield ChunkBatch.one(entry.key, data[:, 0] if rate else data, rate, entry.where)
