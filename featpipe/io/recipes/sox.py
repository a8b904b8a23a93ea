"""What sox does for --vol, speed and rate, less its random dither."""

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend, Kernel
from featpipe.backends.filters import clean_filters
from featpipe.backends.reference.resample import Resample
from featpipe.backends.reference.resample_each import ResampleEach
from featpipe.errors import DataError
from featpipe.io.audio.samples import INT16
from featpipe.io.recipes.clips import Clips, Sizes, check_finite, host_backend
from featpipe.io.recipes.commands import Sox
from featpipe.io.rows import FLOAT, Rows, convert_into

PIECE_SAMPLES = 1 << 20  # Of output, over all channels


class Conversion(NamedTuple):
    """Filters in a row. They turn every `inputs` samples into `outputs`, and are then back at their first phase."""

    filters: tuple[Resample, ...]
    inputs: int
    outputs: int
    reach: int  # No output depends on input that is further away than this.

    @classmethod
    def of(cls, filters: Sequence[Resample]) -> "Conversion":
        inputs, outputs, reach = 1, 1, 0
        for period, _, taps in filters:
            reach += taps.shape[1] * inputs // outputs + 1
            common = math.gcd(outputs, period)
            inputs, outputs = inputs * period // common, outputs * len(taps) // common
        return cls(tuple(filters), inputs, outputs, reach)

    def window(self, start: int, end: int, length: int) -> tuple[int, int, int]:
        """For the output from `start` to `end`: the start and the end of the input to take, and the output to drop.

        That input begins with a cycle of the filters, so it gives the same bits as all `length` samples would.
        """
        cycles = max(0, start * self.inputs // self.outputs - self.reach) // self.inputs
        last = min(length, end * self.inputs // self.outputs + self.reach)
        return cycles * self.inputs, last, start - cycles * self.outputs


@functools.lru_cache(64)
def conversion(*ratios: float) -> Conversion:
    """For calls of sox in a row, each with that many samples of input to one of output."""
    return Conversion.of([x for ratio in ratios for x in clean_filters(ratio, 1)])


def _scaled(size: Any, inputs: Any, outputs: Any) -> Any:
    """To the nearest sample, with halves rounded up."""
    return (2 * size * outputs + inputs) // (2 * inputs)


def ratio_of(effect: Sox, rate: int) -> float:
    """The samples of input, which is at `rate`, to each sample of output."""
    return effect.speed * (rate / effect.rate) if effect.rate else effect.speed


def sox(clips: Clips, volumes: Sequence[float], ratios: Sequence[float], rounding: str = "nearest") -> Clips:
    """Each clip at its volume, and resampled by its ratio."""
    distinct = tuple(sorted(set(ratios)))
    if distinct == (1,):
        return clips.excerpts(rounding, gains=volumes)
    is_filtered, choices = np.not_equal(ratios, 1), np.searchsorted(distinct, ratios)
    if ((early_gains := np.where(is_filtered, volumes, 1)) != 1).any():
        clips = clips.excerpts("clip", gains=early_gains)  # sox clips what it has read before it filters that.
    sizes = clips.sizes
    for kernel, inputs, outputs in _passes(clips.backend, distinct):
        clips = clips.through(kernel, choices[:, None], _scaled(sizes, inputs[choices], outputs[choices]))
    return clips.excerpts(rounding, gains=np.where(is_filtered, 1, volumes))


@functools.lru_cache(16)
def _passes(backend: Backend, ratios: tuple[float, ...]) -> list[tuple[Kernel, Sizes, Sizes]]:
    """One or two kernels with a filter for each ratio, and the cycles of the filters up to and including each."""
    chains = [conversion(ratio).filters for ratio in ratios]
    passes = []
    for count in range(1, 1 + max(1, *map(len, chains))):
        filters = tuple(chain[count - 1] if count <= len(chain) else None for chain in chains)
        inputs, outputs = np.array([(x.inputs, x.outputs) for x in (Conversion.of(y[:count]) for y in chains)]).T
        passes.append((backend.kernel(ResampleEach(filters)), inputs, outputs))
    return passes


class SoxRows(Rows):
    """Any part of the output is computed from the input around it, so a long recording is never held whole."""

    def __init__(self, source: Rows, effect: Sox, rounding: str) -> None:
        self._source, self._volume, self._rounding = source, effect.volume, rounding
        self._ratio = ratio_of(effect, source.rate)
        self._conversion = conversion(self._ratio)
        self.shape = _scaled(source.shape[0], self._conversion.inputs, self._conversion.outputs), source.shape[1]
        self.dtype, self.rate = INT16 if rounding == "nearest" else FLOAT, effect.rate or source.rate
        self._latest = threading.local()  # The piece that each thread computed last, and where that starts

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        most, end = PIECE_SAMPLES // self.shape[1], start + len(out)
        at, (first, piece) = start, getattr(self._latest, "piece", (0, out[:0]))
        while at < end:
            if not first <= at < first + len(piece):
                try:  # A second read is likely one of many neighbouring segments, which then share a piece.
                    first, piece = at, self._computed(at, min(at + most, self.shape[0] if len(piece) else end))
                except DataError:  # The damage may lie past what was asked for.
                    first, piece = at, self._computed(at, min(at + most, end))
            part = piece[at - first : end - first]
            convert_into(out[at - start : at - start + len(part)], part)
            at += len(part)
        self._latest.piece = first, piece

    def _computed(self, start: int, end: int) -> NDArray[Any]:
        length, channels = self._source.shape
        first, last, dropped = self._conversion.window(start, end, length)
        self._source.read_into(samples := np.empty((last - first, channels), self._source.dtype), first)
        check_finite(samples)
        clips = Clips(host_backend(), samples.T.ravel(), np.full(channels, len(samples)))
        result = sox(clips, [self._volume] * channels, [self._ratio] * channels, self._rounding)
        return result.data.reshape(channels, -1).T[dropped : dropped + end - start]

    def close(self) -> None:
        self._source.close()
