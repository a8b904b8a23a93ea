"""Plans an epoch: which utterances make each batch of each rank. It reads nothing, and every rank gets the same plan.

Blocks are shuffled and cut into windows. A window is sorted by length and cut into batches, which are shuffled. Then
batches are split until all the ranks have equally many.

A saved state is replayed through these functions, so any change to their results needs a new version of the state.
That is also why they use a bit generator's raw output, which NumPy keeps the same in every release.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

WINDOW_BATCHES = 1000
WINDOW_BYTES = 384 << 20  # A loader may have to hold a window's blocks in memory.
JITTER = 0.03  # Lengths are sorted with this much noise, so that an utterance has new neighbours in each epoch.
LEAST_SECONDS = 0.01  # A shorter utterance counts as this long.

Rows: TypeAlias = NDArray[np.uint32]  # Numbers of utterances in the corpus
Spans: TypeAlias = NDArray[np.int64]  # The last axis has the start and the end of a batch within some rows.


class Columns(NamedTuple):
    """Of a corpus, with a value for each utterance."""

    seconds: NDArray[np.float64]
    blocks: NDArray[np.uint32]  # They count up from 0. Utterances that are best read together have the same number.
    nbytes: NDArray[np.uint32]  # What it takes in its block, or 0 if it is read alone


class Dealing(NamedTuple):
    """How batches are made and shared out. One of the two bounds is 0."""

    ranks: int
    batch_seconds: float
    batch_size: int


class Plan(NamedTuple):
    rows: Rows
    spans: Spans  # (ranks, steps, 2)
    repeats: NDArray[np.bool_]  # (ranks, steps): the batches that only fill a step, with an utterance of another

    @property
    def steps(self) -> int:
        return self.spans.shape[1]

    def of_rank(self, rank: int) -> tuple[Rows, NDArray[np.int64]]:
        """The rows of its batches, one batch after another, and the size of each."""
        starts, ends = self.spans[rank].T
        return self.rows[_ranges(starts, ends - starts)], ends - starts

    def left_after(self, steps: int) -> Rows:
        """The rows that no rank has had in so many steps, in the corpus's order."""
        starts, ends = self.spans[:, :steps].reshape(-1, 2).T
        return np.sort(np.delete(self.rows, _ranges(starts, ends - starts)))


def plan_epoch(
    corpus: Columns,
    rows: Rows,
    dealing: Dealing,
    *,
    seed: int | None,
    epoch: int,
    earlier: Sequence[tuple[Dealing, int]] = (),
) -> Plan:
    """The batches of `rows`, less those that steps under `earlier` dealings took. With no seed, nothing is random."""
    bits = None if seed is None else np.random.PCG64([seed, epoch])
    for used, steps in earlier:
        rows = _plan(corpus, rows, used, bits).left_after(steps)
    return _plan(corpus, rows, dealing, bits)


def _plan(corpus: Columns, rows: Rows, dealing: Dealing, bits: np.random.PCG64 | None) -> Plan:
    ranks = dealing.ranks
    if not len(rows):
        return Plan(rows, np.empty((ranks, 0, 2), np.int64), np.empty((ranks, 0), bool))
    blocks = int(corpus.blocks[-1]) + 1
    rows = rows.copy() if bits is None else rows[stable_order(_random(bits, blocks)[corpus.blocks[rows]])]
    has_blocks = blocks < len(corpus.blocks)
    seconds = corpus.seconds[rows]
    shares = np.reciprocal(_counts(seconds, dealing), dtype=np.float32)  # The part of a batch that each takes
    # With blocks, each rank has a stretch of its own, so that it reads no others.
    edges = _equal_parts(shares, ranks) if has_blocks else np.array([0, len(rows)])
    shares /= WINDOW_BATCHES  # Now the part of a window
    if corpus.nbytes.any():
        np.maximum(shares, corpus.nbytes[rows].astype(np.float32) / WINDOW_BYTES, out=shares)
    stretches = [
        _batches(rows[start:end], seconds[start:end], shares[start:end], dealing, bits) + start
        for start, end in itertools.pairwise(edges)
    ]
    steps = max(map(len, stretches))
    if has_blocks and np.diff(edges).min() >= steps:
        return Plan(rows, np.stack([_split(spans, steps) for spans in stretches]), np.zeros((ranks, steps), bool))
    steps = math.ceil(sum(map(len, stretches)) / ranks)
    spans = _split(np.concatenate(stretches), steps * ranks)
    numbers = np.arange(steps * ranks).reshape((ranks, steps), order="C" if has_blocks else "F")
    return Plan(rows, spans[numbers % len(spans)], numbers >= len(spans))


def _batches(
    rows: Rows,
    seconds: NDArray[np.float64],
    shares: NDArray[np.float32],
    dealing: Dealing,
    bits: np.random.PCG64 | None,
) -> Spans:
    """Sorts each window of `rows` in place, and gives its batches."""
    edges = _equal_parts(shares, max(1, math.ceil(shares.sum(dtype=np.float64))))
    edges[:-1] -= edges[:-1] % (dealing.batch_size or 1)  # Only the last window leaves a smaller batch.
    batches = [np.empty((0, 2), np.int64)]
    for start, end in itertools.pairwise(np.unique(edges).tolist()):
        window, lengths = rows[start:end], np.maximum(seconds[start:end], LEAST_SECONDS)
        noisy = lengths if bits is None else lengths * (1 + JITTER * 2.0**-32 * _random(bits, len(window)))
        order = stable_order(~noisy.astype(np.float32).view(np.uint32))  # The bits of positive floats sort as they do.
        window[:] = window[order]
        spans = _cut(lengths[order], dealing) + start
        batches.append(spans if bits is None else spans[stable_order(_random(bits, len(spans)))])
    return np.concatenate(batches)


def _cut(seconds: NDArray[np.float64], dealing: Dealing) -> Spans:
    """The batches of lengths that roughly fall."""
    counts = _counts(np.maximum.accumulate(seconds[::-1])[::-1], dealing)
    edges = [0]
    while edges[-1] < len(seconds):
        edges.append(min(edges[-1] + int(counts[edges[-1]]), len(seconds)))
    if dealing.batch_seconds and len(edges) > 2:  # The last two share alike, or the last might be tiny.
        edges[-2] = min(edges[-2], (edges[-3] + edges[-1] + 1) // 2)
    return np.array([edges[:-1], edges[1:]], np.int64).T


def _counts(seconds: NDArray[np.float64], dealing: Dealing) -> NDArray[np.float64]:
    """How many utterances fit a batch whose longest lasts that long."""
    if dealing.batch_size:
        return np.full(len(seconds), float(dealing.batch_size))
    counts = np.maximum(seconds, LEAST_SECONDS)
    np.divide(dealing.batch_seconds * (1 + 1e-12), counts, out=counts)  # So that 0.3 s hold three of 0.1 s
    return np.floor(counts, out=counts).clip(1, None, out=counts)


def _equal_parts(weights: NDArray[np.float32], count: int) -> NDArray[np.int64]:
    """The edges of `count` runs of about equal weight."""
    totals = weights.cumsum(dtype=np.float64)
    inner = np.searchsorted(totals, totals[-1:].sum() * np.arange(1, count) / count, side="right")
    return np.array([0, *inner, len(weights)], np.int64)


def _split(spans: Spans, count: int) -> Spans:
    """Halves the largest batches until there are `count`, or until each has one utterance."""
    while len(spans) < count and (sizes := spans[:, 1] - spans[:, 0]).max() > 1:
        largest = np.argsort(-sizes, kind="stable")[: count - len(spans)]
        largest = np.sort(largest[sizes[largest] > 1])
        middles = spans[largest].sum(1) // 2
        spans = np.insert(spans, largest, np.stack([spans[largest, 0], middles], 1), axis=0)
        spans[largest + np.arange(1, len(largest) + 1), 0] = middles
    return spans


def _random(bits: np.random.PCG64, count: int) -> NDArray[np.uint32]:
    return bits.random_raw(count).astype(np.uint32)


def stable_order(keys: NDArray[np.uint32]) -> Rows:
    """A stable argsort. Sorting each key together with its number is many times as quick."""
    pairs = keys.astype(np.uint64)
    pairs <<= np.uint64(32)
    pairs |= np.arange(len(keys), dtype=np.uint32)
    pairs.sort()
    return pairs.astype(np.uint32)


def _ranges(starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The numbers of several ranges, one range after another."""
    numbers = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    numbers += np.arange(len(numbers), dtype=np.uint32)
    return numbers
