"""Random numbers that depend only on an utterance's seed and a stage's place, and the steps that use them.

There is no generator with state. So every device, batch and thread gets the same draws, and they can be known
beforehand, for millions of utterances at once.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Backend, Chunks, Item
from featpipe.backends.reference.energy import SUMS_SHAPE
from featpipe.common.arrays import Array
from featpipe.engine.step import Step, Tape
from featpipe.engine.timing import Counts

Floats = NDArray[np.float64]
Sizes = NDArray[np.int64]
GOLDEN = 0x9E3779B97F4A7C15  # SplitMix64's step
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
LARGEST_BLOCK = 4096  # Of the rows that a kernel sums or transforms together


def hashed(words: NDArray[Any]) -> NDArray[np.uint64]:
    """SplitMix64's output function, of uint64."""
    words = (words ^ words >> 30) * _MULTIPLIERS[0]
    words = (words ^ words >> 27) * _MULTIPLIERS[1]
    return words ^ words >> 31


def uniform(seeds: Counts, counters: NDArray[np.uint64]) -> Floats:
    """A number from 0 to below 1 for each seed, down the rows, and each of `DrawingStep.counters`."""
    words = np.ascontiguousarray(seeds, np.int64).view(np.uint64)
    if kernels := native.load():
        kernels.plan_draws(words, len(words), counters, len(counters), out := np.empty((len(words), len(counters))))
        return out
    return (hashed(words[:, None] + counters) >> 11) * 2.0**-53


class DrawingStep(Step):
    """A step whose kernel gets `chunks.item_params` that are drawn for each utterance."""

    draws = 1  # How many uniform numbers an utterance needs
    place = 0  # Of its stage among those that draw, so that adding any other stage changes no draw

    def params(self, numbers: Floats, sizes: Sizes) -> Floats:
        """From each utterance's uniform numbers and its input rows. A step that streams must not use the rows."""
        raise NotImplementedError

    @functools.cached_property
    def counters(self) -> NDArray[np.uint64]:
        """They lie far beyond those of dither, which counts frames."""
        return (np.arange(self.draws, dtype=np.uint64) + ((self.place + 1) << 48)) * np.uint64(GOLDEN)

    def drawn(self, seeds: Counts, sizes: Sizes) -> Floats:
        return self.params(uniform(seeds, self.counters), sizes)


class Draws:
    """The parameters of several steps, from one pass of hashing."""

    def __init__(self, steps: Mapping[int, DrawingStep]) -> None:
        self.steps = steps
        self._counters = np.concatenate([np.zeros(0, np.uint64), *(step.counters for step in steps.values())])

    def __call__(self, seeds: Counts, sizes: list[Sizes]) -> Iterator[Floats]:
        """`sizes` has the input rows of each step."""
        numbers, first = uniform(seeds, self._counters), 0
        for step, rows in zip(self.steps.values(), sizes, strict=True):
            yield step.params(numbers[:, first : first + step.draws], rows)
            first += step.draws


class MeasuringStep(DrawingStep):
    """Its kernel is a `Measuring`, so a long utterance takes two passes. It yields a row for each row."""

    def margin(self, params: Floats) -> int:
        """How many rows before and after its own an output row may depend on."""
        return 0

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array]:
        kernel: Any = self.bind(backend)
        params, sums = self.drawn(seed, np.array([len(tape)])), backend.zeros((1, *SUMS_SHAPE), np.float64)
        margin, piece = self.margin(params[0]), max(1, tape.piece // LARGEST_BLOCK) * LARGEST_BLOCK

        def chunks_from(done: int) -> Chunks:
            seen, end = max(0, done - margin), min(done + piece, len(tape))
            data = tape[seen : end + margin]
            where = {"start": 0, "size": len(data), "seen": seen, "out_start": 0, "out_size": end - done, "done": done}
            items = np.array([Item(slot=0, last=end == len(tape), seed=seed, **where)], np.int64)
            return Chunks(data, 1.0, items, backend.upload(items), None, {"sums": sums}, None, backend.upload(params))

        for done in range(0, len(tape), piece):
            kernel.measure(chunks_from(done), sums)
        for chunks in map(chunks_from, range(0, len(tape), piece)):
            kernel(chunks, out := backend.empty((chunks.out_rows, *self.output.row_shape), np.float32))
            yield out
