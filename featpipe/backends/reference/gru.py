"""One layer of a GRU in one direction, as `torch.nn.GRU` defines it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.reference.gru_gates import next_state, to_fixed
from featpipe.backends.reference.history import input_of, output_of
from featpipe.common.arrays import Array

# The fraction bits of a fixed-point GRU: int32 terms reach ±32768, and the int16 state ±1.
TERM_BITS = 16
STATE_BITS = 15


class Gru(NamedTuple):
    """The output is the state after each row. Between chunks it is kept in the field "hidden", of `state_type`.

    Each matrix has a row for each value that it multiplies, then one for the bias; its columns are reset, update, cell.
    """

    input: NDArray[np.float32]  # (dim + 1, 3 * size)
    recurrent: NDArray[np.float32]  # (size + 1, 3 * size)
    fixed_point: bool

    @property
    def dim(self) -> int:
        return len(self.input) - 1

    @property
    def size(self) -> int:
        return len(self.recurrent) - 1

    @property
    def state_type(self) -> type[np.generic]:
        return np.int16 if self.fixed_point else np.float32


def by_gate(matrix: NDArray[np.float32], multiple: int) -> NDArray[np.float32]:
    """A matrix of `Gru` as (rows, 3, units), with zeros that bring the units to a multiple of `multiple`."""
    size = matrix.shape[1] // 3
    return np.pad(matrix.reshape(-1, 3, size), [(0, 0), (0, 0), (0, -size % multiple)])


def longest_first(chunks: Chunks) -> NDArray[np.int64]:
    """The order in which fast kernels take items, so that those they run side by side end at about the same time."""
    return (-chunks.sizes).argsort(kind="stable")


class Kernel:
    def __init__(self, spec: Gru) -> None:
        self.spec = spec
        self.input, self.recurrent = spec.input.astype(np.float64), spec.recurrent.astype(np.float64)

    @np.errstate(invalid="ignore")  # An item with an infinity is flagged elsewhere.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        kept, unit = chunks.state.get("hidden"), 2.0**-STATE_BITS if self.spec.fixed_point else 1.0
        for item in chunks:
            state = np.zeros(self.spec.size) if kept is None else kept[item.slot] * unit
            for row, result in zip(input_of(item, chunks), output_of(item, out), strict=True):
                result[...] = state = self._step(row, state)
            if kept is not None:
                kept[item.slot] = state / unit

    def _step(self, row: NDArray[Any], state: NDArray[Any]) -> NDArray[np.float64]:
        terms = [x @ matrix[:-1] + matrix[-1] for x, matrix in [(row, self.input), (state, self.recurrent)]]
        if not self.spec.fixed_point:
            return next_state(terms[0], terms[1], state)
        inputs, recurrent = (to_fixed(term, TERM_BITS, np.int32) / 2**TERM_BITS for term in terms)
        return to_fixed(next_state(inputs, recurrent, state), STATE_BITS, np.int16) / 2**STATE_BITS
