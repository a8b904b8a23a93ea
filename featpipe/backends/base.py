"""What every back end offers: memory, and one kernel for each operation."""

import contextlib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.common.arrays import Array
from featpipe.errors import OptionError

# Bits of `Chunks.flags`.
NOT_FINITE = 1
TOO_LOUD = 2  # Float samples at the scale of integers
REFUSED = 4  # The engine sets it, for an utterance that fails for another reason than its values.
EMPTIED = 8  # The executor sets it, where a step has dropped every row.
FAILED = NOT_FINITE | TOO_LOUD | REFUSED | EMPTIED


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

    __slots__ = ("data", "flags", "gain", "history", "item_params", "items", "state", "table", "utterance_params")

    def __init__(
        self,
        data: Array,
        gain: float,
        items: NDArray[np.int64],
        table: Array,
        flags: Array,
        state: dict[str, Array],
        utterance_params: Array | None,
        item_params: Array = None,
    ) -> None:
        self.data = data  # Packed float32 (rows, dim); or int16 or float32 (samples,), perhaps with gaps between items
        self.gain = gain  # The power of two that brings float samples to Kaldi's scale; otherwise 1
        self.items = items  # An Item in each row, on the host
        self.table = table  # The same, on the device
        self.flags = flags  # int32 for each item; a kernel may set bits
        self.state = state  # Arrays by slot, zero at an utterance's start. Empty if each item is a whole utterance.
        self.history = state.get("history")  # float32 (slots, H, ...): input row r, gain applied, is at r % H
        self.utterance_params = utterance_params  # By slot: such as the utterance's statistics or matrix
        self.item_params = item_params  # float64 for each item, such as what was drawn for it; or None

    def only(self, chosen: NDArray[np.bool_]) -> "Chunks":
        """Some of the items, on the host, with no flags or parameters."""
        items = self.items[chosen]
        return Chunks(self.data, self.gain, items, items, None, self.state, None)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The input rows of each item."""
        return self.items[:, Item._fields.index("size")]

    @property
    def out_rows(self) -> int:
        """Of all the items together."""
        if not len(self.items):
            return 0
        last = Item._make(self.items[-1].tolist())
        return last.out_start + last.out_size

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Item]:
        return map(Item._make, self.items.tolist())


Kernel: TypeAlias = Callable[[Chunks, Any], None]  # Fills its second argument.


class Lanes:
    """A thread has a lane while its batch is on the device, and none while it reads or writes. The host needs none."""

    def batch(self, number: int) -> contextlib.AbstractContextManager[None]:
        """Around all of a thread's work on a batch. Batches are numbered from 0, and wait only for older ones."""
        return contextlib.nullcontext()

    def take(self) -> None:
        """Wait for a lane, unless this thread has one. It is then the queue of the thread's work."""

    def leave(self) -> None:
        """Finish the work in this thread's lane, if it has one, and pass the lane on."""


class Backend:
    """A back end whose arrays are NumPy's. Its kernels may be called from several threads at once."""

    on_host = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.empty: Callable[[Any, DTypeLike], Array] = np.empty
        self.zeros: Callable[[Any, DTypeLike], Array] = np.zeros

    def kernel(self, spec: Any) -> Kernel:
        """The kernel that computes `spec`: `Kernel(spec)` of this back end's file for that operation.

        With no such file it is NumPy code, which runs on the host: `spec` itself if it can be called, or else
        `Kernel(spec)` of the module that defines `spec`.
        """
        module = type(spec).__module__
        if ours := _operation_module(self.name, module):
            return ours.Kernel(spec)
        if not callable(spec) and not hasattr(sys.modules.get(module), "Kernel"):
            raise OptionError(f"a step cannot compute a {type(spec).__name__}; give it a function of (chunks, out)")
        kernel: Kernel = spec if callable(spec) else sys.modules[module].Kernel(spec)
        return kernel if self.on_host else through_host(self, kernel)

    def holds(self, array: Array) -> bool:
        """Whether kernels can reach `array` where it is."""
        return isinstance(array, np.ndarray)

    def upload(self, array: Array) -> Array:
        """`array` on this device, contiguous. Leave the original as it is until the next `download` or `wait`."""
        return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array.get()

    def upload_all(self, arrays: list[NDArray[Any]]) -> list[Array]:
        """`upload` for contiguous arrays, with the widest elements first. A GPU takes small ones in one transfer."""
        return arrays

    def download(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """`array` on the host, in `out` if given, once all work that this thread queued is done."""
        if out is None:
            return array
        out[...] = array
        return out

    def copy_into(self, target: Array, array: Array) -> None:
        """Copy `array`, which is on this device, into a contiguous `target` on any device."""
        if isinstance(target, np.ndarray):
            self.download(array, target)
        elif self.holds(target):
            target[...] = array
        else:
            target.set(self.download(array))

    def wait(self) -> None:
        """Return when all work that this thread queued is done."""

    def fence(self) -> Callable[[], None]:
        """A function that, in any thread, puts the work queued after it behind all that this thread has queued now."""
        return lambda: None

    def own_stream(self) -> contextlib.AbstractContextManager[Any]:
        """Within this block, this thread's work has a queue of its own, and so overlaps with that of others."""
        return contextlib.nullcontext()

    def lanes(self, batch_bytes: int) -> Lanes:
        """For the threads of one job, whose batches have arrays of up to this size."""
        return Lanes()

    def staging_buffer(self, size: int) -> NDArray[np.uint8]:
        """As `transfer_buffer`, for at least `size` bytes that only this process uses."""
        return np.empty(size, np.uint8)

    def transfer_buffer(self, shape: Any, dtype: DTypeLike) -> NDArray[Any]:
        """Host memory that `upload` and `download` move at full speed. It may be slow to make, so reuse it."""
        return np.empty(shape, dtype)

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """This back end's arrays and kernels are used within this block."""
        return _ALWAYS_ACTIVE

    def release_memory(self) -> None:
        """Give back memory that is cached for reuse, as after a MemoryError."""


_ALWAYS_ACTIVE = contextlib.nullcontext()


def through_host(backend: Backend, kernel: Kernel) -> Kernel:
    """A kernel for `backend` that runs a host's `kernel` on copies, and brings back the output, flags and state."""

    def run(chunks: Chunks, out: Array) -> None:
        data, flags, params = backend.download(chunks.data), backend.download(chunks.flags), chunks.utterance_params
        state = {name: backend.download(array) for name, array in chunks.state.items()}
        params = None if params is None else backend.download(params)
        result = np.zeros(out.shape, out.dtype)
        kernel(Chunks(data, chunks.gain, chunks.items, chunks.items, flags, state, params), result)
        out[...], chunks.flags[...] = backend.upload(result), backend.upload(flags)
        for name in state.keys() - {"history"}:
            chunks.state[name][...] = backend.upload(state[name])
        backend.wait()

    return run


@functools.cache
def _operation_module(backend: str, module: str) -> Any:
    """The back end's file for the operation that `module` defines, or None."""
    package, _, operation = module.rpartition(".")
    name = f"featpipe.backends.{backend}.{operation}"
    is_ours = package == "featpipe.backends.reference" and importlib.util.find_spec(name)
    return importlib.import_module(name) if is_ours else None


def whole_chunks(
    backend: Backend,
    data: Array,
    sizes: NDArray[np.int64],
    out_sizes: Any = None,
    starts: Any = None,
    item_params: Any = None,
) -> Chunks:
    """Whole utterances, for a kernel that is called outside a pipeline. By default they are packed, and yield a row for
    each row."""
    out_sizes = sizes if out_sizes is None else out_sizes
    if len(sizes) == 1 and starts is None:  # Some tools call it for each utterance, and this is several times quicker.
        items = np.array([(0, 1, 0, 0, sizes[0], 0, 0, out_sizes[0], 0)], np.int64)
    else:
        starts, out_starts = sizes.cumsum() - sizes if starts is None else starts, out_sizes.cumsum() - out_sizes
        items = np.empty((len(sizes), len(Item._fields)), np.int64)
        columns: tuple[Any, ...] = np.arange(len(sizes)), 1, 0, starts, sizes, 0, out_starts, out_sizes, 0
        for field, column in enumerate(columns):
            items[:, field] = column
    params = [] if item_params is None else [np.ascontiguousarray(item_params, np.float64)]
    table, *params, flags = backend.upload_all([items, *params, np.zeros(len(sizes), np.int32)])
    return Chunks(data, 1.0, items, table, flags, {}, None, *params)


def apply(
    backend: Backend,
    kernel: Kernel,
    data: Array,
    sizes: NDArray[np.int64],
    item_params: NDArray[np.float64] | None,
    out_sizes: NDArray[np.int64] | None = None,
    *,
    starts: NDArray[np.int64] | None = None,
    dtype: DTypeLike = np.float32,
) -> Array:
    """The packed output of a kernel that turns audio into audio, for whole utterances outside a pipeline."""
    chunks = whole_chunks(backend, data, sizes, out_sizes, starts, item_params)
    out = backend.empty(int((sizes if out_sizes is None else out_sizes).sum()), dtype)
    kernel(chunks, out)
    return out
