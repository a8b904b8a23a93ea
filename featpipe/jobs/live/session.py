"""Feeds chunks to the multiplexer, and writes their frames in the same order."""

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import get_backend
from featpipe.errors import DataError, OptionError
from featpipe.jobs.job import Job
from featpipe.jobs.live.chunks import ChunkBatch
from featpipe.jobs.live.settings import LiveOptions
from featpipe.streams.multiplexer import SerialMultiplexer

MAX_WAITING_BYTES = 16 << 20  # Past this, the chunks that wait are computed even if more have arrived.


class Session:
    """A stream that fails is skipped up to its empty entry. If it is the `single` one, unusable input is fatal."""

    def __init__(self, job: Job, live: SerialMultiplexer, sink: str, options: LiveOptions, *, single: bool) -> None:
        self._job, self._live, self._options, self._single = job, live, options, single
        self._writer = job.writer(sink, "matrix", in_place=True)
        self._host = get_backend("reference")  # The frames are on the host.
        self._speakers = job.lookup(options.utt2spk, "token") if options.utt2spk else None
        self._rates = {key: live.stream(key).signal.rate for key in live}  # Of the streams that can be fed
        self._waiting: dict[str, str] = {}  # The streams that have a chunk waiting, and where that is in the input
        self._waiting_bytes = 0
        self.skipping: dict[str, None] = {}  # The keys of failed streams that have not ended, in order

    def take(self, chunks: ChunkBatch) -> None:
        rates, waiting, problem = self._rates, self._waiting, chunks.problem
        feed = self._live.feed_view if isinstance(chunks.data[0], memoryview) and chunks.rates[0] else self._live.feed
        for key, data, rate, where in zip(chunks.keys, chunks.data, chunks.rates, chunks.wheres, strict=True):
            if key in waiting:  # Each chunk gets an entry of its own.
                self.flush()
            try:
                if problem and key not in self.skipping:
                    raise DataError(problem)
                if not len(data) and not problem:
                    self._end(key, where)
                elif rates.get(key) == rate or self._start(key, rate):
                    feed(key, data)
                    waiting[key] = where
            except DataError as error:
                if self._single:
                    raise error.located(where) from None
                self._skip(key, where, error)
            except OptionError as error:
                self.flush()
                raise OptionError(f"{where}, {key}: {error}") from None
        self._waiting_bytes += chunks.nbytes
        if not chunks.more or self._waiting_bytes >= MAX_WAITING_BYTES:
            self.flush(chunks.rows, chunks.step)

    def end_all(self) -> None:
        for key in [*self._rates, *self.skipping]:
            self._end(key, "")
        self.flush()

    def flush(self, rows: int = 0, step: int = 0) -> None:
        """Compute and write what waits. With `step`, that is a single stream's `rows`, which give several entries."""
        results = self._live.step_packed()
        errors = {stream.key: error for stream, error in results.arrivals.ended.items()}
        ended = [key for key in errors if key not in self.skipping]
        closed = {key for key in ended if key not in self._rates}  # Their empty entries have come.
        for key in ended:
            self._conclude(key, errors[key])
        self._waiting.clear()
        self._waiting_bytes = 0
        for keys, frames, sizes in results.packed():
            if len(frames) and rows > step > 0:
                sizes = self._live.stream(keys[0]).frames_by_piece(rows, step)
                keys = keys * len(sizes)
            self._write(keys, frames, sizes, closed)

    def _write(self, keys: list[str], frames: NDArray[np.float32], sizes: NDArray[np.int64], closed: set[str]) -> None:
        """Each key gets an entry for its frames if it has any, and then an empty one if it is `closed`."""
        if closed or not sizes.all():
            streams, is_end = np.nonzero(np.stack([sizes > 0, [key in closed for key in keys]], 1))
            keys, sizes = [keys[index] for index in streams.tolist()], np.where(is_end, 0, sizes[streams])
        if keys:  # Copying lays many small entries out in one native call.
            self._writer.write_batch(self._writer.encode_packed(self._host, keys, frames, sizes, copy=True))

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
        self._job.skip(key, DataError(f"{reason}; the rest of its stream is dropped", where=where, key=key))
