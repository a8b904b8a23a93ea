from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu import fft
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.spectral import Bank, Spectral
from featpipe.common.arrays import Array

GROUP = 4  # As in spectral.c


class Filters(NamedTuple):
    """A bank in groups of filters, each padded with zeros to the widest of its group."""

    filters: int = 0
    first: NDArray[np.int32] | None = None  # By filter
    widths: NDArray[np.int32] | None = None  # By group
    weights: NDArray[np.float32] | None = None  # For each group: (width, GROUP)


def grouped(bank: Bank, inputs: int, gain: float = 1) -> Filters:
    count, own_widths = len(bank.first), np.diff(bank.offsets)
    spare = (0, -count % GROUP)
    widths = np.pad(own_widths, spare).reshape(-1, GROUP).max(1)
    first = np.minimum(np.pad(bank.first, spare), inputs - widths.repeat(GROUP))  # No padding passes the last input.
    owner = np.repeat(np.arange(count), own_widths)
    tap = np.arange(len(owner)) + (bank.first - first[:count] - bank.offsets[:-1])[owner]
    weights = np.zeros((widths.sum(), GROUP), np.float32)
    weights[(widths.cumsum() - widths)[owner // GROUP] + tap, owner % GROUP] = bank.weights * gain
    return Filters(count, first.astype(np.int32), widths.astype(np.int32), weights)


def dense(matrix: NDArray[np.float32]) -> Filters:
    rows, columns = matrix.shape
    return grouped(
        Bank(np.zeros(rows, np.int32), np.arange(rows + 1, dtype=np.int32) * columns, matrix.ravel()), columns
    )


class Kernel:
    def __init__(self, spec: Spectral) -> None:
        plan = fft.plan(spec.fft_size)
        bank = grouped(spec.bank, plan.bins, fft.POWER_GAIN ** (-1 if spec.use_power else -0.5))
        self.call = native.load().spectral
        self.arguments = (
            *plan,
            *(len(spec.window), spec.frame_shift, spec.first_sample, spec.scale, spec.signal_preemphasis),
            *(spec.mirror, spec.repeat_edge, spec.dither, spec.remove_dc_offset, spec.preemphasis, spec.window),
            *(spec.use_power, *bank, spec.log_floor, spec.log_offset, spec.log_scale, spec.log_shift),
            *(Filters() if spec.dct is None else dense(spec.dct)),
            *(spec.first_column, spec.energy_column, spec.raw_energy, spec.energy_floor),
        )

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), *self.arguments, out, out.shape[1])
