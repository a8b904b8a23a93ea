"""Live streams of one kind on one back end. `Stream`, `Pool` and the multiplexer check arguments and call this."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.common.arrays import Array
from featpipe.engine.graph import Result
from featpipe.engine.plan import totals_of
from featpipe.engine.slots import Indices, Slots
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal
from featpipe.engine.timing import Counts
from featpipe.errors import DataError, OptionError, StateError
from featpipe.execution.program import DEFAULT_KEY, Program
from featpipe.stages.lookup import Variants
from featpipe.streams import cmvn, saved
from featpipe.streams.saved import StreamKind


class StreamGroup:
    """A method that raises ValueError has changed no stream. Slots are distinct int64 within the capacity."""

    def __init__(self, program: Program, backend: Backend, capacity: int, kind: StreamKind) -> None:
        check_streamable(program)
        self.program, self.backend, self.slots = program, backend, Slots(backend, capacity)
        with backend.active():
            self._attach(kind.signal, kind.variants if program.has_utterance_params else ())

    @property
    def free_slots(self) -> Indices:
        return np.flatnonzero(~self.slots.is_open)

    def open(
        self,
        slots: Indices,
        *,
        keys: Sequence[str] | None = None,
        speakers: Sequence[Hashable] | None = None,
        speaker_stats: Any = None,
        speaker_state: Sequence[bytes | None] | None = None,
    ) -> None:
        """Start a stream in each of some free slots. The arguments are those of `Pool.open`."""
        program, params = self.program, {}
        signal, variants = self.kind
        if program.has_utterance_params:
            lookup = program.look_up([DEFAULT_KEY] * len(slots) if keys is None else keys, speakers)
            assert lookup
            for _, kind in lookup.runs():
                if isinstance(kind, str):
                    raise DataError(kind)
                if variants not in (None, kind):
                    raise OptionError(
                        "the streams of a pool must share one warp, and one shape of statistics or matrix"
                    )
                variants = kind
            params = lookup.values()
        if speaker_stats is not None and any(stats is not None for stats in speaker_stats):
            key, _ = program.online_cmvn("speaker_stats")
            params[key] = cmvn.with_speaker_stats(params.get(key), speaker_stats)
        if speaker_state is not None:
            saved.unpack_speakers(program, speaker_state, params)
        with self.backend.active():
            self._attach(signal, variants)
            self.slots.open(slots, program.seeds(keys), params)

    def advance(
        self, data: Array, gain: float, slots: Counts, sizes: Counts, last: Any, out: Array | None = None
    ) -> Result:
        """`Pool.push` for prepared data on the device, within `backend.active()`.

        The arguments are arrays, or plain values for a single open slot.
        """
        state = self.slots
        if data.ndim == 2 and data.shape[1] != (dim := self.kind.signal.dim):
            if len(data) and dim:
                raise DataError(f"a chunk of dimension {data.shape[1]} came to streams of dimension {dim}")
            if not dim:
                self._attach(Signal(data.shape[1]), self.kind.variants)
            data = data.reshape(len(data), self.kind.signal.dim)
        if not isinstance(slots, int) and not (is_open := state.is_open.take(slots)).all():
            if out is not None and state.graph:  # Opening cannot be undone.
                seeds, seen = state.seeds[slots], state.seen[slots] * is_open
                plans, _ = state.graph.plan(sizes, slots, last, seeds, seen, state.scratch)
                state.graph.check_out(out, totals_of(plans)[-1])
            self.open(slots[~is_open])
        if not state.graph:  # Only empty chunks of no dimension have come.
            state.is_open[slots] = np.logical_not(last)
            return Result(np.empty((0, 0), np.float32), np.atleast_1d(sizes), np.zeros(np.size(slots), np.int32))
        return state.advance(data, gain, slots, sizes, last, out)

    def reset(self, slots: Indices) -> None:
        with self.backend.active():
            self.slots.open(slots, 0, {})
        self.slots.is_open[slots] = False

    def grow(self, capacity: int) -> None:
        with self.backend.active():
            self.slots.grow(capacity)

    def save(self, slot: int) -> bytes:
        with self.backend.active():
            return saved.pack(self.program, self.kind, self.slots, slot)

    def load(self, slot: int, kind: saved.StreamKind, arrays: dict[str, NDArray[Any]]) -> None:
        """From what `saved.unpack` gave."""
        (signal, variants), ours = kind, self.kind.signal
        if (any(signal) and any(ours) and signal != ours) or self.kind.variants not in (None, variants):
            raise StateError("the state is of a stream with another sample rate, dimension or warp than this pool's")
        with self.backend.active():
            graph = self.program.graph(self.backend, signal, variants or ()) if any(signal) else None
            saved.put(self.slots, slot, graph, arrays)
            self._attach(signal if graph else ours, variants)

    def start_speakers(self, speakers: Speakers, slots: Indices, names: Sequence[Hashable]) -> None:
        """Start streams that were just opened from their speakers' states. The group's kind must be known."""
        assert self.slots.graph
        ours = {carrier.key for carrier in self.slots.graph.carriers.values()}
        with self.backend.active(), speakers.reserve(names) as turn:
            for key in speakers.keys - ours:
                for name, state in zip(turn.names, self.backend.download(turn.states(key)), strict=True):
                    if state.any():
                        raise DataError(f"the earlier streams of its speaker, {name}, had another dimension")
            self.slots.carry_speakers(turn, slots, names, commit=False)

    def commit_speakers(self, speakers: Speakers, slots: Indices, names: Sequence[Hashable]) -> None:
        """Add ended streams to their speakers, in order. Each adds only itself, so a speaker's streams may overlap."""
        with self.backend.active(), speakers.reserve(names) as turn:
            self.slots.carry_speakers(turn, slots, names, commit=True)

    def speaker_state(self, slots: Indices) -> list[bytes]:
        """Each slot's speaker, with the slot's latest stream added unless that failed."""
        backend, graph, numbers = self.backend, self.slots.graph, range(len(slots))
        params: dict[str, NDArray[np.float64]] = {}
        with backend.active(), Speakers(backend).reserve(numbers) as turn:
            if graph:
                self.slots.carry_speakers(turn, slots, numbers, commit=True)
                for carrier in graph.carriers.values():
                    array = params[carrier.step.params_key] = np.zeros((len(slots), *carrier.step.params_shape))
                    array[:, 0] = backend.download(turn.states(carrier.key))
            else:  # No features have come, so the speakers are as they were given.
                for key, values in self.slots.utterance_params.items():
                    if self.program.leaves[int(key.partition(".")[0])].follows_speakers:
                        params[key] = backend.download(values[backend.upload(slots)])
        return [saved.pack_speaker(self.program, {key: x[n] for key, x in params.items()}) for n in numbers]

    def _attach(self, signal: Signal, variants: Variants | None) -> None:
        if not self.slots.graph and any(signal) and variants is not None:
            self.slots.attach(self.program.graph(self.backend, signal, variants))
        self.kind = StreamKind(signal, variants)


def check_streamable(program: Program) -> None:
    if name := program.whole_stage:
        raise OptionError(f"{name}, with these options, needs the whole utterance, so it cannot stream")
