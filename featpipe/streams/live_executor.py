"""The computing half of a multiplexer: it gives each stream a slot in the group of its kind, and runs the batches."""

import collections
import threading
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.common.arrays import Array
from featpipe.common.samples import FULL_SCALE
from featpipe.engine.graph import Graph
from featpipe.engine.step import Signal
from featpipe.errors import DataError, OptionError, StateError
from featpipe.execution.program import Program
from featpipe.io.audio.raw import raw_coding
from featpipe.io.audio.samples import g711_table
from featpipe.ragged import Ragged
from featpipe.stages.lookup import BatchParams, Variants
from featpipe.streams import saved
from featpipe.streams.arrivals import FLOATS, Arrivals, LiveStream
from featpipe.streams.buffers import TransferBuffers
from featpipe.streams.group import StreamGroup
from featpipe.streams.known_speakers import KnownSpeakers
from featpipe.streams.results import Results
from featpipe.streams.saved import StreamKind

# The input of one batch. On the host its arrays then stay in the cache, and on a GPU its memory is bounded.
HOST_BATCH_BYTES = 1 << 20
DEVICE_BATCH_BYTES = 64 << 20
KEPT_GROUPS = 16  # Past this many, the empty ones go, since callers may name any number of sample rates.
_FAILURES = (DataError, OptionError, MemoryError)  # These end the streams that they hit, and no others.

T = TypeVar("T")


class _JoinedPackets(NamedTuple):
    """The input of one batch."""

    group: StreamGroup
    encoding: str
    streams: list[LiveStream]
    data: bytes | memoryview
    sizes: NDArray[np.int64]  # In rows


class LiveExecutor:
    """Any thread may call `look_up` and `prepare`. One thread at a time may use the rest."""

    def __init__(self, program: Program, backend: Backend, max_speakers: float) -> None:
        self.program, self.backend, self.speakers = program, backend, KnownSpeakers(backend, max_speakers)
        self.params_rows: dict[str, int] = {}  # Those of each step that adapts, by its `params_key`
        self._buffers, self._interrupted = TransferBuffers(backend), False
        self._groups: dict[StreamKind, StreamGroup] = {}
        self._looking_up = threading.Lock()

    def look_up(self, stream: LiveStream) -> None:
        """Ask the stages' tables about a new stream. Raises DataError if one has nothing for it."""
        with self._looking_up:
            lookup = self.program.look_up([stream.key], [stream.speaker])
        if isinstance(entry := lookup.entries[0] if lookup else (), str):
            raise DataError(entry)
        stream.params = entry
        if not self.program.follows_speakers:
            stream.speaker = None

    def prepare(self, stream: LiveStream, signal: Signal) -> None:
        """Fix the stream's rate or dimension. Raises ValueError, and changes nothing, if the stages refuse it."""
        with self.backend.active():
            graph = self.program.graph(self.backend, signal, _variants_of(stream))
        if stream.speaker_state:
            self._check_speaker_state(stream.speaker_state, graph)
        self._fix(stream, graph)

    def compute(self, arrivals: Arrivals) -> Results:
        """Streams that fail are added to `arrivals.ended`."""
        self.check_intact()
        self._interrupted = True
        results, fed, rounds = Results(arrivals, []), list(arrivals.packets), arrivals.rounds
        starting = _grouped(arrivals.started, arrivals.started.values())
        computing = _grouped(fed, [rounds.get(stream, 0) for stream in fed]) if rounds else {0: fed}
        with self.backend.active():
            self.release(arrivals.dropped)
            for number in range(1 + max(rounds.values(), default=0)):
                self.start([stream for stream in starting.get(number, ()) if stream not in arrivals.dropped], arrivals)
                for batch in self._batches(computing.get(number, []), arrivals):
                    if output := self._advance(batch, arrivals):
                        results.batches.append((batch.streams, output))
        self._interrupted = False
        return results

    def start(self, streams: list[LiveStream], arrivals: Arrivals) -> None:
        """Give each a slot, and its speaker's present state. One that cannot have them is dropped in `arrivals`."""
        kinds = [StreamKind(stream.signal, _variants_of(stream)) for stream in streams]
        with self.backend.active():
            for kind, alike in _grouped(streams, kinds).items():
                self._start(kind, alike, arrivals)

    def resume(self, stream: LiveStream, state: bytes) -> None:
        """Give the stream a slot with its saved `state`."""
        kind, arrays = saved.unpack(self.program, state)
        group, [slot] = self._free_slots(kind, 1)
        group.load(slot, kind, arrays)
        assert group.slots.graph
        self._fix(stream, group.slots.graph)
        stream.group, stream.slot = group, int(slot)

    def speaker_state(self, name: Hashable) -> bytes | None:
        if (states := self.speakers.states.get(name)) is None:
            return None
        params = {}
        for (key, shape), state in states.items():
            if key not in self.params_rows:
                raise StateError("these speakers were saved by version 0.1; open a stream before asking for one")
            if state.any():  # Else it is the shape of other speakers, whose features have another dimension.
                params[key] = np.concatenate([state[None], np.zeros((self.params_rows[key] - 1, *shape))])
        return saved.pack_speaker(self.program, params)

    def take_speaker_state(self, stream: LiveStream) -> None:
        """The `speaker_state` of a stream that has started replaces what is known of its speaker."""
        params: dict[str, NDArray[np.float64]] = {}
        saved.unpack_speakers(self.program, [stream.speaker_state], params)
        stream.speaker_state = None
        if stream.speaker is not None:
            self.speakers.replace(stream.speaker, {(key, x.shape[2:]): x[0, 0] for key, x in params.items()})

    def release(self, streams: Iterable[LiveStream]) -> None:
        for stream in streams:
            if stream.group:
                stream.group.slots.is_open[stream.slot], stream.group = False, None

    def check_intact(self) -> None:
        if self._interrupted:
            raise StateError("a step was interrupted, and the input that it held is lost; make a new multiplexer")

    def _fix(self, stream: LiveStream, graph: Graph) -> None:
        stream.fix(graph)
        if not self.params_rows:
            self.params_rows = {step.params_key: step.params_rows for step in graph.speaker_steps.values()}

    def _check_speaker_state(self, state: bytes, graph: Graph) -> None:
        steps = graph.speaker_steps.values()
        saved.unpack_speakers(self.program, [state], {x.params_key: np.zeros((1, *x.params_shape)) for x in steps})

    def _start(self, kind: StreamKind, streams: list[LiveStream], arrivals: Arrivals) -> None:
        try:
            group, slots = self._free_slots(kind, len(streams))
            params = BatchParams([stream.params for stream in streams], np.arange(len(streams))).values()
            saved.unpack_speakers(self.program, [stream.speaker_state for stream in streams], params)
            group.slots.open(slots, self.program.seeds([stream.key for stream in streams]), params)
            for stream, slot in zip(streams, slots.tolist(), strict=True):
                stream.group, stream.slot = group, slot
            if known := [x for x in streams if x.speaker in self.speakers.states and not x.speaker_state]:
                with self.speakers.on_device(names := [stream.speaker for stream in known]) as speakers:
                    group.start_speakers(speakers, _slots_of(known), names)
            for stream in streams:
                if stream.speaker_state:
                    self.take_speaker_state(stream)
        except _FAILURES as error:
            self.release(streams)
            if len(streams) == 1:
                arrivals.drop(streams[0], _reason(error))
                return
            for stream in streams:
                self._start(kind, [stream], arrivals)

    def _free_slots(self, kind: StreamKind, count: int) -> tuple[StreamGroup, NDArray[np.int64]]:
        if kind not in self._groups:
            if len(self._groups) >= KEPT_GROUPS:
                self._groups = {other: group for other, group in self._groups.items() if group.slots.is_open.any()}
            self._groups[kind] = StreamGroup(self.program, self.backend, count, kind)
        group = self._groups[kind]
        if (missing := count - len(group.free_slots)) > 0:
            group.grow(group.slots.capacity + max(missing, group.slots.capacity))
        return group, group.free_slots[:count]

    def _batches(self, streams: list[LiveStream], arrivals: Arrivals) -> Iterator[_JoinedPackets]:
        floats, limit = arrivals.as_floats, HOST_BATCH_BYTES if self.backend.on_host else DEVICE_BATCH_BYTES
        for group, members in _grouped(streams, [stream.group for stream in streams]).items():
            if group is None:  # They were dropped, or have had no features.
                continue
            encodings = [FLOATS if stream in floats else stream.encoding for stream in members]
            for encoding, alike in _grouped(members, encodings).items():
                packets = list(map(arrivals.packets.__getitem__, alike))
                lengths = np.fromiter(map(len, packets), np.int64, len(packets))
                sizes = lengths // (4 * group.kind.signal.dim or raw_coding(encoding, 1).block)
                parts = lengths.cumsum() // limit
                ends = (np.flatnonzero(parts[1:] != parts[:-1]) + 1).tolist()
                for span in map(slice, [0, *ends], [*ends, None]):
                    data = self._buffers.joined(packets[span], lengths[span])
                    yield _JoinedPackets(group, encoding, alike[span], data, sizes[span])

    def _advance(self, batch: _JoinedPackets, arrivals: Arrivals) -> Ragged | None:
        group, streams = batch.group, batch.streams
        last = np.fromiter(map(arrivals.ended.__contains__, streams), bool) if arrivals.ended else False
        try:
            result = group.advance(*self._decoded(batch), _slots_of(streams), batch.sizes, last)
            output = result.ragged(self._buffers.download(result.data))
        except _FAILURES as error:
            for stream in streams:
                arrivals.drop(stream, _reason(error))
            self.release(streams)
            return None
        for index in np.flatnonzero(output.failed).tolist():
            arrivals.drop(streams[index], result.reason(index))
        ended = [streams[index] for index in np.flatnonzero(last | output.failed).tolist()]
        if adapted := [stream for stream in ended if stream.speaker is not None and stream not in arrivals.dropped]:
            with self.speakers.on_device(names := [stream.speaker for stream in adapted]) as speakers:
                group.commit_speakers(speakers, _slots_of(adapted), names)
                self.speakers.update(speakers)
        self.release(ended)
        return output

    def _decoded(self, batch: _JoinedPackets) -> tuple[Array, float]:
        """The input on the device, and its gain. Telephone audio crosses the bus as it is, at a byte a sample."""
        upload, data, encoding, dim = self.backend.upload, batch.data, batch.encoding, batch.group.kind.signal.dim
        if dim:
            return upload(np.frombuffer(data, "<f4").reshape(-1, dim)), 1.0
        if encoding == FLOATS:
            return upload(np.frombuffer(data, "<f4")), FULL_SCALE
        if encoding == "s16le":
            return upload(np.frombuffer(data, "<i2")), 1.0
        return upload(g711_table(raw_coding(encoding, 1).kind)).take(upload(np.frombuffer(data, np.uint8))), 1.0


def _variants_of(stream: LiveStream) -> Variants:
    return tuple(params.variant for params in stream.params)


def _slots_of(streams: Sequence[LiveStream]) -> NDArray[np.int64]:
    return np.array([stream.slot for stream in streams], np.int64)


def _reason(error: Exception) -> str:
    return "there was not enough memory for it" if isinstance(error, MemoryError) else str(error)


def _grouped(streams: Iterable[LiveStream], labels: Collection[T]) -> dict[T, list[LiveStream]]:
    if len(distinct := set(labels)) == 1:
        return {distinct.pop(): list(streams)}
    groups = collections.defaultdict(list)
    for stream, label in zip(streams, labels, strict=True):
        groups[label].append(stream)
    return groups
