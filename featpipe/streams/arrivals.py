"""A multiplexer's record of each stream, and of what has happened to them since its last step."""

import itertools
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.engine.graph import Graph
from featpipe.engine.step import Signal
from featpipe.io.audio.raw import raw_coding
from featpipe.stages.base import UtteranceParams
from featpipe.streams.group import StreamGroup

FLOATS = "f32le"  # Features are held in this encoding too.
FRAMES_PER_SECOND = 100  # Features do not say how long they last, so they count at the usual rate.
Packet: TypeAlias = bytes | bytearray | memoryview


class LiveStream:
    def __init__(self, key: str, speaker: Hashable, encoding: str) -> None:
        self.key, self.speaker, self.encoding = key, speaker, encoding
        self.row_bytes = raw_coding(encoding, 1).block  # Of a sample
        self.signal = Signal()  # For features, it is empty until some have come.
        self.output_shape: tuple[int, ...] = (0,)  # Of a row
        self.params: tuple[UtteranceParams, ...] = ()  # What the stages' tables hold for it
        self.speaker_state: bytes | None = None  # What the caller gave it to start from, until it has started
        self.partial = b""  # The start of a sample whose other bytes have not come
        self.fed_at = 0.0
        self.ending = False  # It takes no more input.
        self.group: StreamGroup | None = None  # Where its state is, between the steps that start and end it
        self.slot = 0

    def fix(self, graph: Graph) -> None:
        """From here on, its input is that of `graph`."""
        self.signal, self.output_shape = graph.input, graph.output.row_shape

    def frames_by_piece(self, rows: int, step: int) -> NDArray[np.int64]:
        """How many frames each piece would have given, if its latest `rows` of input had come `step` at a time."""
        assert self.group and self.group.slots.graph
        seen, seed = self.group.slots.seen[self.slot], self.group.slots.seeds[self.slot]
        return np.diff(self.group.slots.graph.rows(np.append(np.arange(seen - rows, seen, step), seen), False, seed))


class Arrivals:
    """A step works in rounds, each of which starts streams, computes, and adds the ended streams to their speakers.

    One round is enough unless a speaker's stream starts after another of theirs has ended, and so must adapt from it.
    """

    def __init__(self) -> None:
        self.started: dict[LiveStream, int] = {}  # The round in which each starts
        self.packets: dict[LiveStream, Packet] = {}  # Whole rows, in the stream's encoding
        self.as_floats: set[LiveStream] = set()  # Their packets are floats, whatever their encoding is.
        self.rounds: dict[LiveStream, int] = {}  # The round in which each is computed, if that is not the first
        self.ended: dict[LiveStream, str | None] = {}  # With the error, if there is one
        self.dropped: set[LiveStream] = set()  # Those of `ended` that give no more frames
        self.events: dict[tuple[LiveStream, bool], None] = {}  # The starts (false) and the ends (true), in order
        self._speakers: dict[Hashable, tuple[int, bool]] = {}  # The latest round, and whether a stream ends in it

    def start(self, stream: LiveStream) -> None:
        number, has_end = self._speakers.get(stream.speaker, (0, False))
        self.started[stream] = number + has_end
        self._place(stream, number + has_end, False)

    def end(self, stream: LiveStream, error: str | None = None) -> None:
        stream.ending, self.ended[stream] = True, error
        self.packets.setdefault(stream, b"")
        self._place(stream, self._speakers.get(stream.speaker, (0, False))[0], True)

    def drop(self, stream: LiveStream, error: str) -> None:
        stream.ending, self.ended[stream], self.packets[stream] = True, error, b""
        self.dropped.add(stream)

    def forget(self, stream: LiveStream) -> None:
        for streams in self.started, self.packets, self.rounds, self.ended:
            streams.pop(stream, None)
        for is_end in False, True:
            self.events.pop((stream, is_end), None)
        self.as_floats.discard(stream)
        self.dropped.discard(stream)

    def copy(self, streams: Sequence[LiveStream]) -> "Arrivals":
        """What waits for one stream, or for them all."""
        copied = Arrivals()
        copied.packets = {stream: bytes(self.packets[stream]) for stream in streams if stream in self.packets}
        copied.as_floats, copied.dropped = self.as_floats.intersection(streams), self.dropped.intersection(streams)
        copied.started = {stream: self.started[stream] for stream in streams if stream in self.started}
        copied.ended = {stream: self.ended[stream] for stream in streams if stream in self.ended}
        events = itertools.product(streams, (False, True)) if len(streams) == 1 else self.events
        copied.events = {event: None for event in events if event in self.events}
        return copied

    def add(self, other: "Arrivals") -> None:
        """Take over what waits for other streams."""
        self.packets |= other.packets
        self.as_floats |= other.as_floats
        for stream, is_end in other.events:
            other._repeat(stream, is_end, self)
        for stream in other.dropped:
            self.drop(stream, other.ended[stream] or "")

    def seconds(self, stream: LiveStream) -> float:
        """Of the stream's input that waits."""
        row_bytes, rate = self._rows_of(stream)
        return len(self.packets.get(stream, b"")) / row_bytes / rate

    def split(self, seconds: float) -> tuple["Arrivals", "Arrivals"]:
        """At most `seconds` of each stream, and what is left for a later step.

        An end waits for the last of its stream's input, and so does all that its speaker does after it.
        """
        now, later, limits = Arrivals(), Arrivals(), {}
        for stream, packet in self.packets.items():
            row_bytes, rate = self._rows_of(stream)
            if len(packet) > (limit := row_bytes * max(1, int(seconds * rate))):
                limits[stream] = limit
        if not limits:
            return self, later
        now.packets, held_up = dict(self.packets), set()
        for stream, limit in limits.items():
            rest = self.packets[stream]
            later.packets[stream] = rest = rest if isinstance(rest, bytearray) else bytearray(rest)
            now.packets[stream] = rest[:limit]
            del rest[:limit]  # A bytearray drops its start without copying the rest.
        for stream, is_end in self.events:
            waits = stream not in self.dropped and (stream.speaker in held_up or (is_end and stream in limits))
            if waits and stream.speaker is not None:
                held_up.add(stream.speaker)
            if waits and not is_end and stream in now.packets:
                later.packets[stream] = b"".join([now.packets.pop(stream), later.packets.get(stream, b"")])
            self._repeat(stream, is_end, later if waits else now)
        for stream in self.dropped:
            now.drop(stream, self.ended[stream] or "")
        now.as_floats, later.as_floats = self.as_floats, self.as_floats & later.packets.keys()
        return now, later

    def _repeat(self, stream: LiveStream, is_end: bool, into: "Arrivals") -> None:
        if is_end:
            into.end(stream, self.ended[stream])
        else:
            into.start(stream)

    def _rows_of(self, stream: LiveStream) -> tuple[int, float]:
        """The bytes of a row that waits, and the rows in a second."""
        row_bytes = 4 if stream in self.as_floats else 4 * stream.signal.dim or stream.row_bytes
        return row_bytes, stream.signal.rate or FRAMES_PER_SECOND

    def _place(self, stream: LiveStream, number: int, ends: bool) -> None:
        self.events[stream, ends] = None
        if stream.speaker is not None:
            self._speakers[stream.speaker] = number, ends
        if number:
            self.rounds[stream] = number
