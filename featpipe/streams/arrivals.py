"""A multiplexer's record of each stream, and of what has happened to them since its last step."""

from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.engine.graph import Graph
from featpipe.engine.step import Signal
from featpipe.io.audio.raw import raw_coding
from featpipe.stages.base import UtteranceParams
from featpipe.streams.group import StreamGroup

FLOATS = "f32le"  # Features are held in this encoding too.
Packet: TypeAlias = bytes | bytearray | memoryview


class LiveStream:
    def __init__(self, key: str, speaker: Hashable, encoding: str) -> None:
        self.key, self.speaker, self.encoding = key, speaker, encoding
        self.row_bytes = raw_coding(encoding, 1).block  # Of a sample
        self.signal = Signal()  # For features, it is empty until some have come.
        self.output_dim = 0
        self.params: tuple[UtteranceParams, ...] = ()  # What the stages' tables hold for it
        self.partial = b""  # The start of a sample whose other bytes have not come
        self.fed_at = 0.0
        self.ending = False  # It takes no more input.
        self.group: StreamGroup | None = None  # Where its state is, between the steps that start and end it
        self.slot = 0

    def fix(self, graph: Graph) -> None:
        """From here on, its input is that of `graph`."""
        self.signal, self.output_dim = graph.input, graph.output.dim

    def frames_by_piece(self, rows: int, step: int) -> NDArray[np.int64]:
        """How many frames each piece would have given, if its latest `rows` of input had come `step` at a time."""
        assert self.group and self.group.slots.graph
        seen = self.group.slots.seen[self.slot]
        return np.diff(self.group.slots.graph.rows(np.append(np.arange(seen - rows, seen, step), seen), False))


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
        self.packets.pop(stream, None)
        self.ended.pop(stream, None)

    def _place(self, stream: LiveStream, number: int, ends: bool) -> None:
        if stream.speaker is not None:
            self._speakers[stream.speaker] = number, ends
        if number:
            self.rounds[stream] = number
