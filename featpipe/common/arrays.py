"""Callers' arrays: NumPy, CuPy and PyTorch go in without a copy, and results come back as the same kind."""

import contextlib
import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.common.cupy_loader import load_cupy
from featpipe.errors import DataError, OptionError

Array: TypeAlias = Any  # Inside the package: NumPy's on the host, CuPy's on a GPU.
_NO_CONTEXT = contextlib.nullcontext()
_GPU_TYPES = {f"torch.{name}": np.dtype(name) for name in ("float16", "float32", "int16", "int32", "int64")}


class Origin(NamedTuple):
    """What kind of array a caller gave, and where it lives."""

    torch: bool = False
    gpu: int | None = None

    def unwrap(self, array: Any) -> Array:
        """A NumPy or CuPy view of the caller's array, which is refused if it needs a gradient."""
        if type(array) is np.ndarray:
            return array
        if not self.torch:
            return _host_array(array) if self.gpu is None else array
        if without_gradient(array).dtype is sys.modules["torch"].bfloat16:  # NumPy has no such type.
            array = array.float()
        return array.detach().numpy() if self.gpu is None else _gpu_view(array, self.gpu)

    def wrap(self, array: Array) -> Any:
        """A NumPy or CuPy result as the caller's kind of array, on the caller's device."""
        if self.gpu is None:
            array = array if isinstance(array, np.ndarray) else array.get()
            return sys.modules["torch"].from_dlpack(array) if self.torch else array
        if isinstance(array, np.ndarray) or array.device.id != self.gpu:
            array = load_cupy().asarray(array)
        return _gpu_tensor(array) if self.torch else array

    def ordered(self) -> contextlib.AbstractContextManager[None]:
        """Within the block, GPU work is queued on the caller's device and stream."""
        if self.gpu is None:
            return _NO_CONTEXT
        return _AsPyTorch(self.gpu) if self.torch else load_cupy().cuda.Device(self.gpu)


def without_gradient(array: Any) -> Any:
    """`array` itself, unless PyTorch is recording its gradient: a loss on the result would then train nothing."""
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise OptionError(
            "this tensor needs a gradient, and none flows through featpipe; "
            "if none is wanted, pass tensor.detach() or call within torch.no_grad()"
        )
    return array


def _host_array(value: Any) -> NDArray[Any]:
    """NumPy would take a buffer of bytes, as a socket fills, for 8-bit numbers."""
    if isinstance(value, bytes | bytearray | mmap.mmap) or (isinstance(value, memoryview) and value.itemsize == 1):
        raise DataError(
            f"expected an array of samples or frames, not {type(value).__name__}, whose type of number is unknown; "
            'convert 16-bit samples with numpy.frombuffer(data, "<i2"), or a whole file with featpipe.read_audio'
        )
    return np.asarray(value)


class _AsPyTorch:
    """A block in which CuPy uses PyTorch's current stream and PyTorch's memory.

    `Tensor.record_stream` protects only memory from PyTorch's allocator. CuPy's pool would hand a result's memory to
    the next call while another stream was still reading it.
    """

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu

    def __enter__(self) -> None:
        cuda, handle = load_cupy().cuda, _other_stream(self._gpu)
        self._blocks = [cuda.Device(self._gpu), cuda.using_allocator(_torch_allocator(self._gpu))]
        for block in self._blocks:
            block.__enter__()
        if handle is not None:
            self._blocks.append(cuda.Stream.from_external(_ForeignStream(handle)).__enter__())

    def __exit__(self, *_: object) -> None:
        for block in reversed(self._blocks):
            block.__exit__(None, None, None)


@functools.cache
def _torch_allocator(gpu: int) -> Callable[[int], Any]:
    cupy, torch = load_cupy(), sys.modules["torch"]
    device = torch.device("cuda", gpu)

    def allocate(size: int) -> Any:
        if cupy.cuda.runtime.getDevice() != gpu:  # The pipeline computes on another card than the caller's.
            return cupy.get_default_memory_pool().malloc(size)
        return _pointer_into(torch.UntypedStorage(size, device=device), gpu, 0)

    return allocate


@functools.cache
def _torch_memory_type() -> Any:
    """CuPy's memory that a PyTorch `storage` owns. The class is made late, as CuPy is imported late."""
    return type("TorchMemory", (load_cupy().cuda.UnownedMemory,), {"__slots__": ("storage",)})


def _pointer_into(storage: Any, gpu: int, offset: int) -> Any:
    memory = _torch_memory_type()(storage.data_ptr(), storage.nbytes(), None, gpu)
    memory.storage = storage
    return load_cupy().cuda.MemoryPointer(memory, offset)


def _gpu_tensor(array: Array) -> Any:
    """A tensor whose memory PyTorch owns. That takes no copy for an array that was made within `Origin.ordered`."""
    torch, pointer = sys.modules["torch"], array.data
    storage = getattr(pointer.mem, "storage", None)
    offset, misaligned = divmod(pointer.ptr - pointer.mem.ptr, array.itemsize)
    if storage is None or misaligned or not array.flags.c_contiguous:
        return torch.from_dlpack(array).clone()
    return torch.empty(0, dtype=_torch_type(array.dtype), device=storage.device).set_(storage, offset, array.shape)


@functools.cache
def _torch_type(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _other_stream(gpu: int) -> int | None:
    """PyTorch's current stream, unless it is CuPy's as well."""
    # PyTorch's compiler asks in this way too. The public way makes a Stream, which is slow.
    handle = sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu)
    return None if handle == load_cupy().cuda.get_current_stream(gpu).ptr else handle


def _gpu_view(tensor: Any, gpu: int) -> Array:
    """By its address where that is enough: DLPack, which also orders two streams, takes several times as long."""
    cupy, dtype = load_cupy(), _GPU_TYPES.get(str(tensor.dtype))
    # Asking PyTorch for its stream is slow, and within `_AsPyTorch` the answer is known.
    is_ordered = cupy.cuda.get_allocator() is _torch_allocator(gpu) or _other_stream(gpu) is None
    if dtype is None or not is_ordered or not tensor.is_contiguous() or not tensor.numel():
        return cupy.from_dlpack(tensor.detach())
    pointer = _pointer_into(tensor.untyped_storage(), gpu, tensor.storage_offset() * dtype.itemsize)
    return cupy.ndarray(tensor.shape, dtype, pointer)


class _ForeignStream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol by which libraries share streams, and which older versions of PyTorch lack."""
        return 0, self.handle


NUMPY = Origin()


def origin_of(array: Any) -> Origin:
    if type(array) is np.ndarray:
        return NUMPY
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return Origin(torch=True, gpu=array.device.index if array.is_cuda else None)
    return Origin(gpu=array.device.id) if cupy and isinstance(array, cupy.ndarray) else NUMPY


def current_gpu() -> int:
    """The GPU that this thread chose with PyTorch or CuPy, as each rank of a training job does. Otherwise 0."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.current_device()
    try:
        return cupy.cuda.runtime.getDevice() if cupy else 0
    except RuntimeError:  # There is no driver or no GPU, which the back end reports.
        return 0


def to_numpy(array: Any) -> NDArray[Any]:
    """For constants, such as statistics or weights, which may be a model's parameters."""
    origin = origin_of(array)
    if origin.torch:
        return Origin(torch=True).unwrap(array.detach().cpu())
    with origin.ordered():
        return NUMPY.wrap(origin.unwrap(array))


def namespace(array: Array) -> Any:
    """The module, NumPy or CuPy, whose array this is."""
    return np if isinstance(array, np.ndarray) else load_cupy()
