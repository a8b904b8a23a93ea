"""Reads a batch of audio into a device's memory, with no Python for each utterance and without the GIL.

It never raises for bad input. Whatever is odd, damaged or too long is declined. The caller reads that through
`reading.py`, which gives the message, and so messages are the same on every device.
"""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Backend
from featpipe.common.arrays import Array, namespace
from featpipe.io.audio.segments import SegmentRules
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.listing import Listing
from featpipe.io.stored import stored_columns

_FLAC_KERNELS, _MP3_KERNELS = (str(Path(__file__).with_name(name)) for name in ("flac.cu", "mp3.cu"))
_LEAST_STAGING_BYTES = 1 << 20
_BATCH_SECONDS = 0.12  # Of decoding. With longer batches, most threads would wait for a few at the end of a job.
_SPARE = 1.15  # Staging memory grows by this much more than is needed, so that it seldom grows twice.
_WARP = 32  # The threads of a block, in flac.cu and mp3.cu
_RUN_GRANULES, _LEAD_GRANULES, _SPECTRUM_BYTES = 16, 2, 2940  # As in mp3.cu
_MOST_GRANULES = 28 << 10  # So many are decoded at a time. They bound the memory, and their runs fill an H100 once.
_LEAST_MPEG1_RATE = 32000  # From there on, a frame has two granules.
_LOSSY_MARGIN = 128  # As in channels.py
# Few bytes of MP3 reach a GPU, so the host's time for each batch bounds the job. Batches are therefore as large as a
# lane's memory allows: they hold so many times the usual samples, though those are floats.
_MP3_GROWTH = 1.3


class Loaded(NamedTuple):
    """The first `count` utterances of a listing. Those that are not declined have one sample rate and one type."""

    count: int  # type: ignore[assignment]
    data: Array  # Packed samples on the device: int16, or float32 at Kaldi's scale
    sizes: NDArray[np.int64]  # 0 for an utterance that is declined, and for no other
    rate: int  # 0 if all are declined

    @property
    def declined(self) -> NDArray[np.bool_]:
        return self.sizes == 0


class _Totals(NamedTuple):
    """See `Totals` in loader.c."""

    utterances: int
    samples: int
    rate: int
    is_float: int
    bytes: int
    frame_bytes: int
    frames: int
    has_flac: int
    has_mp3: int
    needed_bytes: int
    needed_for_samples: int
    needs_libsndfile: int
    needs_libopus: int
    needs_mp3_tables: int


class AudioLoader:
    """One thread's reader. `max_samples` bounds a batch, and may be changed between calls."""

    def __init__(
        self,
        backend: Backend,
        *,
        max_samples: int,
        options: AudioOptions | None = None,
        min_seconds: float = 0,
        rules: SegmentRules | None = None,
    ) -> None:
        options, rules = options or AudioOptions(), rules or SegmentRules()
        self.max_samples, self._backend = max_samples, backend
        self._settings = options.channel, options.downmix, min_seconds, rules.min_segment_length, rules.max_overshoot
        self._kernels: Any = native.load() if sys.byteorder == "little" else None
        self.most_utterances = sys.maxsize  # As many as take _BATCH_SECONDS, at the pace of the latest batch
        self._follows_mp3 = False  # Whether the latest batch was MP3 for a GPU
        self._libsndfile: NDArray[np.int64] | None = None  # Each is loaded when a file first needs it.
        self._libopus: NDArray[np.int64] | None = None
        self._mp3_tables: NDArray[np.uint8] | None = None
        self._uploaded_mp3_tables: Array = None
        self._staging: NDArray[np.uint8] = np.empty(0, np.uint8)  # Undecoded bytes; for a GPU, the whole batch
        self._samples: NDArray[np.float32] = np.empty(0, np.float32)  # The batch, for the host

    @property
    def weight(self) -> float:
        """What a byte of the latest batch counts for, in sizing the next ones."""
        return 0.5 / _MP3_GROWTH if self._follows_mp3 else 1.0

    @property
    def _batch_samples(self) -> int:
        return int(self.max_samples * (_MP3_GROWTH if self._follows_mp3 else 1))

    def measure(self, listing: Listing) -> NDArray[np.int64]:
        """For each utterance, without decoding: its samples (0 if it is declined), its rate, and its first sample.

        The last is -1 in Vorbis and Opus, of which a part cannot be read alone.
        """
        measures = np.zeros((len(listing), 3), np.int64)
        if self._kernels:
            self._read(listing, np.zeros(len(listing), np.int64), measures)
        return measures

    def read(self, listing: Listing) -> Callable[[], Loaded]:
        """Take as many leading utterances as fit and are of one kind, and at least one.

        This does the host's work, and the function that it returns does the device's. On the host, the samples are
        valid until the next call. For a GPU, wait for the stream before the next call.
        """
        sizes = np.zeros(len(listing), np.int64)
        if self._kernels is None:
            return lambda: Loaded(len(listing), self._backend.empty(0, np.int16), sizes, 0)
        totals = self._read(listing, sizes)
        self._follows_mp3 = bool(totals.has_mp3) and not self._backend.on_host
        sizes = sizes[: max(totals.utterances, 1)]  # A first one that no staging memory can hold is declined.
        return functools.partial(self._to_device, totals, sizes)

    def _to_device(self, totals: _Totals, sizes: NDArray[np.int64]) -> Loaded:
        dtype = np.float32 if totals.is_float else np.int16
        if self._backend.on_host:
            data = self._samples.view(dtype)[: totals.samples]
        elif totals.has_flac or totals.has_mp3:
            data = self._decode_on_gpu(totals, dtype, sizes)
        else:
            data = self._backend.upload(self._staging[: totals.bytes].view(dtype))
        return Loaded(len(sizes), data, sizes, totals.rate if len(data) else 0)

    def _read(self, listing: Listing, sizes: NDArray[np.int64], measures: Any = None) -> _Totals:
        if self._backend.on_host and len(self._samples) < self.max_samples:
            self._samples = np.empty(self.max_samples, np.float32)
        out = self._samples if self._backend.on_host else None
        segments = None if listing.segments is None else np.ascontiguousarray(listing.segments)
        arguments = *stored_columns(listing), segments, len(listing), *self._settings, self._batch_samples
        fields = np.empty(len(_Totals._fields), np.int64)
        while True:
            start = time.thread_time()
            memory = self._staging, len(self._staging), out, sizes, measures, fields
            self._kernels.load_audio(*arguments, self._libsndfile, self._libopus, self._mp3_tables, *memory)
            totals = _Totals(*fields.tolist())
            seconds = time.thread_time() - start + 1e-6
            self.most_utterances = round(_BATCH_SECONDS * max(1, totals.utterances) / seconds)
            if totals.needs_libsndfile:
                from featpipe.io.audio.sndfile import libsndfile

                self._libsndfile = libsndfile()
            elif totals.needs_libopus:
                from featpipe.io.audio.opus import libopus

                self._libopus = libopus()
            elif totals.needs_mp3_tables:
                from featpipe.io.audio.mp3_tables import TABLES

                self._mp3_tables, self._uploaded_mp3_tables = TABLES, self._backend.upload(TABLES)
                self._backend.wait()  # Other streams will use them.
            elif not totals.needed_bytes or not self._grow(totals, len(listing)):
                return totals

    def _grow(self, totals: _Totals, count: int) -> bool:
        """Make the staging memory as large as this batch seems to need, unless it is at its limit."""
        size = float(totals.needed_bytes)
        if not self._backend.on_host and totals.needed_for_samples:
            size *= max(1, min(self._batch_samples / totals.needed_for_samples, count / (totals.utterances + 1)))
        limit = 4 * self.max_samples + 8 * _LEAST_STAGING_BYTES
        if totals.needed_bytes > limit or len(self._staging) + 8 > limit:
            return False
        if not len(self._staging):  # The first few utterances tell more of the batch than the first alone does.
            size = 0
        size = min(max(_SPARE * size, _LEAST_STAGING_BYTES), limit)
        self._staging = self._backend.staging_buffer(int(size) // 8 * 8)
        return True

    def _decode_on_gpu(self, totals: _Totals, dtype: Any, sizes: NDArray[np.int64]) -> Array:
        """An utterance that fails there is declined in `sizes`."""
        backend = self._backend
        frames = backend.upload(self._staging[-totals.frame_bytes :])
        coded = backend.upload(self._staging[: totals.bytes])
        data = backend.empty(totals.samples, dtype)
        failed = (self._decode_mp3 if totals.has_mp3 else self._decode_flac)(totals, frames, coded, data)
        if failed.any():
            ends = sizes.cumsum()
            starts, stops = [0, *ends[failed].tolist()], [*(ends - sizes)[failed].tolist(), len(data)]
            data = namespace(data).concatenate([data[start:stop] for start, stop in zip(starts, stops, strict=True)])
            sizes[failed] = 0
        return data

    def _decode_flac(self, totals: _Totals, frames: Array, coded: Array, out: Array) -> NDArray[np.bool_]:
        """Returns which utterances have a frame that is malformed, though its CRC is right."""
        from featpipe.backends.cuda.runtime import blocks_for, launcher

        decode = launcher(_FLAC_KERNELS, "decode_flac", SAMPLE="float" if totals.is_float else "int16_t")
        failed, count = self._backend.zeros(totals.utterances, np.bool_), totals.frames
        decode(blocks_for(count, _WARP), _WARP, coded, frames, count, out, failed)
        return self._backend.download(failed)

    def _decode_mp3(self, totals: _Totals, frames: Array, coded: Array, out: Array) -> NDArray[np.bool_]:
        """Returns which utterances are too loud to be sound, or have channels that must be alike and are not."""
        from featpipe.backends.cuda.runtime import blocks_for, launcher

        backend, granules = self._backend, 2 if totals.rate >= _LEAST_MPEG1_RATE else 1
        unpack, synthesize = launcher(_MP3_KERNELS, "unpack_mp3"), launcher(_MP3_KERNELS, "synthesize_mp3")
        levels = backend.zeros((totals.utterances, 2), np.float32)
        spectra = backend.empty(min(totals.frames * granules, _MOST_GRANULES) * _SPECTRUM_BYTES, np.uint8)
        frames, lead = frames.reshape(totals.frames, -1), _LEAD_GRANULES // granules
        for end in range(totals.frames, lead, lead - _MOST_GRANULES // granules):  # The frames are listed backwards.
            part = frames[max(0, end - _MOST_GRANULES // granules) : end]
            batch = self._uploaded_mp3_tables, part, len(part), granules
            unpack(blocks_for(len(part), _WARP), _WARP, *batch, coded, spectra)
            synthesize(blocks_for(len(part) * granules, _RUN_GRANULES), _WARP, *batch, spectra, out, levels)
        peaks, spreads = backend.download(levels).T
        return spreads * _LOSSY_MARGIN > peaks
