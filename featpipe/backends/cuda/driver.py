"""The calls that a batch makes many times, straight to the CUDA driver, on CuPy's current stream.

They only queue work, so they keep the GIL. CuPy's own take longer, and each gives the GIL away, which a job's thread
must then win back from the others.
"""

import ctypes
import functools
from typing import Any

from featpipe.common.cupy_loader import load_cupy

PIECE_BYTES = 64 << 10  # The driver queues so much pageable memory at a time without waiting for the GPU.
MAX_COPY_BYTES = 2 * PIECE_BYTES  # Of a small array, such as a batch's plans or its flags
_NO_CONTEXT = 201  # CUDA_ERROR_INVALID_CONTEXT
_MEMORY_TYPE, _HOST = 2, 1  # CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_MEMORYTYPE_HOST
_ADDRESS, _NUMBER = ctypes.c_void_p, ctypes.c_uint
_SIGNATURES: dict[str, list[Any]] = {
    "cuLaunchKernel": [_ADDRESS, *[_NUMBER] * 7, _ADDRESS, _ADDRESS, _ADDRESS],
    "cuMemcpyHtoDAsync_v2": [_ADDRESS, _ADDRESS, ctypes.c_size_t, _ADDRESS],
    "cuMemcpyDtoHAsync_v2": [_ADDRESS, _ADDRESS, ctypes.c_size_t, _ADDRESS],
    "cuPointerGetAttributes": [_NUMBER, _ADDRESS, _ADDRESS, _ADDRESS],
    "cuMemsetD8Async": [_ADDRESS, ctypes.c_ubyte, ctypes.c_size_t, _ADDRESS],
}


def launch(function: int, blocks: int, threads: int, shared_bytes: int, arguments: Any) -> None:
    """`arguments` is a C array of the addresses of the kernel's arguments."""
    _call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, shared_bytes, _stream(), arguments, None)


def copy_to(address: int, contents: bytes) -> None:
    for start in range(0, len(contents), PIECE_BYTES):
        piece = contents[start : start + PIECE_BYTES]
        _call("cuMemcpyHtoDAsync_v2", address + start, piece, len(piece), _stream())


def is_pinned(host_address: int) -> bool:
    """Asking for a list of attributes, unlike for one, is no error for memory that the driver does not know."""
    kind, wanted = _NUMBER(), _NUMBER(_MEMORY_TYPE)
    _call("cuPointerGetAttributes", 1, ctypes.byref(wanted), ctypes.byref(ctypes.pointer(kind)), host_address)
    return kind.value == _HOST


def copy_from_pinned(address: int, host_address: int, size: int) -> None:
    _call("cuMemcpyHtoDAsync_v2", address, host_address, size, _stream())


def copy_to_pinned(host_address: int, address: int, size: int) -> None:
    _call("cuMemcpyDtoHAsync_v2", host_address, address, size, _stream())


def wait(stream: Any) -> None:
    """Only a stream that is still busy costs the GIL."""
    if not stream.done:
        stream.synchronize()


def zeros(shape: Any, dtype: Any) -> Any:
    array = load_cupy().ndarray(shape, dtype)
    if size := array.nbytes:
        _call("cuMemsetD8Async", array.data.ptr, 0, size, _stream())
    return array


def _stream() -> int:
    return load_cupy().cuda.get_current_stream().ptr


def _call(name: str, *arguments: Any) -> None:
    if (status := _function(name)(*arguments)) == _NO_CONTEXT:  # This thread has not used the runtime yet.
        load_cupy().cuda.runtime.free(0)
        status = _function(name)(*arguments)
    if status:
        raise load_cupy().cuda.driver.CUDADriverError(status)


@functools.cache
def _function(name: str) -> Any:
    function = ctypes.PyDLL("libcuda.so.1")[name]
    function.argtypes = _SIGNATURES[name]
    return function
