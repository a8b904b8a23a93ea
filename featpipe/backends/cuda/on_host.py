"""For an operation with no CUDA kernel: its file in this folder says `Kernel = OnHost`."""

from typing import Any

import numpy as np

from featpipe.arrays import Array
from featpipe.backends import get_backend
from featpipe.backends.base import Chunks


class OnHost:
    """Runs the CPU kernel on host copies. Only for operations that keep no state but their history."""

    def __init__(self, spec: Any) -> None:
        self._kernel = get_backend("cpu").kernel(spec)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        own = None if chunks.utterance_params is None else chunks.utterance_params.get()
        state = {} if chunks.history is None else {"history": chunks.history.get()}
        copy = Chunks(chunks.data.get(), chunks.gain, chunks.items, chunks.items, chunks.flags.get(), state, own)
        result = np.empty(out.shape, out.dtype)
        self._kernel(copy, result)
        out.set(result)
        chunks.flags.set(copy.flags)
