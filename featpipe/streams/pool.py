"""Many live streams on one device."""

import os
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import NUMPY, Array, namespace, origin_of, to_numpy
from featpipe.backends import get_backend, gpu_problem
from featpipe.backends.reference.online_cmvn import SPEAKER
from featpipe.engine import snapshot
from featpipe.engine.chain import Result
from featpipe.engine.slots import Indices, Slots
from featpipe.engine.step import Signal
from featpipe.engine.timing import Counts
from featpipe.errors import DataError, OptionError, StateError
from featpipe.pipeline import Pipeline, check_one_each, own_values, variants_of
from featpipe.ragged import Ragged
from featpipe.stages.sources import stats_file
from featpipe.streams import saved
from featpipe.streams.saved import Kind

GPU_CAPACITY = 1024  # With device="auto", a pool this large takes the GPU if there is one.
MAX_CAPACITY = 1 << 24


class Pool:
    """Slots, each of which holds one stream at a time. A call that raises ValueError has changed nothing.

    One thread at a time may use a pool. Its streams share a sample rate or a dimension, and a VTLN warp.
    """

    def __init__(self, pipeline: Pipeline, capacity: int, *, sample_rate: float | None = None) -> None:
        check_streamable(pipeline)
        _check_capacity(capacity, 1)
        self.pipeline = pipeline
        takes_gpu = pipeline.device == "auto" and capacity >= GPU_CAPACITY and not gpu_problem()
        self.backend = get_backend("cuda") if takes_gpu else pipeline.backend_for(NUMPY)
        self.slots = Slots(self.backend, capacity)
        with self.backend.active():
            self._attach(
                pipeline.signal_of(np.empty((0, 0)), sample_rate), None if pipeline.has_utterance_params else ()
            )

    @classmethod
    def of_kind(cls, pipeline: Pipeline, capacity: int, kind: Kind) -> Self:
        """For streams whose input is known before they come."""
        pool = cls(pipeline, capacity, sample_rate=kind.signal.rate or None)
        with pool.backend.active():
            pool._attach(*kind)
        return pool

    def __len__(self) -> int:
        return self.slots.capacity

    @property
    def free_slots(self) -> Indices:
        return np.flatnonzero(~self.slots.is_open)

    def open(
        self,
        slots: Any,
        *,
        keys: Sequence[str] | None = None,
        speakers: Sequence[Hashable] | None = None,
        speaker_stats: Any = None,
    ) -> None:
        """Start a stream in each of some free slots. A push to a free slot does this with the defaults.

        `keys` vary the dither; `speakers`, or else `keys`, select from the stages' tables. `speaker_stats` has an entry
        for each slot: Kaldi's statistics, a file's name, or None.
        """
        slots, pipeline = self._checked(slots), self.pipeline
        check_one_each(len(slots), keys=keys, speakers=speakers, speaker_stats=speaker_stats)
        if self.slots.is_open[slots].any():
            raise OptionError(f"slot {slots[self.slots.is_open[slots]][0]} holds a stream; end it or reset it first")
        if not len(slots):
            return
        owns = (
            pipeline.owns(1 if keys is speakers is None else len(slots), keys, speakers)
            if pipeline.has_utterance_params
            else []
        )
        variants = {*map(variants_of, owns), self.kind.variants} - {None}
        if len(variants) > 1:
            raise OptionError("the streams of a pool must share one warp, and one shape of statistics or matrix")
        own = own_values(owns)
        if speaker_stats is not None and any(stats is not None for stats in speaker_stats):
            stage = pipeline.adaptive_stage("speaker_stats")
            own[stage] = _with_speakers(own.get(stage), speaker_stats)
        seeds = pipeline.default_seed if keys is None else list(map(pipeline.seed_of, keys))
        with self.backend.active():
            self._attach(self.kind.signal, variants.pop())
            self.slots.open(slots, seeds, own)

    def push(self, slots: Any, chunks: Ragged, last: Any = None, *, out: Any = None) -> Ragged:
        """Give each slot its next chunk, and get the frames that are now determined.

        Where `last` is true the stream ends and its slot is free. The result's `failed` marks the streams that have
        held a NaN. With `out`, float32 of shape (enough rows, dim), the result is a view of it.
        """
        if not isinstance(chunks, Ragged):
            raise OptionError(f"a pool takes a Ragged with one chunk for each slot, not {type(chunks).__name__}")
        slots, origin, backend = self._checked(slots), origin_of(chunks.data), self.backend
        check_one_each(len(chunks), slots=slots)
        if last is not None and ((last := to_numpy(last)).dtype != bool or last.shape != slots.shape):
            raise OptionError(f"last must be an array of {len(slots)} booleans")
        if out is not None and getattr(out, "itemsize", 0) != 4:  # A list or bfloat16 would be unwrapped into a copy.
            raise OptionError(f"out must be an array of float32, not {getattr(out, 'dtype', type(out).__name__)}")
        sizes, last = chunks.lengths, False if last is None else last
        with origin.ordered():
            data, gain = self.pipeline.prepare(origin.unwrap(chunks.data))
            target = None if out is None else origin_of(out).unwrap(out)
            with backend.active():
                data = backend.upload(data)
                if target is not None and backend.holds(target) and namespace(data).may_share_memory(data, target):
                    data = data.copy()  # Kernels read earlier rows, and keep the newest, after they have written.
                result = self.advance(data, gain, slots, sizes, last, target)
            output = result.ragged(origin.wrap(result.data) if out is None else out[: len(result.data)])
        output.failed |= chunks.failed
        return output

    def speaker_stats(self, slots: Any) -> NDArray[np.float64]:
        """For each slot, Kaldi's statistics (2, dim + 1) of its speaker, its open or ended stream included."""
        slots, stage = self._checked(slots), self.pipeline.adaptive_stage("speaker_stats")
        with self.backend.active():
            if self.slots.chain:
                return self.slots.speaker_stats(slots)
            if stage in self.slots.own:
                return self.backend.download(self.slots.own[stage])[slots, SPEAKER]
        raise OptionError("there are no speaker statistics yet: no features have come")

    def utterance_stats(self, slots: Any) -> NDArray[np.float64]:
        """Like `speaker_stats`, of the stream alone: what to add to a speaker who has several streams at once."""
        slots = self._checked(slots)
        self.pipeline.adaptive_stage("utterance_stats")
        if not self.slots.chain:
            raise OptionError("there are no statistics yet: no features have come")
        with self.backend.active():
            return self.slots.utterance_stats(slots)

    def freeze(self, slots: Any) -> None:
        """From here on, normalise these streams by their present mean and variance."""
        slots = self._open(slots)
        self.pipeline.adaptive_stage("freeze")
        if not self.slots.chain:
            raise OptionError("there is nothing to freeze: no features have come")
        with self.backend.active():
            self.slots.freeze(slots)

    def reset(self, slots: Any) -> None:
        """Drop these slots' streams, with the frames that they still owe."""
        slots = self._checked(slots)
        with self.backend.active():
            self.slots.open(slots, 0, {})
        self.slots.is_open[slots] = False

    def grow(self, capacity: int) -> None:
        """Add free slots, up to `capacity` in all."""
        _check_capacity(capacity, len(self))
        with self.backend.active():
            self.slots.grow(capacity)

    def save(self, slot: int) -> bytes:
        """The whole state of a stream, which goes on undisturbed. Any pool of an equal pipeline can `load` it."""
        [slot] = self._open([slot])
        with self.backend.active():
            return saved.pack(self.pipeline, self.kind, snapshot.take(self.slots, slot))

    def load(self, slot: int, state: bytes) -> None:
        """Go on with a saved stream in `slot`, in place of any that it holds."""
        [slot] = self._checked([slot])
        (signal, variants), arrays = saved.unpack(self.pipeline, state)
        ours = self.kind.signal
        if (any(signal) and any(ours) and signal != ours) or self.kind.variants not in (None, variants):
            raise StateError("the state is of a stream with another sample rate, dimension or warp than this pool's")
        with self.backend.active():
            chain = self.pipeline.chain(self.backend, signal, variants) if any(signal) else None
            snapshot.put(self.slots, slot, chain, arrays)
            self._attach(signal if chain else ours, variants)

    def advance(
        self, data: Array, gain: float, slots: Counts, sizes: Counts, last: Any, out: Array | None = None
    ) -> Result:
        """`push` for checked slots and prepared data on the device: arrays, or plain values for a single slot."""
        state = self.slots
        if data.ndim == 2 and data.shape[1] != (dim := self.kind.signal.dim):
            if len(data) and dim:
                raise DataError(f"a chunk of dimension {data.shape[1]} came to streams of dimension {dim}")
            if not dim:
                self._attach(Signal(data.shape[1]), self.kind.variants)
            data = data.reshape(len(data), self.kind.signal.dim)
        if not isinstance(slots, int) and not (is_open := state.is_open.take(slots)).all():
            if out is not None and state.chain:  # Opening cannot be undone.
                _, totals, _ = state.chain.plan(sizes, slots, last, 0, state.seen[slots] * is_open, state.scratch)
                state.chain.check_out(out, totals[-1])
            self.open(slots[~is_open])
        if not state.chain:  # Only empty chunks of no dimension have come.
            state.is_open[slots] = np.logical_not(last)
            return Result(np.empty((0, 0), np.float32), sizes, np.zeros(np.size(slots), np.int32))
        return state.advance(data, gain, slots, sizes, last, out)

    def _attach(self, signal: Signal, variants: tuple[Hashable, ...] | None) -> None:
        if not self.slots.chain and any(signal) and variants is not None:
            self.slots.attach(self.pipeline.chain(self.backend, signal, variants))
        self.kind = Kind(signal, variants)

    def _checked(self, slots: Any) -> Indices:
        slots = np.atleast_1d(to_numpy(slots))
        if slots.ndim != 1 or (len(slots) and slots.dtype.kind not in "iu"):
            raise OptionError(f"slots must be a flat array of integers, not {slots.dtype} of shape {slots.shape}")
        rising = (slots[1:] > slots[:-1]).all()
        ends = slots[:: max(1, len(slots) - 1)] if rising else slots
        if len(slots) and not (ends.min() >= 0 and ends.max() < len(self)):
            raise OptionError(f"slots run from 0 to {len(self) - 1}, not from {slots.min()} to {slots.max()}")
        slots = slots.astype(np.int64, copy=False)
        if not rising and (counts := np.bincount(slots)).max() > 1:
            raise OptionError(f"slot {counts.argmax()} is given more than once")
        return slots

    def _open(self, slots: Any) -> Indices:
        slots = self._checked(slots)
        if not self.slots.is_open[slots].all():
            raise OptionError(f"slot {slots[~self.slots.is_open[slots]][0]} holds no stream")
        return slots


def check_streamable(pipeline: Pipeline) -> None:
    for stage in pipeline.stages:
        if stage.timing.needs_whole:
            raise OptionError(f"{stage.name}, with these options, needs the whole utterance, so it cannot stream")


def _check_capacity(capacity: int, least: int) -> None:
    if not isinstance(capacity, int | np.integer) or not least <= capacity <= MAX_CAPACITY:
        raise OptionError(f"a pool of {capacity} slots: expected a whole number from {least} to {MAX_CAPACITY}")


def _with_speakers(defaults: NDArray[np.float64] | None, given: Any) -> NDArray[np.float64]:
    """Online CMVN's own values for each slot. A count of 0, as from a stream with no frames, is as good as None."""
    loaded = {
        index: stats_file(os.fspath(stats), True).value if isinstance(stats, str | os.PathLike) else to_numpy(stats)
        for index, stats in enumerate(given)
        if stats is not None
    }
    shapes = {stats.shape for stats in loaded.values()} | (set() if defaults is None else {defaults.shape[2:]})
    if len(shapes) > 1 or len(shape := shapes.pop()) != 2 or shape[0] != 2 or shape[1] < 2:
        raise OptionError("speaker_stats must all have one shape, (2, dim + 1)")
    own = np.zeros((len(given), 2, *shape)) + (0 if defaults is None else defaults)
    own[list(loaded), SPEAKER] = list(loaded.values())
    if not np.isfinite(own).all() or (own[:, SPEAKER, 0, -1] < 0).any():
        raise OptionError("speaker_stats must be finite, with a count of 0 or more")
    return own
