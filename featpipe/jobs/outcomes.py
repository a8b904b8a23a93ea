"""What became of a run of utterances, as columns."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

FRAME_SECONDS = 0.01  # Features do not say how long they last, so they count at the usual rate.


@dataclasses.dataclass(slots=True)
class Outcomes:
    keys: list[str]
    indexes: NDArray[np.int64]  # Places in the input
    shards: NDArray[np.int64]
    problems: dict[int, str]  # By row: why it is skipped
    seconds: NDArray[np.float64]  # Of audio
    frames: NDArray[np.int64]  # Of output
    offsets: NDArray[np.int64]  # What the sink returned: for an archive, the offset that an scp gives
    stats: dict[int, NDArray[np.float64]]  # By row: the CMVN statistics of its output, if they are wanted

    @classmethod
    def planned(cls, keys: list[str], indexes: NDArray[np.int64], shards: NDArray[np.int64]) -> Self:
        frames, offsets = np.zeros((2, len(keys)), np.int64)
        return cls(keys, indexes, shards, {}, np.zeros(len(keys)), frames, offsets, {})

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]]) -> Self:
        keys, indexes, shards, problems, seconds, frames, offsets, stats = zip(*rows, strict=True)
        problems_, stats_ = ({row: x for row, x in enumerate(column) if x is not None} for column in (problems, stats))
        index, shard, frame, offset = np.array([indexes, shards, frames, offsets], np.int64)
        return cls(list(keys), index, shard, problems_, np.array(seconds), frame, offset, stats_)

    def rows(self, stats: Mapping[int, Any] | None = None) -> Iterator[tuple[Any, ...]]:
        """A tuple for each utterance, in the order of the fields. `stats` stands in for that field."""
        each, stats = range(len(self.keys)), self.stats if stats is None else stats
        places, output = (self.indexes, self.shards), (self.seconds, self.frames, self.offsets)
        columns = *(x.tolist() for x in places), map(self.problems.get, each), *(x.tolist() for x in output)
        return zip(self.keys, *columns, map(stats.get, each), strict=True)

    @property
    def done(self) -> NDArray[np.int64]:
        """The rows of those that are not skipped."""
        rows = np.arange(len(self.keys))
        return np.delete(rows, list(self.problems)) if self.problems else rows
