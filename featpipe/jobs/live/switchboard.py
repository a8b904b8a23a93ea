"""Chunks in, frames out: those that have arrived go through their pool together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.engine.step import Signal
from featpipe.errors import DataError, OptionError
from featpipe.io.limits import PIECE_BYTES
from featpipe.jobs.job import Job
from featpipe.jobs.live.chunks import END, Chunk
from featpipe.jobs.live.streams import Streams
from featpipe.streams.group import StreamGroup

if TYPE_CHECKING:
    from featpipe.io.tables.writer import TableWriter

# A chunk's frames, or None if its stream has failed, and the sizes of the entries that they are written in
Output: TypeAlias = tuple[NDArray[np.float32] | None, list[int]]


class Switchboard:
    """Takes chunks in order and writes their frames in that order. With `single`, input that is unfit is fatal."""

    def __init__(self, job: Job, streams: Streams, writer: "TableWriter", utt2spk: str, *, single: bool) -> None:
        self._job, self._streams, self._writer, self._single = job, streams, writer, single
        self._utt2spk, self._speaker_of = utt2spk, job.lookup(utt2spk, "token") if utt2spk else None
        self._waiting: dict[str, Chunk] = {}
        self._bytes = 0
        self._ending: set[str | None] = set()  # The speakers of the waiting chunks that end a stream

    def take(self, chunk: Chunk) -> None:
        if chunk.key in self._waiting or chunk.problem:
            self.flush()
        try:
            self._admit(chunk)
        except DataError as error:
            reason = f"{chunk.where}: {error}" if chunk.where else str(error)
            if self._single:
                raise DataError(reason) from None
            self._skip(chunk.key, reason)
        except OptionError as error:
            self.flush()
            raise OptionError(f"{chunk.where}, {chunk.key}: {error}") from None
        if not chunk.more or self._bytes >= PIECE_BYTES:
            self.flush()

    def end_all(self) -> None:
        self.flush()
        for key in [*self._streams.by_key, *self._streams.failed]:
            self.take(Chunk(key, more=True))
        self.flush()

    def flush(self) -> None:
        """Compute and write the chunks that wait."""
        waiting, self._waiting, self._bytes, self._ending = self._waiting, {}, 0, set()
        by_pool: dict[StreamGroup, list[Chunk]] = {}
        for key, chunk in waiting.items():
            if stream := self._streams.by_key.get(key):
                by_pool.setdefault(stream.pool, []).append(chunk)
        results = {key: output for pool, chunks in by_pool.items() for key, output in self._pushed(pool, chunks)}
        for key, chunk in waiting.items():
            frames, sizes = results.get(key, (END, []))
            if frames is None:
                self._skip(key, f"{chunk.where}: {NOT_FINITE_REASON}" if chunk.where else NOT_FINITE_REASON)
            elif len(frames):
                self._writer.write_batch([key] * len(sizes), frames, sizes)
            if not len(chunk.data):
                self._end(key)

    def _admit(self, chunk: Chunk) -> None:
        streams, key, size = self._streams, chunk.key, len(chunk.data)
        if key in streams.failed and (size or chunk.problem):
            return
        if chunk.problem:
            raise DataError(chunk.problem)
        stream = streams.by_key.get(key)
        signal = Signal(rate=chunk.rate) if chunk.rate else Signal(chunk.data.shape[1])
        if not size:
            self._ending.add(stream and stream.speaker)
        elif stream is None:
            streams.open(key, self._speaker(key), signal)
        elif signal != (was := stream.pool.kind.signal):
            raise DataError(f"a chunk of {signal.described} came to a stream of {was.described}")
        self._waiting[key] = chunk
        self._bytes += chunk.data.nbytes

    def _speaker(self, key: str) -> str | None:
        if self._speaker_of is None:
            return None
        speaker: str | None = self._speaker_of.get(key)
        if speaker is None:
            raise DataError(f"{self._utt2spk} gives {key} no speaker")
        if speaker in self._ending:  # This stream starts from that one's statistics.
            self.flush()
        return speaker

    def _pushed(self, pool: StreamGroup, chunks: list[Chunk]) -> Iterator[tuple[str, Output]]:
        slots = np.array([self._streams.by_key[chunk.key].slot for chunk in chunks])
        sizes, seen = np.array([len(chunk.data) for chunk in chunks]), pool.slots.seen[slots].tolist()
        nothing = np.empty((0, *pool.kind.signal.row_shape), np.float32)
        data = np.concatenate([chunk.data for chunk in chunks if len(chunk.data)] or [nothing])
        with pool.backend.active():
            result = pool.advance(pool.backend.upload(data), 1.0, slots, sizes, sizes == 0)
            ragged = result.ragged(pool.backend.download(result.data))
        for chunk, before, frames, failed in zip(chunks, seen, ragged, ragged.failed, strict=True):
            entries = _entry_sizes(pool, chunk, before) if 0 < chunk.step < len(chunk.data) else [len(frames)]
            yield chunk.key, (None if failed else frames, entries)

    def _skip(self, key: str, reason: str) -> None:
        self._streams.fail(key)
        self._job.skip(key, f"{reason}; the rest of its stream is dropped")

    def _end(self, key: str) -> None:
        self._writer.write(key, END)
        if key in self._streams.failed:
            del self._streams.failed[key]
            return
        if key in self._streams.by_key:
            self._streams.ended(key)
        self._job.done()


def _entry_sizes(pool: StreamGroup, chunk: Chunk, seen: int) -> list[int]:
    """The frames of each of the chunks that `chunk` stands for, unless it has none."""
    assert pool.slots.graph
    edges = np.append(np.arange(0, len(chunk.data), chunk.step), len(chunk.data))
    return [size for size in np.diff(pool.slots.graph.rows(seen + edges, False)).tolist() if size]
