"""From an index's records back to utterances that the job engine can read.

Most are read where they lie. The others come from blocks that are read whole: a row group, a stretch of a tar on a
server, or a recording that has to be decoded from its start. Their bytes wait in memory until their batch is made.
"""

import dataclasses
import functools
import mmap
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError
from featpipe.io.audio.checks import accepted
from featpipe.io.audio.wav_writing import wav_header
from featpipe.io.corpora.layouts import group_reader
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import GroupReader, Lister, Utterance
from featpipe.io.files.opener import InputFile
from featpipe.io.files.stamps import is_file
from featpipe.io.listing import Listing
from featpipe.io.recipes.commands import Sox
from featpipe.io.tables.reader import Entry
from featpipe.training.index import Index, Record
from featpipe.training.inputs import Inputs
from featpipe.training.sampler import WINDOW_BYTES, Rows, stable_order

OPEN_SHARDS = 64  # Whose footers or directories are kept
READERS = 4
MAPPED_BYTES = 64 << 10
MOST_AHEAD = 100_000  # Utterances, however small they are


class Fetcher:
    """Threads may share it."""

    def __init__(self, inputs: Inputs, *, allow_damaged: bool = False) -> None:
        self._inputs, self._allow_damaged = inputs, allow_damaged
        self._group_readers = functools.lru_cache(OPEN_SHARDS)(functools.partial(group_reader, reading=inputs.reading))
        self._plain_reading = Reading(inputs.reading.kind, raw=inputs.reading.raw)  # Fields come from the index.
        self._opening = threading.Lock()

    def utterance(self, record: Record) -> Utterance:
        """The utterance that a record describes. Its bytes are not read yet."""
        inputs, span = self._inputs, record.span
        return Utterance(
            key=record.key,
            where=record.where,
            location=inputs.real(record.location),
            offset=record.offset,
            length=record.length,
            container=inputs.container(record.location) if record.group or record.length >= 0 else None,
            span=(span[0], span[1], int(span[2]), int(span[3])) if span else None,
            effects=tuple(Sox(*effect) for effect in record.effects),
        )

    def listing(self, utterances: Sequence[Utterance]) -> Listing:
        """Either all of them have their contents, or none has."""
        inputs = self._inputs
        listing = Lister(self._plain_reading, inputs.opener()).listing(utterances)
        listing.allows_commands = inputs.allows_recipes
        if listing.contents is None:  # A line of an scp may name a command, or an offset in an archive.
            named, is_member = Listing.of(listing.files), listing.lengths >= 0
            listing.files, listing.offsets = named.files, np.where(is_member, listing.offsets, named.offsets)
            archives = {named.files[row] for row in np.flatnonzero(named.offsets >= 0).tolist()}
            listing.containers = [*listing.containers, *map(inputs.container, filter(is_file, archives))]
        return listing

    def block(self, records: Sequence[Record]) -> list[Utterance]:
        """Utterances of one block, each with its own copy of its bytes, or with a problem."""
        utterances = list(map(self.utterance, records))
        shard = utterances[0].container
        if shard is None:
            listing = self.listing(utterances)
            return [self._decoded(utterance, listing.entry(row)) for row, utterance in enumerate(utterances)]
        if not (records[0].group or shard.is_remote):
            return utterances
        try:
            values = self._from_group(shard, records) if records[0].group else _from_stretch(shard, records)
        except DataError as error:
            return [dataclasses.replace(utterance, problem=str(error)) for utterance in utterances]
        finally:
            shard.check_unchanged()
        for utterance, value in zip(utterances, values, strict=True):
            utterance.contents = _kept(value)
        return utterances

    def _from_group(self, shard: InputFile, records: Sequence[Record]) -> list[memoryview]:
        with self._opening:  # Or each thread would read the footer.
            read: GroupReader = self._group_readers(shard)
        groups = [record.group for record in records if record.group]
        values = read(groups[0][0])
        return [values[row] for _, row in groups]

    def _decoded(self, utterance: Utterance, entry: Entry) -> Utterance:
        """A span of a recording, as a WAV file of its own."""
        try:
            with entry.open() as rows:
                samples = accepted(rows, allow_damaged=self._allow_damaged).read()
                header = wav_header(len(samples), samples.shape[1], rows.rate, floats=samples.dtype != np.int16)
        except DataError as error:
            return dataclasses.replace(utterance, problem=error.cause)
        stored = samples.astype("<i2") if samples.dtype == np.int16 else (samples / FULL_SCALE).astype("<f4")
        return Utterance(utterance.key, utterance.where, contents=_kept(header + stored.tobytes()))


def _kept(value: bytes | memoryview) -> bytes | memoryview:
    """A copy. A large one has pages of its own, since malloc would keep what each reading thread once needed."""
    if len(value) < MAPPED_BYTES:
        return bytes(value)
    pages = mmap.mmap(-1, len(value), mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0))
    pages.write(value)
    return memoryview(pages)


def _from_stretch(shard: InputFile, records: Sequence[Record]) -> list[memoryview]:
    start, end = min(x.offset for x in records), max(x.offset + x.length for x in records)
    with shard.open_packed() as file:  # `Fetcher.block` checks afterwards that it has not changed.
        file.seek(start)
        stretch = memoryview(file.read(end - start))
    return [stretch[record.offset - start :][: record.length] for record in records]


Fetched = tuple[Future[list[Utterance]], int]  # A block that is being read, and an utterance's number in it


class ReadAhead:
    """Reads the blocks of a rank's `rows` once each, in the order of their first use, and a window's bytes ahead."""

    def __init__(self, fetcher: Fetcher, index: Index, rows: Rows) -> None:
        self._fetcher, self._index = fetcher, index
        self._rows = rows if index.facts["holds_blocks"] else rows[:0]
        self._blocks = index.blocks[self._rows]
        self._by_block = stable_order(self._blocks)  # Positions in `rows`
        self._blocks.sort()
        self._fetched: dict[int, Fetched] = {}  # By position
        self._next = self._held_bytes = 0  # Every position before `_next` has been asked for.
        self._pool = ThreadPoolExecutor(READERS, "featpipe")

    def take(self, span: slice) -> list[Fetched | None]:
        """For the next positions, in order. None is for an utterance that is read where it lies."""
        index, rows, start, end = self._index, self._rows, span.start, span.stop
        while self._next < min(len(rows), end + MOST_AHEAD) and (self._next < end or self._held_bytes < WINDOW_BYTES):
            if index.nbytes[rows[self._next]] and self._next not in self._fetched:
                self._ask_for(index.blocks[rows[self._next]])
            self._next += 1
        self._held_bytes -= int(index.nbytes[rows[start:end]].sum())
        return [self._fetched.pop(position, None) for position in range(start, end)]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._fetched.clear()

    def _ask_for(self, block: np.uint32) -> None:
        positions = self._by_block[self._blocks.searchsorted(block) : self._blocks.searchsorted(block, "right")]
        rows = self._rows[positions]
        future = self._pool.submit(lambda: self._fetcher.block(self._index.records(rows)))
        self._fetched.update((position, (future, number)) for number, position in enumerate(positions.tolist()))
        self._held_bytes += int(self._index.nbytes[rows].sum())


def claim(fetched: Fetched) -> Utterance:
    """Waits for the utterance and takes its bytes out of its block, so that memory is freed as a window is used up."""
    future, number = fetched
    utterance = future.result()[number]
    future.result()[number] = dataclasses.replace(utterance, contents=None)
    return utterance
