"""Live input as chunks: those of one stream of audio, or of a table whose entries belong to many streams."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError
from featpipe.io.audio.channels import channel_problem, mono
from featpipe.io.audio.live import LiveAudio
from featpipe.io.files.input import Input
from featpipe.io.limits import MAX_SAMPLE_RATE
from featpipe.io.rows import ArrayRows, Rows, piece_rows
from featpipe.io.tables.archive_index import index_block
from featpipe.io.tables.reader import Entry, TableReader

BACKLOG_VALUES = 1 << 18  # The most of a single stream that is taken at once, if that much has arrived
READ_BYTES = 2 << 20  # Of an archive, at a time


class Chunks(NamedTuple):
    """Chunks that have arrived together, as columns."""

    keys: Sequence[str]
    data: Sequence[Any]  # Frames, samples, or only views of 16-bit samples' bytes. An empty chunk ends its stream.
    rates: Sequence[int]  # 0 for frames
    places: Sequence[str]  # For messages
    rows: int = 0  # Samples or frames in all
    nbytes: int = 0
    more: bool = False  # The next chunks can be had without waiting.
    problem: str = ""  # Why the one chunk cannot be read, which leaves a hole in its stream
    step: int = 0  # If set, the one chunk stands for several of this many samples, which are computed at once.

    @classmethod
    def one(cls, key: str, data: NDArray[Any], rate: int, place: str) -> "Chunks":
        """From frames, or from samples at Kaldi's scale."""
        scaled = data / FULL_SCALE if rate and data.dtype != np.int16 else data
        return cls([key], [scaled], [rate], [place], len(data), data.nbytes)

    @classmethod
    def end(cls, key: str) -> "Chunks":
        return cls([key], [b""], [0], [""])


def audio_chunks(audio: LiveAudio, key: str, channel: int | None, milliseconds: float) -> Iterator[Chunks]:
    """Here and below, a `channel` of None means the mean of all channels."""
    _check_channel(audio.name, audio.channels, channel)
    step = max(1, round(milliseconds * audio.rate / 1000))
    count = step * max(1, BACKLOG_VALUES // (step * audio.channels))
    while len(block := audio.read(count)):
        samples = _mono(ArrayRows(block), channel).read()[:, 0]
        # The chunks before a NaN still give their frames.
        parts = [samples] if np.isfinite(samples).all() else np.split(samples, range(step, len(samples), step))
        yield from (Chunks.one(key, part, audio.rate, audio.name)._replace(step=step) for part in parts)


def table_chunks(reader: TableReader, channel: int | None) -> Iterator[Chunks]:
    """The reader takes any entry, and after it the plain ones of an archive are taken in bulk."""
    in_bulk, misses = reader.spec.kind == "ark" and (channel or 0) < 1, 0
    if in_bulk:
        reader.source.read_ahead = READ_BYTES
    for entry in reader:
        try:
            for chunks in _entry_chunks(entry, channel):
                yield chunks._replace(more=reader.ready())
        except DataError as error:
            if not reader.spec.permissive:
                raise
            yield Chunks.end(entry.key)._replace(problem=str(error))
        misses += 1
        # An archive whose entries are never plain is soon tried only now and then.
        worth_trying = in_bulk and not entry.damage and (misses < 64 or not misses % 64)
        if worth_trying and (plain := _buffered_chunks(reader.source, reader.kind)):
            yield plain._replace(more=reader.ready())
            misses = 0


def _buffered_chunks(source: Input, kind: str) -> Chunks | None:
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
    places = [f"{name} byte {start}" for start in (base + index.starts[:count]).tolist()]
    rows, nbytes = int(index.rows[:count].sum()), source.skip(int(ends[-1]))
    return Chunks(index.keys[:count], data, index.rates[:count].tolist(), places, rows, nbytes)


def _entry_chunks(entry: Entry, channel: int | None) -> Iterator[Chunks]:
    """A long entry comes in pieces, so that memory stays bounded."""
    with contextlib.closing(entry.open()) as stored:
        (length, columns), rate = stored.shape, stored.rate
        if not length * columns:
            yield Chunks.end(entry.key)
            return
        if rate:
            _check_channel(f"{entry.where}, {entry.key}", columns, channel)
        rows, step = _mono(stored, channel) if rate else stored, piece_rows(columns)
        for start in range(0, length, step):
            data = np.empty((min(step, length - start), rows.shape[1]), np.int16 if rows.dtype == np.int16 else "f4")
            rows.read_into(data, start)
            yield Chunks.one(entry.key, data[:, 0] if rate else data, rate, entry.where)


def _check_channel(name: str, channels: int, wanted: int | None) -> None:
    if wanted is not None and (problem := channel_problem(name, channels, wanted)):
        raise DataError(f"{name}: {problem}")


def _mono(rows: Rows, channel: int | None) -> Rows:
    return mono(rows, channel or 0, downmix=channel is None)
