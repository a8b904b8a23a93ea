"""Feeds chunks to the multiplexer, and writes their frames in the same order."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from featpipe.errors import DataError, OptionError
from featpipe.inputs import FULL_SCALE
from featpipe.io.limits import PIECE_BYTES
from featpipe.io.tables.chunks import Chunk
from featpipe.jobs.job import Job
from featpipe.jobs.live.settings import LiveOptions
from featpipe.streams.multiplexer import Multiplexer, stream_of

END = np.empty((0, 0), np.float32)
MAX_WAITING = 1024  # Chunks


class Session:
    """A stream that fails is skipped up to its empty entry. If it is the `single` one, unusable input is fatal."""

    def __init__(
        self, job: Job, live: Multiplexer, sink: str, options: LiveOptions, skipping: Iterable[str], *, single: bool
    ) -> None:
        self._job, self._live, self._options, self._single = job, live, options, single
        self._writer = job.writer(sink, "matrix", in_place=True)
        self._speakers = job.lookup(options.utt2spk, "token") if options.utt2spk else None
        self._rates = {key: stream_of(live, key).signal.rate for key in live}  # Of the streams that can be fed
        self._waiting: dict[str, Chunk] = {}  # At most one for each stream, so that each chunk gets its own entry
        self._waiting_bytes = 0
        self.skipping = dict.fromkeys(skipping)  # The keys of failed streams that have not ended, in order

    def take(self, chunk: Chunk) -> None:
        key, data, rate = chunk[:3]
        if key in self._waiting or chunk.problem:
            self.flush()
        try:
            if not len(data) or self._rates.get(key) != rate:
                self._start_or_end(chunk)
            if len(data) and key in self._rates:
                is_bytes = isinstance(data, bytes)
                self._live.feed(key, data if is_bytes or not rate or data.itemsize == 2 else data / FULL_SCALE)
                self._waiting[key] = chunk
                self._waiting_bytes += len(data) if is_bytes else data.nbytes
        except DataError as error:
            if self._single:
                raise DataError(f"{chunk.where}: {error}") from None
            self._skip(chunk, error)
        except OptionError as error:
            self.flush()
            raise OptionError(f"{chunk.where}, {key}: {error}") from None
        if not chunk.more or self._waiting_bytes >= PIECE_BYTES or len(self._waiting) >= MAX_WAITING:
            self.flush()

    def end_all(self) -> None:
        for key in [*self._rates, *self.skipping]:
            self.take(Chunk(key, more=True))
        self.flush()

    def flush(self) -> None:
        """Compute and write the chunks that wait."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        updates = {update.key: update for update in self._live.step()}
        entries: list[tuple[str, Any]] = []
        for key, chunk in waiting.items():
            update = updates.get(key)
            if update and update.error and key not in self.skipping:
                self._skip(chunk, update.error)
            elif update and chunk.step:
                pieces = stream_of(self._live, key).split(update.frames, len(chunk.data), chunk.step)
                entries += [(key, frames) for frames in pieces if len(frames)]
            elif update and len(update.frames):
                entries.append((key, update.frames))
            if not len(chunk.data):
                entries.append((key, END))
                if key in self.skipping:
                    del self.skipping[key]
                else:
                    self._job.done()
        for _, run in itertools.groupby(entries, lambda entry: entry[1].shape[1]):
            keys, matrices = zip(*run, strict=True)
            self._writer.write_batch(keys, np.concatenate(matrices), list(map(len, matrices)))

    def _start_or_end(self, chunk: Chunk) -> None:
        """Handle a chunk that does not simply continue an open stream."""
        key, live = chunk.key, self._live
        if not len(chunk.data) and not chunk.problem:
            if self._rates.pop(key, None) is not None:
                live.end(key)
            self._waiting[key] = chunk
        elif key in self.skipping:
            return
        elif chunk.problem:
            raise DataError(chunk.problem)
        elif key in self._rates:
            raise DataError(f"a chunk of {chunk.rate:g} Hz came to a stream of {self._rates[key]:g} Hz")
        else:
            if len(live) >= self._options.max_streams:
                self.flush()  # Streams whose ends are waiting make room.
            if len(live) >= self._options.max_streams:
                raise DataError(f"{len(live)} streams are open; end streams with empty entries, or raise --max-streams")
            speaker = None if self._speakers is None else self._speakers.get(key)
            if self._speakers is not None and speaker is None:
                raise DataError(f"{self._options.utt2spk} gives {key} no speaker")
            live.open(key, sample_rate=chunk.rate or None, speaker=speaker)
            self._rates[key] = chunk.rate

    def _skip(self, chunk: Chunk, reason: object) -> None:
        if self._rates.pop(chunk.key, None) is not None and chunk.key in self._live:
            self._live.drop(chunk.key)
        self.skipping[chunk.key] = None
        where = f"{chunk.where}: " if chunk.where else ""
        self._job.skip(chunk.key, f"{where}{reason}; the rest of its stream is dropped")
