"""Memory, streams and transfers of one GPU."""

import contextlib
import ctypes
import functools
import importlib.util
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.backends.base import Backend, Kernel, Lanes
from featpipe.backends.cuda import driver
from featpipe.backends.cuda.lanes import CudaLanes
from featpipe.backends.cuda.pinned import HUGE_PAGE, pinned_huge_pages
from featpipe.backends.cuda.runtime import download
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import INSTALL_CUPY, load_cupy
from featpipe.errors import DeviceError

LANES = 4  # Enough for both directions of the bus, the kernels and Python to be busy at once
ARRAYS_OF_A_BATCH = 4  # At one time: its input, the two sides of a step, and its encoded output
OLDEST_FOR_CUDA_13 = 75  # Compute capability 7.5
USE_CUDA_12 = "CUDA 13 has dropped cards this old, so install featpipe with the extra cuda12 in place of cuda13"


class CudaBackend(Backend):
    on_host = False

    def __init__(self, index: int) -> None:
        super().__init__("cuda")
        with _starting_driver(index):
            self.index, self._cupy = index, load_cupy()
        self.empty, self.zeros = self._cupy.ndarray, driver.zeros
        cuda = self._cupy.cuda
        try:
            count = cuda.runtime.getDeviceCount()
            if index < count:
                with self.active():
                    cuda.runtime.free(0)  # Makes the context.
        except (RuntimeError, OSError) as error:
            raise DeviceError(f"CUDA finds no usable GPU ({error}); check the driver with nvidia-smi") from None
        if index >= count:
            raise DeviceError(f"there is no GPU cuda:{index}: CUDA sees {count}")
        with self.active():
            _check_compiler(self._cupy)

    def kernel(self, spec: Any) -> Kernel:
        with self.active():
            return super().kernel(spec)

    def holds(self, array: Array) -> bool:
        return isinstance(array, self._cupy.ndarray) and array.device.id == self.index

    def upload(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            array = array if self.holds(array) else self._cupy.asarray(array)
            return array if array.flags.c_contiguous else self._cupy.ascontiguousarray(array)
        array = np.ascontiguousarray(array)
        copy = self.empty(array.shape, array.dtype)
        if 0 < array.nbytes <= driver.MAX_COPY_BYTES:
            driver.copy_to(copy.data.ptr, array.tobytes())
        elif array.size and driver.is_pinned(address := array.ctypes.data):
            driver.copy_from_pinned(copy.data.ptr, address, array.nbytes)
        elif array.size:  # `asarray` would stage it in pinned memory, which is slow to get and never given back.
            copy.data.copy_from_host_async(array.ctypes.data, array.nbytes, self._cupy.cuda.get_current_stream())
        return copy

    def upload_all(self, arrays: list[NDArray[Any]]) -> list[Array]:
        *starts, size = itertools.accumulate([array.nbytes for array in arrays], initial=0)
        if not 0 < size <= driver.MAX_COPY_BYTES:
            return list(map(self.upload, arrays))
        pointer, view = self._cupy.cuda.alloc(size), self._cupy.ndarray
        driver.copy_to(pointer.ptr, b"".join([array.tobytes() for array in arrays]))
        return [view(array.shape, array.dtype, pointer + start) for array, start in zip(arrays, starts, strict=True)]

    def download(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if isinstance(array, np.ndarray):
            return super().download(array, out)
        return download(array, out)

    def wait(self) -> None:
        driver.wait(self._cupy.cuda.get_current_stream())

    def fence(self) -> Callable[[], None]:
        cuda = self._cupy.cuda
        event = cuda.get_current_stream().record(cuda.Event(disable_timing=True))
        return lambda: cuda.get_current_stream().wait_event(event)

    def own_stream(self) -> contextlib.AbstractContextManager[Any]:
        return self._cupy.cuda.Stream(non_blocking=True)

    def lanes(self, batch_bytes: int) -> Lanes:
        return CudaLanes(self._lane_streams, functools.partial(self._reserve, ARRAYS_OF_A_BATCH * batch_bytes))

    def _reserve(self, size: int) -> None:
        """Give the pool one block to cut this stream's arrays from, unless memory is short. Left to itself, it gets a
        new block whenever a batch is larger than those before it, and so holds several times what is in use."""
        is_plenty = self._cupy.cuda.runtime.memGetInfo()[0] > 2 * LANES * size
        if is_plenty and not self._cupy.get_default_memory_pool().get_limit():
            with contextlib.suppress(MemoryError):
                self.empty(size, np.uint8)

    @functools.cached_property
    def _lane_streams(self) -> list[Any]:
        """Every job uses the same, and so the memory that earlier jobs have left with them."""
        with self.active():
            return [self.own_stream() for _ in range(LANES)]

    def staging_buffer(self, size: int) -> NDArray[np.uint8]:
        with self.active():
            block = pinned_huge_pages(size) if 2 * size >= HUGE_PAGE else None
        return self.transfer_buffer(size, np.uint8) if block is None else block

    def transfer_buffer(self, shape: Any, dtype: DTypeLike) -> NDArray[Any]:
        cuda, count = self._cupy.cuda, int(np.prod(shape))
        with self.active():  # Outside CuPy's pool, which would round the size up to a power of two
            memory = cuda.PinnedMemory(max(1, count * np.dtype(dtype).itemsize), cuda.runtime.hostAllocPortable)
        return np.frombuffer(cuda.PinnedMemoryPointer(memory, 0), dtype, count).reshape(shape)

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return self._cupy.cuda.Device(self.index)

    def release_memory(self) -> None:
        with self.active():
            self._cupy.get_default_memory_pool().free_all_blocks()


def _check_compiler(cupy: Any) -> None:
    """Compile and load an empty kernel. The driver can start a card that NVRTC has no code for."""
    try:
        cupy.RawKernel('extern "C" __global__ void probe() {}', "probe").compile()
    except Exception as error:  # CuPy raises several kinds, for the compiler, its libraries and the driver.
        capability = int(cupy.cuda.Device().compute_capability)
        advice = USE_CUDA_12 if capability < OLDEST_FOR_CUDA_13 else INSTALL_CUPY
        cause = " ".join(str(error).split())[:300]
        raise DeviceError(
            f"CUDA cannot compile for this GPU, of compute capability {capability / 10} ({cause}); {advice}"
        ) from None


@contextlib.contextmanager
def _starting_driver(index: int) -> Iterator[None]:
    """Make the GPU's context in a thread while the block imports CuPy. Any failure is left for CuPy to report."""

    def start() -> None:
        with contextlib.suppress(OSError):
            library, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
            if library.cuInit(0) == 0 and library.cuDeviceGet(ctypes.byref(device), min(index, 1 << 30)) == 0:
                library.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)

    if "cupy" in sys.modules or not importlib.util.find_spec("cupy"):
        yield
        return
    thread = threading.Thread(target=start)
    thread.start()
    try:
        yield
    finally:
        thread.join()
