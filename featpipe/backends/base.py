"""What every back end offers: memory, and one kernel for each operation."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.arrays import Array

# Bits of `Chunks.flags`.
NOT_FINITE = 1
TOO_LOUD = 2


class Item(NamedTuple):
    """One chunk of a batch. A row is a frame, or a sample of audio. `item.h` is the same record for C and CUDA."""

    slot: int  # Its index in the history, state and utterance parameters
    last: int  # 1 if its utterance ends here
    seed: int  # Of its utterance's noise
    start: int  # Its first row in the packed input
    size: int  # Input rows
    seen: int  # Input rows of its utterance before it
    out_start: int  # Its first row in the packed output
    out_size: int  # Output rows
    done: int  # Output rows of its utterance before it


class Chunks:
    """A kernel's input: chunks of different utterances, and what is kept about each of those."""

    __slots__ = ("data", "flags", "gain", "history", "items", "state", "table", "utterance_params")

    def __init__(
        self,
        data: Array,
        gain: float,
        items: NDArray[np.int64],
        table: Array,
        flags: Array,
        state: dict[str, Array],
        utterance_params: Array | None,
    ) -> None:
        self.data = data  # Packed: float32 (rows, dim), or int16 or float32 (samples,)
        self.gain = gain  # The power of two that brings float samples to Kaldi's scale; otherwise 1
        self.items = items  # An Item in each row, on the host
        self.table = table  # The same, on the device
        self.flags = flags  # int32 for each item; a kernel may set bits
        self.state = state  # Arrays by slot, zero at an utterance's start. Empty if each item is a whole utterance.
        self.history = state.get("history")  # float32 (slots, H, ...): input row r, gain applied, is at r % H
        self.utterance_params = utterance_params  # By slot: such as the utterance's statistics or matrix

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The input rows of each item."""
        return self.items[:, Item._fields.index("size")]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Item]:
        return map(Item._make, self.items.tolist())


Kernel: TypeAlias = Callable[[Chunks, Any], None]  # Fills its second argument.


class Backend:
    """A back end whose arrays are NumPy's. Its kernels may be called from several threads at once."""

    on_host = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.empty: Callable[[Any, DTypeLike], Array] = np.empty
        self.zeros: Callable[[Any, DTypeLike], Array] = np.zeros

    def kernel(self, spec: Any) -> Kernel:
        """The kernel that computes `spec`: `Kernel(spec)` of the file named like the one that defines `spec`."""
        operation = type(spec).__module__.rpartition(".")[2]
        return importlib.import_module(f"featpipe.backends.{self.name}.{operation}").Kernel(spec)

    def holds(self, array: Array) -> bool:
        """Whether kernels can reach `array` where it is."""
        return isinstance(array, np.ndarray)

    def upload(self, array: Array) -> Array:
        """`array` on this device, contiguous. Leave the original as it is until the next `download` or `wait`."""
        return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array.get()

    def download(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """`array` on the host, in `out` if given, once all work that this thread queued is done."""
        if out is None:
            return array
        out[...] = array
        return out

    def wait(self) -> None:
        """Return when all work that this thread queued is done."""

    def transfer_buffer(self, shape: Any, dtype: DTypeLike) -> NDArray[Any]:
        """Host memory that `upload` and `download` move at full speed. It may be slow to make, so reuse it."""
        return np.empty(shape, dtype)

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """This back end's arrays and kernels are used within this block."""
        return _ALWAYS_ACTIVE

    def release_memory(self) -> None:
        """Give back memory that is cached for reuse, as after a MemoryError."""


_ALWAYS_ACTIVE = contextlib.nullcontext()


def whole_chunks(backend: Backend, data: Array, sizes: NDArray[np.int64]) -> Chunks:
    """Whole utterances, for a kernel that is called outside a pipeline and yields a row for each row."""
    start = sizes.cumsum() - sizes
    items = np.empty((len(sizes), len(Item._fields)), np.int64)
    columns: tuple[Any, ...] = np.arange(len(sizes)), 1, 0, start, sizes, 0, start, sizes, 0
    for field, column in enumerate(columns):
        items[:, field] = column
    return Chunks(data, 1.0, items, backend.upload(items), backend.zeros(len(sizes), np.int32), {}, None)
