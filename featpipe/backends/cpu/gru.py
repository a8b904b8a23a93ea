import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Chunks
from featpipe.backends.cpu.chunks import unpacked
from featpipe.backends.reference.gru import STATE_BITS, TERM_BITS, Gru, by_gate, longest_first
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Gru) -> None:
        kernels = native.load()
        matrices = (_panels(matrix, kernels.lanes()) for matrix in (spec.input, spec.recurrent))
        ones = (2.0**TERM_BITS, 2.0**STATE_BITS) if spec.fixed_point else (0.0, 0.0)
        self.call, self.layer = kernels.gru, (*matrices, spec.size, *ones)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        self.call(*unpacked(chunks), longest_first(chunks), *self.layer, chunks.state.get("hidden"), out)


def _panels(matrix: NDArray[np.float32], lanes: int) -> NDArray[np.float32]:
    """Laid out as gru.c says, and aligned for vectors."""
    panels = by_gate(matrix, lanes).reshape(len(matrix), 3, -1, lanes).transpose(2, 0, 1, 3)
    room = np.empty(panels.size + lanes, np.float32)
    start = -room.ctypes.data // room.itemsize % lanes
    aligned = room[start : start + panels.size].reshape(panels.shape)
    aligned[...] = panels
    return aligned
