"""How a batch is handed to C."""

from typing import Any

from featpipe.backends.base import Chunks
from featpipe.common.arrays import Array


def unpacked(chunks: Chunks) -> tuple[Any, ...]:
    """The arguments that `CHUNKS` of chunks.h declares."""
    data, items, history = chunks.data, chunks.items, chunks.history
    dim, history_rows = data.shape[1] if data.ndim > 1 else 1, 0 if history is None else history.shape[1]
    return data, data.itemsize == 2, dim, chunks.gain, items, len(items), history, history_rows


def by_slot(chunks: Chunks, shared: Array) -> tuple[Array, int]:
    """The utterances' parameters, or else `shared`, and the elements from one slot's values to the next."""
    return (shared, 0) if chunks.utterance_params is None else (chunks.utterance_params, shared.size)
