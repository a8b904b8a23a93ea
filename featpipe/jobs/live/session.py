"""Feeds chunks to the multiplexer, and writes their frames in the same order."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from featpipe.backends import get_backend
from featpipe.codecs.matrices import ArchiveEncoder
from featpipe.errors import DataError, OptionError
from featpipe.io.formats.forms import Prepared
from featpipe.io.limits import PIECE_BYTES
from featpipe.io.tables.chunks import Chunks
from featpipe.jobs.job import Job
from featpipe.jobs.live.settings import LiveOptions
from featpipe.streams.multiplexer import Multiplexer, stream_of

ENTRIES_AT_ONCE = 256  # Few enough to stay in the cache from their encoding to their writing


class Session:
    """A stream that fails is skipped up to its empty entry. If it is the `single` one, unusable input is fatal."""

    def __init__(
        self, job: Job, live: Multiplexer, sink: str, options: LiveOptions, skipping: Iterable[str], *, single: bool
    ) -> None:
        self._job, self._live, self._options, self._single = job, live, options, single
        self._writer = job.writer(sink, "matrix", in_place=True)
        self._encoder = ArchiveEncoder(get_backend("reference"), None)  # The frames are on the host.
        self._speakers = job.lookup(options.utt2spk, "token") if options.utt2spk else None
        self._rates = {key: stream_of(live, key).signal.rate for key in live}  # Of the streams that can be fed
        self._waiting: dict[str, str] = {}  # The streams that have a chunk waiting, and its place in the input
        self._waiting_bytes = 0
        self.skipping = dict.fromkeys(skipping)  # The keys of failed streams that have not ended, in order

    def take(self, chunks: Chunks) -> None:
        feed, rates, waiting = self._live.feed, self._rates, self._waiting
        for key, data, rate, where in zip(chunks.keys, chunks.data, chunks.rates, chunks.places, strict=True):
            if key in waiting:  # Each chunk gets an entry of its own.
                self.flush()
            try:
                if chunks.problem and key not in self.skipping:
                    raise DataError(chunks.problem)
                if not len(data) and not chunks.problem:
                    self._end(key, where)
                elif rates.get(key) == rate or self._start(key, rate):
                    feed(key, data)
                    waiting[key] = where
            except DataError as error:
                if self._single:
                    raise DataError(f"{where}: {error}") from None
                self._skip(key, where, error)
            except OptionError as error:
                self.flush()
                raise OptionError(f"{where}, {key}: {error}") from None
        self._waiting_bytes += chunks.nbytes
        if not chunks.more or self._waiting_bytes >= PIECE_BYTES:
            self.flush(chunks.rows, chunks.step)

    def end_all(self) -> None:
        for key in [*self._rates, *self.skipping]:
            self._end(key, "")
        self.flush()

    def flush(self, rows: int = 0, step: int = 0) -> None:
        """Compute and write what waits. With `step`, that is a single stream's `rows`, which give several entries."""
        entries: list[tuple[str, Any]] = []
        for key, frames, ended, error in self._live.step():
            if len(frames) and rows > step > 0:
                entries += [(key, part) for part in stream_of(self._live, key).split(frames, rows, step) if len(part)]
            elif len(frames):
                entries.append((key, frames))
            if ended and key not in self.skipping:
                if key not in self._rates:  # Its empty entry has come.
                    entries.append((key, frames[:0]))
                self._conclude(key, error)
        self._waiting.clear()
        self._waiting_bytes = 0
        for _, run in itertools.groupby(entries, lambda entry: entry[1].shape[1]):
            while part := list(itertools.islice(run, ENTRIES_AT_ONCE)):
                self._write(*zip(*part, strict=True))

    def _write(self, keys: Any, matrices: Any) -> None:
        rows, sizes = np.concatenate(matrices), np.array(list(map(len, matrices)))
        if self._writer.spec.binary:
            encoded = self._encoder.encode(keys, rows, sizes)
            data, offsets = encoded.data, encoded.value_offsets.tolist()
            self._writer.write_prepared(Prepared(keys, [data], [], offsets, data.nbytes))
        else:
            self._writer.write_batch(keys, rows, sizes)

    def _start(self, key: str, rate: int) -> bool:
        """Returns whether the stream can be fed."""
        if key in self.skipping:
            return False
        if key in self._rates:
            raise DataError(f"a chunk of {rate:g} Hz came to a stream of {self._rates[key]:g} Hz")
        if len(self._live) >= self._options.max_streams:
            self.flush()  # Streams whose ends are waiting make room.
        if len(self._live) >= self._options.max_streams:
            raise DataError(f"{len(self._live)} streams are open; end them with empty entries, or raise --max-streams")
        speaker = None if self._speakers is None else self._speakers.get(key)
        if self._speakers is not None and speaker is None:
            raise DataError(f"{self._options.utt2spk} gives {key} no speaker")
        self._live.open(key, sample_rate=rate or None, speaker=speaker)
        self._rates[key] = rate
        return True

    def _end(self, key: str, where: str) -> None:
        if self._rates.pop(key, None) is not None:
            self._live.end(key)
            self._waiting[key] = where
            return
        self.flush()  # The multiplexer does not have this stream, so its entry is written here, after the earlier ones.
        self._writer.write(key, np.empty((0, 0), np.float32))
        if key in self.skipping:
            del self.skipping[key]
        else:
            self._job.done()

    def _conclude(self, key: str, error: str | None) -> None:
        if error is None:
            self._job.done()
        elif key in self._rates:
            self._skip(key, self._waiting.get(key, ""), error)
        else:
            self._job.skip(key, error)

    def _skip(self, key: str, where: str, reason: object) -> None:
        if self._rates.pop(key, None) is not None and key in self._live:
            self._live.drop(key)
        self.skipping[key] = None
        located = f"{where}: {reason}" if where else reason
        self._job.skip(key, f"{located}; the rest of its stream is dropped")
