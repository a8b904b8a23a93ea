"""Live input as chunks: those of one stream of audio, or of a table whose entries belong to many streams."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from featpipe.errors import DataError
from featpipe.io.audio.channels import channel_problem
from featpipe.io.audio.live import LiveAudio
from featpipe.io.files.commands import PIPE_BYTES
from featpipe.io.files.input import Input
from featpipe.io.formats.archive_index import index_block
from featpipe.io.limits import MAX_SAMPLE_RATE
from featpipe.io.rows import piece_rows
from featpipe.io.tables.reader import Entry, TableReader

BACKLOG_VALUES = 1 << 18  # The most of a single stream that is taken at once, if that much has arrived
_WAV_FORMAT = np.dtype([("tag", "<u2"), ("channels", "<u2"), ("rate", "<u4"), ("bytes", "<u4"), ("block", "<u2")])
_WAV_FORMAT_AT = 20


class Chunk(NamedTuple):
    key: str
    # Samples as an array at Kaldi's scale or as the bytes of int16, or frames. If it is empty, the stream ends.
    data: Any = b""
    rate: int = 0  # 0 for frames
    where: str = ""
    more: bool = False  # The next chunk can be had without waiting.
    problem: str = ""  # Why it cannot be used, which leaves a hole in its stream
    step: int = 0  # If set, it stands for several chunks of this many samples, which are computed at once.

    @property
    def rows(self) -> int:
        return len(self.data) // 2 if isinstance(self.data, bytes) else len(self.data)


Chunks: TypeAlias = Generator[Chunk, None, None]


def audio_chunks(audio: LiveAudio, key: str, channel: int, milliseconds: float) -> Chunks:
    channel = _channel(audio.name, audio.channels, channel)
    step = max(1, round(milliseconds * audio.rate / 1000))
    count = step * max(1, BACKLOG_VALUES // (step * audio.channels))
    while len(samples := audio.read(count)[:, channel]):
        # The chunks before a NaN still give their frames.
        parts = [samples] if np.isfinite(samples).all() else np.split(samples, range(step, len(samples), step))
        yield from (Chunk(key, part, audio.rate, audio.name, step=step) for part in parts)


def table_chunks(reader: TableReader, channel: int) -> Chunks:
    """The reader takes any entry, and after it the plain ones of an archive are taken in bulk."""
    in_bulk, misses = reader.spec.kind == "ark" and channel < 1, 0
    if in_bulk:
        reader.source.read_ahead = PIPE_BYTES
    for entry in reader:
        try:
            for chunk in _entry_chunks(entry, channel):
                yield chunk._replace(more=reader.ready())
        except DataError as error:
            if not reader.spec.permissive:
                raise
            yield Chunk(entry.key, problem=str(error))
        misses += 1
        # An archive whose entries are never plain is then tried only now and then.
        worth_trying = in_bulk and not entry.damage and (misses < 64 or not misses % 64)
        if worth_trying and (chunks := _buffered_chunks(reader.source, reader.kind)):
            yield from chunks[:-1]
            yield chunks[-1]._replace(more=reader.ready())
            misses = 0


def _buffered_chunks(source: Input, kind: str) -> list[Chunk]:
    """Take the entries that are whole in the buffer, as long as they are float matrices or 16-bit mono WAV."""
    block, base = source.buffered(), source.tell()
    index, data = index_block(block, kind), np.frombuffer(block, np.uint8)
    if kind == "audio":
        fields = data[index.offsets[:, None] + _WAV_FORMAT_AT + np.arange(_WAV_FORMAT.itemsize)].view(_WAV_FORMAT)[:, 0]
        rates, sizes = fields["rate"], 2 * index.rows
        plain = (fields["tag"] == 1) & (fields["channels"] == 1) & (fields["block"] == 2)
        plain &= (rates > 0) & (rates <= MAX_SAMPLE_RATE)
    else:
        rates, sizes = np.zeros_like(index.rows), 4 * index.rows * index.columns
        plain = (data[index.offsets + 2] == ord("F")) & (data[index.offsets + 3] == ord("M"))
    count = len(plain) if plain.all() else int(plain.argmin())
    if not count:
        return []
    ends = (index.offsets + index.lengths)[:count]
    values: Iterator[Any] = map(block.__getitem__, map(slice, (ends - sizes[:count]).tolist(), ends.tolist()))
    if kind == "audio":
        values = map(bytes, values)
    else:
        shapes = zip(index.rows.tolist(), index.columns.tolist(), strict=True)
        values = (np.ndarray(shape, "<f4", x) if len(x) else b"" for x, shape in zip(values, shapes, strict=False))
    places = [f"{source.name} byte {start}" for start in (base + index.starts[:count]).tolist()]
    chunks = list(map(Chunk, index.keys, values, rates.tolist(), places, itertools.repeat(True)))
    source.skip(int(ends[-1]))
    return chunks


def _entry_chunks(entry: Entry, channel: int) -> Chunks:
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
