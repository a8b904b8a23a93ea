"""A GRU layer in two launches: the input terms of all rows, then the recurrence."""

import numpy as np

from featpipe.backends import get_backend
from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import blocks_for, constant, launcher, multiprocessors, shared_limit
from featpipe.backends.reference.gru import STATE_BITS, TERM_BITS, Gru, by_gate, longest_first
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy
from featpipe.errors import DeviceError

TILE, DEPTH, TILE_THREADS = 128, 8, 256  # Of gru_input.cu
UNIT_MULTIPLE = 16
MAX_UNITS_IN_REGISTERS = 128
STREAMS_IN_REGISTERS = 16
MAX_THREADS = 512


class Kernel:
    def __init__(self, spec: Gru) -> None:
        self.spec = spec
        recurrent = by_gate(spec.recurrent, UNIT_MULTIPLE)
        self.units = units = recurrent.shape[2]
        self.fitting = (shared_limit() - 1024) // (8 * units)  # Streams, each with two float32 states
        if not self.fitting:
            raise DeviceError(f"a GRU of {spec.size} units is too wide for this GPU; use --device=cpu")
        self.recurrent = constant(np.insert(recurrent, [spec.size] * (units - spec.size), 0, axis=0))
        inputs = by_gate(spec.input, UNIT_MULTIPLE).reshape(-1, 3 * units)
        inputs = np.pad(inputs, [(0, 0), (0, -3 * units % TILE)])
        self.weights, self.bias = constant(np.pad(inputs[:-1], [(0, -spec.dim % DEPTH), (0, 0)])), constant(inputs[-1])

    def __call__(self, chunks: Chunks, out: Array) -> None:
        if len(out):
            self._recur(self._input_terms(chunks.data), chunks, out)

    def _input_terms(self, x: Array) -> Array:
        terms = load_cupy().empty((len(x), 3 * self.units), np.float32)
        blocks = blocks_for(len(x), TILE) * blocks_for(terms.shape[1], TILE)
        project = launcher("gru_input.cu", "gru_input", DEPTH=DEPTH)
        project(blocks, TILE_THREADS, x, self.weights, self.bias, terms, *x.shape, terms.shape[1])
        return terms

    def _recur(self, terms: Array, chunks: Chunks, out: Array) -> None:
        count, units, in_registers = len(chunks), self.units, self.units <= MAX_UNITS_IN_REGISTERS
        if in_registers:
            streams, threads = STREAMS_IN_REGISTERS, 2 * units
            wave = multiprocessors() * (MAX_UNITS_IN_REGISTERS // units)
            blocks = min(blocks_for(count, 2), wave * blocks_for(count, wave * streams))
        else:
            streams, threads = min(_streams_from_memory(count), self.fitting), min(units, MAX_THREADS)
            blocks = blocks_for(count, streams)
        bits = {"TERM_BITS": TERM_BITS, "STATE_BITS": STATE_BITS} if self.spec.fixed_point else {}
        recur = launcher(
            "gru.cu", "gru", UNITS=units, IN_REGISTERS=in_registers, STREAMS=streams, THREADS=threads, **bits
        )
        order = get_backend(f"cuda:{out.device.id}").upload(longest_first(chunks))
        arguments = terms, self.recurrent, chunks.table, order, count
        recur(
            blocks,
            threads,
            *arguments,
            chunks.state.get("hidden"),
            out,
            self.spec.size,
            shared_bytes=8 * streams * units,
        )


def _streams_from_memory(count: int) -> int:
    """For each block. Every block reads all weights at every step, and a third of the GPU already fills the L2 cache's
    bandwidth; from 4 streams on, the arithmetic takes longer than that."""
    if count > 4 * multiprocessors():
        return 8
    return next((streams for streams in (1, 2) if 3 * count <= streams * multiprocessors()), 4)
