"""For an operation with no CUDA kernel: its file in this folder says `Kernel = on_host`."""

from typing import Any

from featpipe.backends import get_backend
from featpipe.backends.base import Kernel, through_host


def on_host(spec: Any) -> Kernel:
    """The CPU's kernel, run on host copies of the current GPU's arrays."""
    return through_host(get_backend("cuda"), get_backend("cpu").kernel(spec))
