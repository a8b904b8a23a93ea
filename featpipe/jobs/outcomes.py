"""What became of a run of utterances, as columns."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError

FRAME_SECONDS = 0.01  # Features do not say how long they last, so they count at the usual rate.


class LeftOut(DataError):
    """An utterance that a filter such as --min-duration keeps out of the output. That is no failure."""


class RepeatedKey(DataError):
    """An utterance whose key belongs to an earlier one."""


@dataclasses.dataclass(slots=True)
class Outcomes:
    keys: list[str]
    indexes: NDArray[np.int64]  # Positions in the input
    shards: NDArray[np.int64]
    problems: dict[int, DataError]  # By row: why it is not written
    seconds: NDArray[np.float64]  # Of audio, after the stages that change its length
    frames: NDArray[np.int64]  # Of output
    offsets: NDArray[np.int64]  # What the sink returned: for an archive, the offset that an scp gives
    stats: dict[int, NDArray[np.float64]]  # By row: the CMVN statistics of its output, if they are wanted
    labels: list[list[str]]  # A column for each field that the task writes

    @classmethod
    def planned(cls, keys: list[str], indexes: NDArray[np.int64], shards: NDArray[np.int64]) -> Self:
        frames, offsets = np.zeros((2, len(keys)), np.int64)
        seconds = np.zeros(len(keys))
        return cls(keys, indexes, shards, {}, seconds=seconds, frames=frames, offsets=offsets, stats={}, labels=[])

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]]) -> Self:
        keys, indexes, shards, problems, seconds, frames, offsets, stats, *labels = zip(*rows, strict=True)
        return cls(
            keys=list(keys),
            indexes=np.array(indexes, np.int64),
            shards=np.array(shards, np.int64),
            problems={row: problem for row, problem in enumerate(problems) if problem is not None},
            seconds=np.array(seconds),
            frames=np.array(frames, np.int64),
            offsets=np.array(offsets, np.int64),
            stats={row: matrix for row, matrix in enumerate(stats) if matrix is not None},
            labels=list(map(list, labels)),
        )

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """A tuple for each utterance, in the order of the fields."""
        each = range(len(self.keys))
        return zip(
            self.keys,
            self.indexes.tolist(),
            self.shards.tolist(),
            map(self.problems.get, each),
            self.seconds.tolist(),
            self.frames.tolist(),
            self.offsets.tolist(),
            map(self.stats.get, each),
            *self.labels,
            strict=True,
        )

    @property
    def done(self) -> NDArray[np.int64]:
        """The rows of those that are written."""
        rows = np.arange(len(self.keys))
        return np.delete(rows, list(self.problems)) if self.problems else rows
