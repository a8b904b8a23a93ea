"""The gates of a GRU: from the projected input and the projected state to the next state."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import Array


class GruGates(NamedTuple):
    """One step in fixed point, for a batch of streams. Terms are laid out reset, update, cell."""

    inputs: Array  # int32 (streams, 3 * size)
    recurrent: Array  # The same
    more_recurrent: Array | None  # The same; added to `recurrent`
    samples: Array | None  # float32 (streams, taps); times `sample_weights`, they are added to `inputs`
    sample_weights: Array | None  # float32 (taps, 3 * size)
    fraction_bits: int  # Of the terms
    state_fraction_bits: int
    rows: range  # The elements of the state to renew
    replicas: int
    replica_stride: int


def next_state(inputs: NDArray[Any], recurrent: NDArray[Any], state: NDArray[Any]) -> NDArray[np.float64]:
    (x_r, x_z, x_n), (g_r, g_z, g_n) = np.split(inputs, 3, -1), np.split(recurrent, 3, -1)
    reset, update = _sigmoid(x_r + g_r), _sigmoid(x_z + g_z)
    cell = np.tanh(x_n + reset * g_n)
    return (state - cell) * update + cell


def _sigmoid(x: NDArray[Any]) -> NDArray[np.float64]:
    return 0.5 + 0.5 * np.tanh(x / 2)


def to_fixed(x: NDArray[Any], fraction_bits: int, dtype: type[np.int16 | np.int32]) -> NDArray[Any]:
    """Rounded to even and saturated. A NaN becomes the least value."""
    limits = np.iinfo(dtype)
    return np.fmin(np.fmax(np.rint(x * 2.0**fraction_bits), limits.min), limits.max).astype(dtype)


def step(spec: GruGates, state: Array) -> None:
    """Renew `state`, int16 (streams, room for the replicas). The old values are those of the first replica."""
    unit, size = 2.0**-spec.fraction_bits, spec.inputs.shape[1] // 3
    inputs, recurrent = spec.inputs * unit, spec.recurrent * unit
    if spec.more_recurrent is not None:
        recurrent += spec.more_recurrent * unit
    if spec.samples is not None:
        inputs += spec.samples.astype(np.float64) @ spec.sample_weights
    new = next_state(inputs, recurrent, state[:, :size] * 2.0**-spec.state_fraction_bits)
    rows = np.array(spec.rows, np.int64)
    for replica in range(spec.replicas):
        state[:, replica * spec.replica_stride + rows] = to_fixed(new[:, rows], spec.state_fraction_bits, np.int16)


def kernel_arguments(spec: GruGates, state: Array) -> tuple[Any, ...]:
    """What the C and CUDA kernels take."""
    terms = spec.inputs, spec.recurrent, spec.more_recurrent
    samples = spec.samples, spec.sample_weights, 0 if spec.samples is None else spec.samples.shape[1]
    shape = len(state), spec.inputs.shape[1] // 3, state.shape[1]
    layout = spec.rows.start, len(spec.rows), spec.replicas, spec.replica_stride
    return *terms, *samples, state, *shape, *layout, 2.0**-spec.fraction_bits, 2.0**-spec.state_fraction_bits
