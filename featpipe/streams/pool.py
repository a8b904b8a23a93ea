"""Many live streams on one device."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import get_backend, gpu_problem
from featpipe.backends.base import Backend
from featpipe.common.arrays import NUMPY, namespace, origin_of, to_numpy
from featpipe.engine.slots import Indices
from featpipe.errors import OptionError
from featpipe.execution.program import HasProgram, Program, check_one_each, keys_and_speakers, program_of
from featpipe.ragged import Ragged
from featpipe.streams import cmvn
from featpipe.streams.group import StreamGroup
from featpipe.streams.saved import StreamKind, unpack

GPU_CAPACITY = 1024  # With device="auto", a pool this large takes the GPU if there is one.
MAX_CAPACITY = 1 << 24


class Pool:
    """Slots, each of which holds one stream at a time. A call that raises ValueError has changed nothing.

    One thread at a time may use a pool. Its streams share a sample rate or a dimension, and a VTLN warp.
    """

    def __init__(self, pipeline: HasProgram, capacity: int, *, sample_rate: float | None = None) -> None:
        _check_capacity(capacity, 1)
        self._program = program = program_of(pipeline)
        kind = StreamKind(program.signal_of(np.empty((0, 0)), sample_rate), None)
        self._backend = backend_for_streams(program, capacity)
        self._group = StreamGroup(program, self._backend, capacity, kind)
        self._slots = self._group.slots

    def __len__(self) -> int:
        return self._slots.capacity

    @property
    def free_slots(self) -> Indices:
        return self._group.free_slots

    def open(
        self,
        slots: Any,
        *,
        keys: Sequence[str] | None = None,
        speakers: Sequence[Hashable] | None = None,
        speaker_stats: Any = None,
        speaker_state: Sequence[bytes | None] | None = None,
    ) -> None:
        """Start a stream in each of some free slots. A push to a free slot does this with the defaults.

        Each argument has an entry for each slot. `keys` vary the dither; `speakers`, or else `keys`, select from the
        stages' tables. An entry of `speaker_state` is what that method gave, or None; one of `speaker_stats`, which is
        for online CMVN alone, is Kaldi's statistics, a file's name, or None.
        """
        slots = self._checked(slots)
        keys, speakers = keys_and_speakers(len(slots), keys, speakers)
        check_one_each(len(slots), speaker_stats=speaker_stats, speaker_state=speaker_state)
        if speaker_stats is not None and speaker_state is not None:
            raise OptionError("streams start from just one of speaker_stats and speaker_state")
        if self._slots.is_open[slots].any():
            raise OptionError(f"slot {slots[self._slots.is_open[slots]][0]} holds a stream; end it or reset it first")
        if len(slots):
            self._group.open(
                slots, keys=keys, speakers=speakers, speaker_stats=speaker_stats, speaker_state=speaker_state
            )

    def push(self, slots: Any, chunks: Ragged, last: Any = None, *, out: Any = None) -> Ragged:
        """Give each slot its next chunk, and get the frames that are now determined.

        Where `last` is true the stream ends and its slot is free. The result's `failed` marks the streams that have
        held a NaN, or whose pasted branches differ in length. With `out`, float32 of shape (enough rows, dim), the
        result is a view of it.
        """
        if not isinstance(chunks, Ragged):
            raise OptionError(f"a pool takes a Ragged with one chunk for each slot, not {type(chunks).__name__}")
        slots, origin, backend = self._checked(slots), origin_of(chunks.data), self._backend
        check_one_each(len(chunks), slots=slots)
        if last is not None and ((last := to_numpy(last)).dtype != bool or last.shape != slots.shape):
            raise OptionError(f"last must be an array of {len(slots)} booleans")
        if out is not None and getattr(out, "itemsize", 0) != 4:  # A list or bfloat16 would be unwrapped into a copy.
            raise OptionError(f"out must be an array of float32, not {getattr(out, 'dtype', type(out).__name__)}")
        sizes, last = chunks.lengths, False if last is None else last
        with origin.ordered():
            data, gain = self._program.prepare_packet(origin.unwrap(chunks.data))
            target = None if out is None else origin_of(out).unwrap(out)
            with backend.active():
                data = backend.upload(data)
                if target is not None and backend.holds(target) and namespace(data).may_share_memory(data, target):
                    data = data.copy()  # Kernels read earlier rows, and keep the newest, after they have written.
                result = self._group.advance(data, gain, slots, sizes, last, target)
            output = result.ragged(origin.wrap(result.data) if out is None else out[: len(result.data)])
        output.failed |= chunks.failed
        return output

    def speaker_state(self, slots: Any) -> list[bytes]:
        """For each slot, all that the pipeline has learnt of its speaker, its open or ended stream included."""
        return self._group.speaker_state(self._checked(slots))

    def speaker_stats(self, slots: Any) -> NDArray[np.float64]:
        """For each slot, Kaldi's statistics (2, dim + 1) of its speaker, its open or ended stream included."""
        return cmvn.speaker_stats(self._slots, self._program.online_cmvn("speaker_stats")[0], self._checked(slots))

    def utterance_stats(self, slots: Any) -> NDArray[np.float64]:
        """Like `speaker_stats`, of the stream alone: what to add to a speaker who has several streams at once."""
        return cmvn.utterance_stats(self._slots, self._program.online_cmvn("utterance_stats")[0], self._checked(slots))

    def freeze(self, slots: Any) -> None:
        """From here on, normalise these streams by their present mean and variance."""
        slots = self._open(slots)
        cmvn.freeze(self._slots, self._program.online_cmvn("freeze")[0], slots)

    def reset(self, slots: Any) -> None:
        """Drop these slots' streams, with the frames that they still owe."""
        self._group.reset(self._checked(slots))

    def grow(self, capacity: int) -> None:
        """Add free slots, up to `capacity` in all."""
        _check_capacity(capacity, len(self))
        self._group.grow(capacity)

    def save(self, slot: int) -> bytes:
        """The whole state of a stream, which goes on undisturbed. Any pool of an equal pipeline can `load` it."""
        [slot] = self._open([slot])
        return self._group.save(slot)

    def load(self, slot: int, state: bytes) -> None:
        """Go on with a saved stream in `slot`, in place of any that it holds."""
        [slot] = self._checked([slot])
        self._group.load(slot, *unpack(self._program, state))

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
        if not self._slots.is_open[slots].all():
            raise OptionError(f"slot {slots[~self._slots.is_open[slots]][0]} holds no stream")
        return slots


def backend_for_streams(program: Program, count: int) -> Backend:
    takes_gpu = program.device == "auto" and count >= GPU_CAPACITY and not gpu_problem()
    return get_backend("cuda") if takes_gpu else program.backend_for(NUMPY)


def _check_capacity(capacity: int, least: int) -> None:
    if not isinstance(capacity, int | np.integer) or not least <= capacity <= MAX_CAPACITY:
        raise OptionError(f"a pool of {capacity} slots: expected a whole number from {least} to {MAX_CAPACITY}")
