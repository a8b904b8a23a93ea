"""What the parts of a job hand to each other.

The batcher cuts a `Round` into `JobBatch`es. Workers turn those into `BatchResult`s, which make a `FinishedRound`.
"""

import dataclasses
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, shown
from featpipe.io.files.stamps import command_stamps
from featpipe.io.listing import Listing
from featpipe.jobs.outcomes import Outcomes

if TYPE_CHECKING:
    from featpipe.engine.speakers import Turn
    from featpipe.stages.lookup import BatchParams


class JobBatch(NamedTuple):
    """Some utterances of a round, for one shard and one thread."""

    number: int
    rows: NDArray[np.int64]  # Where its utterances are in the round
    listing: Listing
    shard: int
    params: "BatchParams | None"  # What the stages' tables hold for its utterances
    speaker_turn: "Turn | None"  # Its turn among the batches that share its speakers
    write_after: threading.Event | None  # Set when the batch before it in its shard is written
    written: threading.Event


class BatchResult(NamedTuple):
    """The columns are as in `Outcomes`, by the batch's own rows."""

    number: int
    rows: NDArray[np.int64]
    shard: int
    problems: dict[int, DataError]
    seconds: NDArray[np.float64]
    frames: NDArray[np.int64]
    offsets: NDArray[np.int64]
    stats: dict[int, NDArray[np.float64]]
    archive_size: int = 0  # With --resume: the size of its archive once it is written
    speaker_states: bytes = b""  # With --resume: the states of its speakers once it is computed


class RoundInputs(NamedTuple):
    """What a round is made from. A resume journal keeps a digest of it."""

    # Of each: its key, index, speaker, location, details, span with labels, and stamp
    utterances: list[tuple[Any, ...]]
    command_files: dict[int, dict[str, list[int]]]  # By row: the stamps of the files that its command names

    @classmethod
    def of(cls, listing: Listing, planned: Outcomes) -> "RoundInputs":
        """Files are stamped before they are read, so a change while the job runs is noticed too."""
        absent = [None] * len(listing)
        speakers, details = listing.speakers or absent, listing.details or absent
        locations = listing.locations or absent
        if any(container.is_remote for container in listing.containers):  # A URL may be signed anew.
            locations = [location and shown(location) for location in locations]
        spans = absent if listing.segments is None else listing.segments[:, :3].tolist()
        spans_and_labels = zip(spans, *planned.labels, strict=True)
        columns = (
            listing.keys,
            planned.indexes.tolist(),
            speakers,
            locations,
            details,
            spans_and_labels,
            listing.stamps(),
        )
        commands = {row: x for row, x in enumerate(locations) if x and x.endswith("|")}
        return cls(list(zip(*columns, strict=True)), {row: command_stamps(x) for row, x in commands.items()})


class FinishedRound(NamedTuple):
    outcomes: Outcomes
    inputs: RoundInputs | None
    archive_sizes: dict[int, int]  # By shard
    speaker_states: list[bytes]


class Round(NamedTuple):
    """A run of consecutive utterances, which is recorded when all of it is written."""

    planned: Outcomes  # Its problems are those that show before anything is read.
    inputs: RoundInputs | None  # With --resume

    def finished(self, results: list[BatchResult]) -> FinishedRound:
        planned, results = self.planned, sorted(results, key=lambda result: result.number)
        blank = Outcomes.planned(planned.keys, planned.indexes, planned.shards)
        outcomes = dataclasses.replace(blank, problems=dict(planned.problems), labels=planned.labels)
        for result in results:
            outcomes.seconds[result.rows] = result.seconds
            outcomes.frames[result.rows] = result.frames
            outcomes.offsets[result.rows] = result.offsets
            rows = result.rows.tolist()
            outcomes.problems.update((rows[own], problem) for own, problem in result.problems.items())
            outcomes.stats.update(zip(map(rows.__getitem__, result.stats), result.stats.values(), strict=True))
        return FinishedRound(
            outcomes,
            self.inputs,
            archive_sizes={result.shard: result.archive_size for result in results},
            speaker_states=[result.speaker_states for result in results if result.speaker_states],
        )
