"""Streams by key, each in a slot of the pool for its kind of input."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.engine.step import Signal
from featpipe.errors import DataError
from featpipe.pipeline import Pipeline, variants_of
from featpipe.streams import saved
from featpipe.streams.pool import Pool
from featpipe.streams.saved import Kind


class OpenStream(NamedTuple):
    pool: Pool
    slot: int
    speaker: str | None


class Streams:
    """What outlasts a call: the open streams, the keys of those that failed and have not ended, and the speakers."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.by_key: dict[str, OpenStream] = {}
        self.failed: dict[str, None] = {}  # A set that keeps its order
        self.speakers: dict[str, NDArray[np.float64]] = {}
        self._pools: dict[Kind, Pool] = {}

    def open(self, key: str, speaker: str | None, signal: Signal) -> None:
        variants = variants_of(self.pipeline.own(key, speaker)) if self.pipeline.has_utterance_params else ()
        pool, slot = self._free_slot(Kind(signal, variants))
        known = None if speaker is None else self.speakers.get(speaker)
        if known is not None and known.shape[1] != pool.utterance_stats([slot]).shape[2]:
            raise DataError(f"the earlier streams of its speaker, {speaker}, had dimension {known.shape[1] - 1}")
        pool.open([slot], keys=[key], speakers=[speaker], speaker_stats=[known])
        self.by_key[key] = OpenStream(pool, slot, speaker)

    def restore(self, key: str, speaker: str | None, state: bytes) -> None:
        pool, slot = self._free_slot(saved.unpack(self.pipeline, state)[0])
        pool.load(slot, state)
        self.by_key[key] = OpenStream(pool, slot, speaker)

    def ended(self, key: str) -> None:
        """After its last chunk. Other streams of its speaker may have ended since it began, so it adds only its own."""
        pool, slot, speaker = self.by_key.pop(key)
        if speaker is not None and self.pipeline.follows_speakers():
            [own] = pool.utterance_stats([slot])
            if speaker not in self.speakers:
                self.speakers[speaker] = pool.speaker_stats([slot])[0]
            elif self.speakers[speaker].shape == own.shape:
                self.speakers[speaker] = self.speakers[speaker] + own

    def fail(self, key: str) -> None:
        if stream := self.by_key.pop(key, None):
            stream.pool.reset([stream.slot])
        self.failed[key] = None

    def _free_slot(self, kind: Kind) -> tuple[Pool, int]:
        if kind not in self._pools:
            self._pools[kind] = Pool.of_kind(self.pipeline, 1, kind)
        pool = self._pools[kind]
        if not len(pool.free_slots):
            pool.grow(2 * len(pool))
        return pool, int(pool.free_slots[0])
