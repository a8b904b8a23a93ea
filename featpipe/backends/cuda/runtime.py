"""Compile and launch the kernels of a .cu file."""

import ctypes
import functools
import itertools
import operator
import re
import struct
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda import driver
from featpipe.common.cupy_loader import load_cupy

FOLDER = Path(__file__).parent
# Only explicit FMAs fuse, so a value never depends on which variant of a kernel computed it.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")
_TYPES: dict[str, Any] = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
    "int16_t": np.int16,
    "int32_t": np.int32,
    "int64_t": np.int64,
    "bool": np.bool_,
    "Item": np.int64,
}
MAX_RECORD_BYTES = 512
PLAIN_SHARED_BYTES = 48 << 10  # A block has to opt in to more shared memory, static and dynamic together.
THREADS = 256
ELEMENTS_PER_THREAD = 8  # As in common.cuh


def source_of(name: str, **macros: object) -> str:
    """A file of this folder with its includes in place, so that CuPy's cache notices a change in any of them."""
    included: set[Path] = set()

    def expanded(path: Path) -> str:
        if (path := path.resolve()) in included:
            return ""
        included.add(path)
        text = path.read_text(encoding="utf-8")
        return re.sub(r'(?m)^#include "(.+)"$', lambda match: expanded(path.parent / match[1]), text)

    defines = "".join(f"#define {key} {int(x) if isinstance(x, bool) else x}\n" for key, x in macros.items())
    return defines + expanded(FOLDER / name)


class Launcher:
    """One `extern "C"` kernel of a file, compiled with `macros`.

    It reads the kernel's declaration, and so gives each number its declared type, passes None as a null pointer, and
    refuses an array that is strided or of the wrong type.
    """

    def __init__(self, file: str, name: str, **macros: object) -> None:
        source = source_of(file, **macros)
        self._kernel = load_cupy().RawKernel(source, name, options=COMPILER_OPTIONS)
        self._kernel.compile()
        declaration = re.search(rf"\b{name}\(([^)]*)\)\s*{{", source)
        assert declaration, f"{file} has no kernel {name}"
        codes, self._converters = zip(*map(_passing, declaration[1].split(",")), strict=True)
        self._static_bytes = self._kernel.shared_size_bytes
        # The arguments are packed into `_values`, each in its own room, and the driver gets their addresses.
        self._layout, self._lock = struct.Struct("".join(f"{code}0q" for code in codes)), threading.Lock()
        self._values = (ctypes.c_int64 * (self._layout.size // 8))()
        rooms = [struct.calcsize(f"{code}0q") for code in codes[:-1]]
        starts = itertools.accumulate(rooms, initial=ctypes.addressof(self._values))
        self._addresses = (ctypes.c_void_p * len(codes))(*starts)

    def __call__(self, blocks: int, threads: int, *arguments: Any, shared_bytes: int = 0) -> None:
        if not blocks:
            return
        if self._static_bytes + shared_bytes > PLAIN_SHARED_BYTES:
            self._kernel.max_dynamic_shared_size_bytes = shared_limit() - self._static_bytes
        values = itertools.starmap(operator.call, zip(self._converters, arguments, strict=True))
        with self._lock:
            self._layout.pack_into(self._values, 0, *values)
            driver.launch(self._kernel.kernel.ptr, int(blocks), int(threads), int(shared_bytes), self._addresses)

    def threads(self, count: int, *arguments: Any) -> None:
        """Launch at least `count` threads."""
        self(blocks_for(count, THREADS), THREADS, *arguments)

    def for_each(self, chunks: Chunks, packed: Any, *arguments: Any) -> None:
        """Launch a kernel that calls `for_each` on the elements of `packed`, and whose first arguments are that's."""
        if packed.size:
            shape = len(packed), packed.size // len(packed)
            self.threads(blocks_for(packed.size, ELEMENTS_PER_THREAD), chunks.table, len(chunks), *shape, *arguments)


_compile = functools.cache(Launcher)
_compiling = threading.Lock()


@functools.cache
def launcher(file: str, name: str, **macros: object) -> Launcher:
    with _compiling:  # Or each of a job's threads would compile its own copy.
        return _compile(file, name, **macros)


def _passing(parameter: str) -> tuple[str, Callable[[Any], Any]]:
    """How a declared parameter is packed: its code for `struct`, and what makes a value fit that."""
    dtype = _TYPES.get(re.findall(r"\w+", parameter.replace("const ", ""))[0])
    wanted: Any = dtype and np.dtype(dtype)
    if "*" not in parameter:
        return (wanted.char, float if wanted.kind == "f" else int) if dtype else (f"{MAX_RECORD_BYTES}s", bytes)

    def address(array: Any) -> int:
        if array is None:
            return 0
        if not array.flags.c_contiguous or (wanted is not None and array.dtype != wanted):
            raise TypeError(f"{parameter.strip()} cannot take this array of {array.dtype}")
        return array.data.ptr

    return "P", address


def record(file: str, name: str, **values: Any) -> bytes:
    """The struct `name` of a file, to pass by value. It points into its arrays, so keep those alive."""
    fields = [(*_passing(kind), values[field]) for kind, field in _fields(file, name)]
    packed = struct.pack("".join(code for code, _, _ in fields), *(convert(value) for _, convert, value in fields))
    assert len(packed) <= MAX_RECORD_BYTES
    return packed


@functools.cache
def _fields(file: str, name: str) -> list[tuple[str, str]]:
    body = re.search(rf"struct {name} {{(.*?)}};", re.sub(r"/\*.*?\*/", "", source_of(file), flags=re.S), re.S)
    assert body, f"{file} has no struct {name}"
    return [(kind.strip(), field) for kind, field in re.findall(r"([^;]+?)(\w+);", body[1])]


def download(array: Any, out: Any = None) -> Any:
    """A copy to pageable memory that waits in the driver holds up other threads' copies, and so their streams.

    So a small array goes by way of pinned memory, and a large one waits for the stream first, unless `out` is pinned.
    """
    cuda = load_cupy().cuda
    with array.device:
        stream, size = cuda.get_current_stream(), array.nbytes * array.flags.c_contiguous
        if out is None and 0 < size <= driver.MAX_COPY_BYTES:
            pinned = cuda.alloc_pinned_memory(size)  # From a pool
            driver.copy_to_pinned(pinned.ptr, array.data.ptr, size)
            stream.synchronize()
            return np.ndarray(array.shape, array.dtype, pinned).copy()
        fits = out is not None and (out.shape, out.dtype) == (array.shape, array.dtype) and out.flags.carray
        if size and fits and driver.is_pinned(address := out.ctypes.data):
            driver.copy_to_pinned(address, array.data.ptr, size)
            stream.synchronize()
            return out
        driver.wait(stream)
        return array.get(out=out)


def input_of(chunks: Chunks) -> tuple[Any, Any, int]:
    """The arguments of `Rows` in common.cuh: the data, the history and the rows that it keeps."""
    return chunks.data, chunks.history, 0 if chunks.history is None else chunks.history.shape[1]


def sample_type(chunks: Chunks) -> str:
    """The value of the macro SAMPLE."""
    return "int16_t" if chunks.data.itemsize == 2 else "float"


def blocks_for(work: int, per_block: int) -> int:
    return -(-work // per_block)


@functools.cache
def _attributes(device: int) -> dict[str, int]:
    return load_cupy().cuda.Device(device).attributes


def multiprocessors() -> int:
    return _attributes(load_cupy().cuda.runtime.getDevice())["MultiProcessorCount"]


def shared_limit() -> int:
    """The most bytes of shared memory that a block may ask for."""
    return _attributes(load_cupy().cuda.runtime.getDevice())["MaxSharedMemoryPerBlockOptin"]


def constant(array: Any) -> Any:
    """A table on the device, there by the time that any stream uses it."""
    return None if array is None else load_cupy().asarray(np.ascontiguousarray(array), blocking=True)
