"""Streams by key, each in a slot of the pool for its kind of input."""

from typing import NamedTuple

import numpy as np

from featpipe.arrays import NUMPY
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal
from featpipe.errors import DataError
from featpipe.program import Program
from featpipe.streams import saved
from featpipe.streams.group import StreamGroup
from featpipe.streams.saved import Kind


class OpenStream(NamedTuple):
    pool: StreamGroup
    slot: int
    speaker: str | None


class Streams:
    """What outlasts a call: the open streams, the keys of those that failed and have not ended, and the speakers."""

    def __init__(self, pipeline: Program) -> None:
        self.pipeline = pipeline
        self.by_key: dict[str, OpenStream] = {}
        self.failed: dict[str, None] = {}  # A set that keeps its order
        self.speakers = Speakers(pipeline.backend_for(NUMPY))
        self._pools: dict[Kind, StreamGroup] = {}

    def open(self, key: str, speaker: str | None, signal: Signal) -> None:
        lookup = self.pipeline.look_up([key], [speaker])
        variants = next(lookup.runs())[1] if lookup else ()
        if isinstance(variants, str):
            raise DataError(variants)
        pool, slot = self._free_slot(Kind(signal, variants))
        pool.open(np.array([slot]), keys=[key], speakers=[speaker])
        try:
            if speaker is not None and self.pipeline.follows_speakers:
                pool.start_speakers(self.speakers, np.array([slot]), [speaker])
        except DataError:
            pool.reset(np.array([slot]))
            raise
        self.by_key[key] = OpenStream(pool, slot, speaker)

    def restore(self, key: str, speaker: str | None, state: bytes) -> None:
        pool, slot = self._free_slot(saved.unpack(self.pipeline, state)[0])
        pool.load(slot, state)
        self.by_key[key] = OpenStream(pool, slot, speaker)

    def ended(self, key: str) -> None:
        """After its last chunk. Other streams of its speaker may have ended since it began, so it adds only its own."""
        pool, slot, speaker = self.by_key.pop(key)
        if speaker is not None and self.pipeline.follows_speakers:
            pool.commit_speakers(self.speakers, np.array([slot]), [speaker])

    def fail(self, key: str) -> None:
        if stream := self.by_key.pop(key, None):
            stream.pool.reset(np.array([stream.slot]))
        self.failed[key] = None

    def _free_slot(self, kind: Kind) -> tuple[StreamGroup, int]:
        if kind not in self._pools:
            self._pools[kind] = StreamGroup(self.pipeline, self.speakers.backend, 1, kind)
        pool = self._pools[kind]
        if not len(pool.free_slots):
            pool.grow(2 * pool.slots.capacity)
        return pool, int(pool.free_slots[0])
