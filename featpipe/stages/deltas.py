import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference import deltas as operation
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Timing
from featpipe.errors import OptionError
from featpipe.stages.base import Stage


def delta_taps(order: int, window: int) -> NDArray[np.float32]:
    """Row `i` is the regression slope over `window` frames on each side, applied `i` times."""
    slope = np.arange(-window, window + 1) / np.square(np.arange(-window, window + 1)).sum()
    filters = [np.ones(1)]
    for _ in range(order):
        filters.append(np.convolve(filters[-1], slope))
    return np.array([np.pad(taps, (order - i) * window) for i, taps in enumerate(filters)], np.float32)


class _TimeFilters(Stage):
    """Filters along time, side by side. Each is a row of `taps`, centred on the frame."""

    truncate: int = option(0, "Use only this many leading columns; 0 for all.", low=0)

    def taps(self) -> NDArray[np.float32]:
        raise NotImplementedError

    @property
    def timing(self) -> Timing:
        return Timing.framed(self.taps().shape[1] // 2 + 1, first_at_end=1)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        if self.truncate > signal.dim:
            raise OptionError(f"--truncate={self.truncate} is more than the features' dimension, {signal.dim}")
        taps, dim = self.taps(), self.truncate or signal.dim
        output = Signal(dim * len(taps))
        return [Step(operation.Deltas(taps, dim), output, timing=self.timing, history=taps.shape[1] - 1)]


class Deltas(_TimeFilters):
    """Append derivatives along time, as `add-deltas` does."""

    name = "deltas"

    delta_order: int = option(2, "Highest derivative.", low=0, high=20)
    delta_window: int = option(2, "Frames on each side for one derivative.", low=1, high=100)

    def taps(self) -> NDArray[np.float32]:
        return delta_taps(self.delta_order, self.delta_window)


class ShiftedDeltas(_TimeFilters):
    """Append the first derivative at this frame and at later ones, as `add-deltas-sdc` does."""

    name = "shifted-deltas"

    delta_window: int = option(1, "Frames on each side for the derivative.", low=1, high=100)
    num_blocks: int = option(7, "How many derivatives to append.", low=0, high=100)
    block_shift: int = option(3, "Frames from one derivative to the next.", low=0, high=100)

    def taps(self) -> NDArray[np.float32]:
        reach = max(0, self.num_blocks - 1) * self.block_shift
        frame, slope = np.pad(delta_taps(1, self.delta_window), ((0, 0), (reach, reach)))
        return np.stack([frame, *(np.roll(slope, block * self.block_shift) for block in range(self.num_blocks))])
