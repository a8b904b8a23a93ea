"""The chain that an utterance needs, and what a row of it costs."""

import threading
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from featpipe.backends.base import Backend
from featpipe.engine.graph import Graph
from featpipe.engine.step import Signal
from featpipe.program import Program

_MANY_ROWS = 1 << 20


class BatchKind(NamedTuple):
    """Only utterances of one kind share a batch."""

    signal: Signal
    dtype: type[np.int16] | type[np.float32]
    variants: tuple[Hashable, ...]


class Route(NamedTuple):
    kind: BatchKind
    chain: Graph | None  # None if rows are only copied
    row_bytes: float  # Of the widest step, for each row of input


class Routes:
    def __init__(self, pipeline: Program | None, backend: Backend, *, guarded: bool) -> None:
        self.pipeline, self.backend, self.guarded = pipeline, backend, guarded
        self._lock = threading.Lock()  # Or each thread would compile the same kernels.

    def find(self, kind: BatchKind) -> Route:
        """Raises DataError if the stages cannot take this kind."""
        row_bytes = np.dtype(kind.dtype).itemsize * max(1, kind.signal.dim)
        if self.pipeline is None or not any(kind.signal):
            return Route(kind, None, row_bytes)
        with self._lock:
            chain = self.pipeline.graph(self.backend, kind.signal, kind.variants, self.guarded)
        rows, widths = _MANY_ROWS, [float(row_bytes)]
        for step in chain.steps:
            rows = int(step.rows(rows, True))
            widths.append(4 * max(1, step.output.dim) * rows / _MANY_ROWS)
        return Route(kind, chain, max(widths))
