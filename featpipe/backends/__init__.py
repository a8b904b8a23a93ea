"""Back ends supply the hot loops. An operation has the same file name in each; `reference` defines it."""

import functools
import os
import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe import native
from featpipe.backends.base import Backend
from featpipe.common import messages
from featpipe.common.arrays import Origin, current_gpu
from featpipe.errors import DeviceError, OptionError

NO_KERNELS = "the C kernels were not built; install a C compiler and Python's headers, then install featpipe again"


def device_name(device: object) -> str:
    """`device`, which may be a `torch.device`, else $FEATPIPE_DEVICE, else "auto", checked."""
    device = "" if device is None else str(device)
    name = device or os.environ.get("FEATPIPE_DEVICE") or "auto"
    if not re.fullmatch(r"auto|cpu|reference|cuda(:\d+)?", name):
        source = "--device" if device else "FEATPIPE_DEVICE"
        raise OptionError(f"{source}={name}: expected auto, cpu, cuda, cuda:N or reference")
    return name


def get_backend(device: str) -> Backend:
    """The back end for "cpu", "reference", "cuda:N" or "cuda", the current GPU. An unusable GPU is a DeviceError."""
    return _backend(f"cuda:{current_gpu()}" if device == "cuda" else device)


@functools.cache
def _backend(device: str) -> Backend:
    if device.startswith("cuda"):
        from featpipe.backends.cuda.backend import CudaBackend

        return CudaBackend(int(device.partition(":")[2]))
    if device == "cpu" and native.load() is None:
        messages.warn(f"running on the slow reference back end: {NO_KERNELS}")
        return get_backend("reference")
    return Backend(device)


def backend_for(device: str, origin: Origin) -> Backend:
    """For a caller's array: "auto" computes where it is, and "cuda" on its GPU."""
    if device == "auto" or (device == "cuda" and origin.gpu is not None):
        return get_backend("cpu" if origin.gpu is None else f"cuda:{origin.gpu}")
    return get_backend(device)


def gpu_problem(index: int | None = None) -> str | None:
    """Why that GPU, or else the current one, cannot be used; None if it can. Finding out starts it."""
    return _gpu_problem(current_gpu() if index is None else index)


@functools.cache
def _gpu_problem(index: int) -> str | None:
    try:
        get_backend(f"cuda:{index}")
    except DeviceError as error:
        return str(error)
    return None


def pinned_empty(shape: Any, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A NumPy array in page-locked memory, which a GPU reads and writes at full speed. Ordinary memory with no GPU."""
    return np.empty(shape, dtype) if gpu_problem() else get_backend("cuda").transfer_buffer(shape, dtype)


def gpu_count() -> int:
    """Raises DeviceError, which says what is missing, if there is none."""
    from featpipe.common.cupy_loader import load_cupy

    get_backend("cuda")
    return int(load_cupy().cuda.runtime.getDeviceCount())
