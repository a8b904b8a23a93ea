"""The input rows that a stream keeps for its next chunk, in a ring that is never copied."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.common.arrays import Array
from featpipe.errors import OptionError


class History(NamedTuple):
    """Put each unfinished item's newest rows, times the gain, in its ring. The output is `chunks.history`."""


class Kernel:
    def __init__(self, spec: History) -> None:
        pass

    def __call__(self, chunks: Chunks, rings: Array) -> None:
        length = rings.shape[1]
        for item in chunks:
            if not item.last:
                newest = np.arange(max(0, item.size - length), item.size)
                rings[item.slot, (item.seen + newest) % length] = chunks.data[item.start + newest] * chunks.gain


def rows_at(chunks: Chunks, item: Item, positions: NDArray[np.int64]) -> NDArray[np.float64]:
    """The input rows at `positions` of the item's utterance, from its chunk or its history."""
    first = max(0, item.seen - (0 if chunks.history is None else chunks.history.shape[1]))
    if positions.size and not first <= positions.min() <= positions.max() < item.seen + item.size:
        raise OptionError(
            f"a step reads the rows {positions.min()} to {positions.max()}, and has {first} to "
            f"{item.seen + item.size - 1}; clip them to the utterance, and check the step's history and timing"
        )
    rows = np.empty(positions.shape + chunks.data.shape[1:])
    old = positions < item.seen
    rows[~old] = chunks.data[item.start - item.seen + positions[~old]] * np.float64(chunks.gain)
    if chunks.history is not None:
        rows[old] = chunks.history[item.slot, positions[old] % chunks.history.shape[1]]
    return rows


def samples_at(chunks: Chunks, item: Item, positions: NDArray[np.int64]) -> NDArray[np.float64]:
    """The same for audio, with zeros before the utterance and after what has come of it."""
    samples, inside = np.zeros(len(positions)), (positions >= 0) & (positions < item.seen + item.size)
    samples[inside] = rows_at(chunks, item, positions[inside])
    return samples


def output_rows(item: Item) -> NDArray[np.int64]:
    """The positions in its utterance of the rows that the item yields."""
    return np.arange(item.done, item.done + item.out_size)


def output_of(item: Item, out: Array) -> Array:
    return out[item.out_start : item.out_start + item.out_size]


def input_of(item: Item, chunks: Chunks) -> Array:
    return chunks.data[item.start : item.start + item.size]
