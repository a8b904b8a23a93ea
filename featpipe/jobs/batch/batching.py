"""Cuts a source into rounds and batches.

A round is a run of consecutive utterances, and is recorded when all of it is written. It is divided into batches, each
for one shard and one thread. A batch waits only for batches that were cut before it, so threads cannot deadlock.
"""

import itertools
import json
import os
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from featpipe.common import messages
from featpipe.errors import DataError, DeviceError, OptionError, shown
from featpipe.io import limits
from featpipe.io.corpora.source import Source
from featpipe.io.listing import Listing, picked
from featpipe.jobs.batch.rounds import JobBatch, Round, RoundInputs
from featpipe.jobs.outcomes import Outcomes, RepeatedKey
from featpipe.jobs.task import Task

if TYPE_CHECKING:
    from featpipe.engine.speakers import Speakers

# The bytes that a batch aims at. Light work on features should stay in the cache. Otherwise a batch's native work must
# outweigh its Python, which threads cannot run side by side.
CPU_BYTES = 4 << 20
THREADED_BYTES = 8 << 20
GPU_BYTES = 48 << 20
GPU_LIGHT_BYTES = 6 << 20  # The host's copying bounds such a job, and is quickest from its cache.
GPU_THREADS = 16  # More threads than this get smaller batches, which bounds the pinned memory.
BUFFER_BYTES = 18 << 20  # The least that a thread's buffer holds. A longer utterance is taken in pieces.
LEAST_BYTES = 200  # A device that has no memory for this much is of no use.
MOST_BYTES = 1 << 28
MAX_UTTERANCES = 1024
MAX_BATCHES_IN_ROUND = 32
FADING = 0.9  # What is left of the sizes of earlier batches when another is observed
REPEATED = (
    "an earlier utterance has the same key; --path-keys=true tells files of one name apart, "
    "and --key-field takes keys from a label"
)


class Sizing:
    """Sizes are unknown until utterances are opened, so a batch is sized by those before it.

    Threads share it without a lock: it decides speed, never a result.
    """

    def __init__(self, threads: int, *, on_gpu: bool, is_heavy: bool) -> None:
        on_cpu = THREADED_BYTES if is_heavy or threads > 1 else CPU_BYTES
        on_card = GPU_BYTES if is_heavy else GPU_LIGHT_BYTES
        self.target = on_card * GPU_THREADS // max(threads, GPU_THREADS) if on_gpu else on_cpu
        self.capacity = max(BUFFER_BYTES, self.target * 5 // 4)
        if given := os.environ.get("FEATPIPE_BATCH_BYTES"):
            if not given.isdecimal() or not LEAST_BYTES <= int(given) <= MOST_BYTES:
                raise OptionError(f"FEATPIPE_BATCH_BYTES={given}: expected a number from {LEAST_BYTES} to {MOST_BYTES}")
            self.target, self.capacity = int(given), 2 * int(given)
        self.count, self._most = 1, MAX_UTTERANCES  # The utterances of a batch, and the most that it may have
        self.most_held = 4 * threads  # How many batches' bytes a round may hold in memory, however many shards it has
        self._nbytes = self._utterances = 0.0  # Fading sums over recent batches

    @property
    def piece(self) -> int:
        """The bytes of a long utterance to take at a time."""
        return min(self.target, limits.PIECE_BYTES)

    def observe(self, nbytes: float, utterances: int, most: int | None = None) -> None:
        """Learn from a part of a batch. `most` is how many utterances its loader advises."""
        self._nbytes = nbytes = FADING * self._nbytes + nbytes
        self._utterances = count = FADING * self._utterances + utterances
        self._most = self._most if most is None else min(most, MAX_UTTERANCES)
        self.count = max(1, min(self._most, int(self.target * count / max(1.0, nbytes))))

    def shrink(self, failed_bytes: float) -> None:
        """The device had no memory for a batch of this size."""
        if failed_bytes <= LEAST_BYTES:
            raise DeviceError("there is no memory for even the smallest batch; free some, or name another --device")
        self.capacity = min(self.capacity, int(failed_bytes) // 2)
        self.target = min(self.target, self.capacity // 2)


class Batcher:
    """Gives each utterance its speaker and its shard. Without `speaker_of`, the source may name speakers."""

    def __init__(self, task: Task, source: Source, speaker_of: Mapping[str, str] | None) -> None:
        self._task, self._source, self._speaker_of = task, source, speaker_of
        self._shards = task.shards or 1
        self._homes: dict[str, int] = {}  # Each speaker's shard
        self._seen: set[str] = set()
        self._written: dict[int, threading.Event] = {}
        self.taken, self._numbers = 0, itertools.count()

    def rounds(self, sizing: Sizing, speakers: "Speakers | None") -> Iterator[tuple[Round, list[JobBatch]]]:
        width = min(self._shards, MAX_BATCHES_IN_ROUND)
        while taken := self.take(sizing.count * width, sizing.target * min(width, sizing.most_held)):
            if len(taken[1]):
                yield taken[0], self._cut(*taken, sizing.count, speakers)

    def take(self, count: int, nbytes: int) -> tuple[Round, Listing] | None:
        """Up to `count` utterances of the source, less those of shards that are done elsewhere."""
        if (listing := self._source.take(count, nbytes)) is None:
            return None
        task, indexes = self._task, np.arange(self.taken, self.taken + len(listing))
        repeats = self._repeats(listing.keys)
        self.taken += len(listing)
        if self._speaker_of is not None:
            listing.speakers = list(map(self._speaker_of.get, listing.keys))
        shards = indexes % self._shards if listing.speakers is None else self._shards_of(listing.speakers)
        if task.only_shard is not None:
            rows = np.flatnonzero(shards == task.only_shard)
            listing, indexes, shards = listing.select(rows), indexes[rows], shards[rows]
        planned = Outcomes.planned(listing.keys, indexes, shards)
        for row, index in enumerate(indexes.tolist() if repeats else ()):
            if index in repeats:
                planned.problems[row] = RepeatedKey(REPEATED, where=listing.entry(row).where, key=listing.keys[row])
        if listing.speakers and None in listing.speakers:
            table = task.utt2spk or task.spk2utt or f"the field {task.reading.speaker_field}"
            for row in (row for row, name in enumerate(listing.speakers) if name is None):
                planned.problems.setdefault(row, _lack(listing, row, f"{table} gives it no speaker"))
        for name, _ in task.fields:
            values = listing.fields[name]
            planned.labels.append(list(map(_label, values)))
            others = ", ".join(other for other in listing.field_names if other != name)[:200]
            cause = f"it has no field {name}" + (f"; the corpus has {others}" if others else "")
            for row in (row for row, value in enumerate(values) if value is None):
                planned.problems.setdefault(row, _lack(listing, row, cause))
        return Round(planned, RoundInputs.of(listing, planned) if task.resume else None), listing

    def _repeats(self, keys: list[str]) -> set[int]:
        """The indexes of those of the next keys that are skipped, because they have come before."""
        limits.check_key_count(len(self._seen), shown(self._source.name))
        if len(distinct := set(keys)) == len(keys) and self._seen.isdisjoint(distinct):
            self._seen |= distinct
            return set()
        repeats = set()
        for index, key in enumerate(keys, self.taken):
            if key in self._seen and self._task.as_kaldi:
                text = f"the key {key} stands more than once in the input, and in the output"
                messages.warn(text, topic="repeated keys")
            elif key in self._seen:
                repeats.add(index)
            self._seen.add(key)
        return repeats

    def _shards_of(self, speakers: list[str | None]) -> NDArray[np.int64]:
        """Speakers go to the shards in turn, as they first appear."""
        homes: dict[str | None, int] = {}
        for name in filter(None, dict.fromkeys(speakers)) if self._shards > 1 else ():
            homes[name] = self._homes.setdefault(name, len(self._homes) % self._shards)
        return np.fromiter(map(homes.get, speakers, itertools.repeat(0)), np.int64, len(speakers))

    def _cut(self, round_: Round, listing: Listing, count: int, speakers: "Speakers | None") -> list[JobBatch]:
        program, outcomes, batches = self._task.program, round_.planned, []
        rows, params = outcomes.done, None
        if program and program.has_utterance_params and len(rows):  # Tables must be asked in input order.
            params = program.look_up(picked(listing.keys, rows), listing.speakers and picked(listing.speakers, rows))
        shards = outcomes.shards[rows]
        for shard in dict.fromkeys(shards.tolist()):
            members = np.flatnonzero(shards == shard)
            step = -(-len(members) // max(1, round(len(members) / count)))
            for part in (members[start : start + step] for start in range(0, len(members), step)):
                own = listing if len(part) == len(listing) else listing.select(rows[part])
                turn = speakers.reserve(own.speakers) if speakers is not None and own.speakers else None
                before, self._written[shard] = self._written.get(shard), threading.Event()
                batch = JobBatch(
                    number=next(self._numbers),
                    rows=rows[part],
                    listing=own,
                    shard=shard,
                    params=None if params is None else params[part],
                    speaker_turn=turn,
                    write_after=before,
                    written=self._written[shard],
                )
                batches.append(batch)
        return batches


def _lack(listing: Listing, row: int, cause: str) -> DataError:
    """A line that is damaged lacks everything, so its damage is the better reason."""
    entry = listing.entry(row)
    return entry.located(entry.damage or DataError(cause))


def _label(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
