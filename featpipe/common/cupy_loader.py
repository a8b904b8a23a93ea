"""The one way to import CuPy."""

import functools
import os
from typing import Any

from featpipe.errors import DeviceError

INSTALL_CUPY = 'install featpipe with the extra for your CUDA version: pip install ".[cuda12]" or ".[cuda13]"'


@functools.cache
def load_cupy() -> Any:
    """Import CuPy, which takes a third of a second, and which fails if it cannot write its cache."""
    cache = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    if not _can_write(cache):
        import atexit
        import shutil
        import tempfile

        os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="featpipe-cupy-")
        atexit.register(shutil.rmtree, os.environ["CUPY_CACHE_DIR"], ignore_errors=True)
    try:
        import cupy
    except ImportError as error:
        cause = (
            "CuPy is not installed" if error.name == "cupy" else f"CuPy does not load ({' '.join(str(error).split())})"
        )
        raise DeviceError(f"CUDA cannot be used: {cause}; {INSTALL_CUPY}") from None
    return cupy


def _can_write(folder: str) -> bool:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
