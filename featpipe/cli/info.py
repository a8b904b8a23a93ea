"""Which back ends work on this machine."""

import platform
import sys

import numpy as np

from featpipe import __version__, native
from featpipe.backends import NO_KERNELS, device_name, gpu_problem
from featpipe.cli.command import Call, command, show
from featpipe.common.cores import allowed_cores


@command("", example="")
def info(call: Call) -> None:
    """Say which back ends work here, and how to get the others."""
    show(f"featpipe {__version__}, Python {platform.python_version()} ({sys.executable}), NumPy {np.__version__}")
    show("reference  works: plain NumPy")
    show(f"cpu        {_cpu()}")
    show(f"cuda       {_cuda()}")
    show(f"The default device is {device_name(None)}; --device or $FEATPIPE_DEVICE sets another.")


def _cpu() -> str:
    kernels = native.load()
    if kernels is None:
        return f"missing: {NO_KERNELS}"
    return f"works: {kernels.__name__.rpartition('_')[2]} kernels, {allowed_cores()} cores"


def _cuda() -> str:
    """Of the GPU that `--device=cuda` takes. The others are only listed: starting one takes memory from its users."""
    if problem := gpu_problem():
        return f"missing: {problem}"
    from featpipe.common.cupy_loader import load_cupy

    cupy = load_cupy()
    cards = map(cupy.cuda.runtime.getDeviceProperties, range(cupy.cuda.runtime.getDeviceCount()))
    names = (f"cuda:{n} {card['name'].decode()} ({card['totalGlobalMem'] >> 30} GiB)" for n, card in enumerate(cards))
    return f"works: CuPy {cupy.__version__}; {', '.join(names)}"
